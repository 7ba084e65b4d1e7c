// RUN: pkb-opt %s --split-input-file --pkb-fold-casts | FileCheck %s

!n = tensor<8xbf16>
!w = tensor<8xf32>

// CHECK-LABEL: @narrow_ops
// CHECK: %[[SUM:.*]] = arith.addf %arg0, %arg1 : tensor<8xbf16>
// CHECK: %[[HALF:.*]] = arith.mulf %arg0, %{{.*}} : tensor<8xbf16>
// CHECK: arith.mulf %{{.*}} : tensor<8xf32>
// CHECK: %[[TENTH:.*]] = arith.truncf
// CHECK: return %arg0, %[[SUM]], %[[HALF]], %[[TENTH]]
func.func @narrow_ops(%x: !n, %y: !n) -> (!n, !n, !n, !n) {
  %a = arith.extf %x : !n to !w
  %b = arith.extf %y : !n to !w
  %same = arith.truncf %a : !w to !n
  %0 = arith.addf %a, %b : !w
  %sum = arith.truncf %0 : !w to !n
  %exact = arith.constant dense<0.5> : !w
  %1 = arith.mulf %a, %exact : !w
  %half = arith.truncf %1 : !w to !n
  %inexact = arith.constant dense<0.1> : !w
  %2 = arith.mulf %a, %inexact : !w
  %tenth = arith.truncf %2 : !w to !n
  return %same, %sum, %half, %tenth : !n, !n, !n, !n
}

// -----

!n = tensor<8x8xbf16>
!w = tensor<8x8xf32>

// CHECK-LABEL: @bias
// CHECK: arith.addf %{{.*}} : tensor<8x8xf32>
func.func @bias(%x: !n, %bias: !n) -> !n {
  %p = pkb.gemm %x, %x {pkb.unrounded} : !n, !n -> !n
  %a = arith.extf %p : !n to !w
  %b = arith.extf %bias : !n to !w
  %sum = arith.addf %a, %b : !w
  %y = arith.truncf %sum : !w to !n
  return %y : !n
}

// -----

// CHECK-LABEL: @collectives
// CHECK: %[[WHOLE:.*]] = pkb.all_gather %arg0 axis 0 : tensor<8xbf16>
// CHECK: arith.extf %[[WHOLE]]
// CHECK: pkb.all_reduce %{{.*}} : tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @collectives(%x: tensor<8xbf16>) -> (tensor<16xf32>, tensor<8xf32>) {
    %wide = arith.extf %x : tensor<8xbf16> to tensor<8xf32>
    %whole = pkb.all_gather %wide axis 0 : tensor<8xf32> -> tensor<16xf32>
    %sum = pkb.all_reduce %wide : tensor<8xf32>
    return %whole, %sum : tensor<16xf32>, tensor<8xf32>
  }
}
