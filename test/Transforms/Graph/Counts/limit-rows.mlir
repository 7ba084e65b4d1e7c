// RUN: pkb-opt %s --pkb-limit-rows | FileCheck %s

!m = tensor<64x64xbf16>
!w = tensor<3x64x64xbf16>
!ends = tensor<3xi32>

// The count reaches up through a GEMM, and is computed early enough.
// CHECK-LABEL: @chain
// CHECK: %[[ENDS:.*]] = pkb.cumsum
// CHECK: %[[A:.*]] = math.exp
// CHECK: %[[LAST:.*]] = pkb.view %[[ENDS]] offsets [2]
// CHECK: %[[USED:.*]] = pkb.limit %[[A]] to %[[LAST]]
// CHECK: %[[H:.*]] = pkb.gemm %[[USED]], %arg0
// CHECK: pkb.limit %[[H]]
func.func @chain(%x: !m, %w: !w, %sizes: !ends) -> !m {
  %a = math.exp %x : !m
  %h = pkb.gemm %a, %x : !m, !m -> !m
  %ends = pkb.cumsum %sizes axis 0 : !ends
  %y = pkb.gemm %h, %w ends(%ends : !ends) : !m, !w -> !m
  return %y : !m
}

// CHECK-LABEL: @needed_whole
// CHECK-NOT: pkb.limit
func.func @needed_whole(%x: !m, %w: !w, %ends: !ends, %other: !ends) -> (!m, !m, !m, !m, !m) {
  %returned = math.exp %x : !m
  %0 = pkb.gemm %returned, %w ends(%ends : !ends) : !m, !w -> !m
  %twice = math.sin %x : !m
  %1 = pkb.gemm %twice, %w ends(%ends : !ends) : !m, !w -> !m
  %2 = pkb.gemm %twice, %w ends(%other : !ends) : !m, !w -> !m
  %turned = math.cos %x : !m
  %3 = pkb.gemm %turned transposed, %w ends(%ends : !ends) : !m, !w -> !m
  return %returned, %0, %1, %2, %3 : !m, !m, !m, !m, !m
}

// CHECK-LABEL: @in_memory
// CHECK-NEXT: return %arg0
func.func @in_memory(%x: !m, %count: tensor<i32>) -> !m {
  %used = pkb.limit %x to %count : !m, tensor<i32>
  return %used : !m
}

// The rows that are read are a batch's matrices.
// CHECK-LABEL: @batched_product
// CHECK: %[[Y:.*]] = pkb.gemm
// CHECK-NEXT: %[[ROWS:.*]] = pkb.view %[[Y]]
// CHECK-NEXT: pkb.limit %[[ROWS]]
func.func @batched_product(%a: tensor<8x1x4xbf16>, %b: tensor<8x4x16xbf16>, %count: tensor<i32>)
    -> tensor<8x16xbf16> {
  %y = pkb.gemm %a, %b : tensor<8x1x4xbf16>, tensor<8x4x16xbf16> -> tensor<8x1x16xbf16>
  %rows = pkb.view %y offsets [0, 0, 0] axes [0, 2] steps [1, 1]
      : tensor<8x1x16xbf16> -> tensor<8x16xbf16>
  %first = pkb.limit %rows to %count : tensor<8x16xbf16>, tensor<i32>
  return %first : tensor<8x16xbf16>
}
