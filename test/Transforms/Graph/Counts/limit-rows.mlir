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
