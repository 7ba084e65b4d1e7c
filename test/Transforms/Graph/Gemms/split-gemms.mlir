// RUN: pkb-opt %s --pkb-split-gemms | FileCheck %s

// CHECK-LABEL: @pieces
// CHECK: pkb.gemm {{.*}} -> tensor<16x64x64xf32>
// CHECK: %[[SUM:.*]] = pkb.reduce_axis sum %{{.*}} axis 0 : tensor<16x4096xf32>
// CHECK: pkb.gemm {{.*}} : tensor<1x64x3xf32>, tensor<1x64x3xf32> ->
// CHECK: arith.addf %[[SUM]]
func.func @pieces(%a: tensor<4099x64xf32>) -> tensor<64x64xf32> {
  %y = pkb.gemm %a transposed, %a
      : tensor<4099x64xf32>, tensor<4099x64xf32> -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// CHECK-LABEL: @tiny
// CHECK: %[[P:.*]] = arith.mulf %{{.*}} : tensor<5x5x4096xf32>
// CHECK: pkb.reduce_axis sum %[[P]] axis 2
func.func @tiny(%a: tensor<5x4096xf32>) -> tensor<5x5xf32> {
  %y = pkb.gemm %a, %a transposed
      : tensor<5x4096xf32>, tensor<5x4096xf32> -> tensor<5x5xf32>
  return %y : tensor<5x5xf32>
}

// CHECK-LABEL: @whole
// CHECK: pkb.gemm %arg0, %arg0 transposed
// CHECK: pkb.gemm %arg1, %arg1 transposed
func.func @whole(%a: tensor<5x4096xbf16>, %b: tensor<512x4096xf32>)
    -> (tensor<5x5xbf16>, tensor<512x512xf32>) {
  %x = pkb.gemm %a, %a transposed
      : tensor<5x4096xbf16>, tensor<5x4096xbf16> -> tensor<5x5xbf16>
  %y = pkb.gemm %b, %b transposed
      : tensor<512x4096xf32>, tensor<512x4096xf32> -> tensor<512x512xf32>
  return %x, %y : tensor<5x5xbf16>, tensor<512x512xf32>
}
