// RUN: pkb-opt %s --pkb-decompose-convolutions | FileCheck %s

// With a stride of 2, the taps read the even pixels, the odd ones, and the even ones again.
// CHECK-LABEL: @strided
// CHECK: pkb.receive %{{.*}} : tensor<1x2x9x64xbf16>
// CHECK: %[[ROWS:.*]] = pkb.reshape %{{.*}} -> tensor<1x18x64xbf16>
// CHECK: %[[X0:.*]] = pkb.view %[[ROWS]] offsets [0, 0, 0]
// CHECK: %[[S0:.*]] = pkb.gemm %{{.*}}, %[[X0]] transposed
// CHECK: %[[X1:.*]] = pkb.view %[[ROWS]] offsets [0, 9, 0]
// CHECK: %[[S1:.*]] = pkb.gemm %{{.*}}, %[[X1]] transposed plus %[[S0]]
// CHECK: %[[X2:.*]] = pkb.view %[[ROWS]] offsets [0, 1, 0]
// CHECK: %[[S2:.*]] = pkb.gemm %{{.*}}, %[[X2]] transposed plus %[[S1]]
// CHECK: %[[Y:.*]] = pkb.view %[[S2]] {{.*}} -> tensor<1x32x7xbf16>
// CHECK: return %[[Y]]
func.func @strided(%x: tensor<1x64x15xbf16>, %w: tensor<32x64x3xbf16>) -> tensor<1x32x7xbf16> {
  %zeros = arith.constant dense<0.0> : tensor<1x32x7xbf16>
  %y = linalg.conv_1d_ncw_fcw {strides = dense<2> : tensor<1xi64>}
      ins(%x, %w : tensor<1x64x15xbf16>, tensor<32x64x3xbf16>)
      outs(%zeros : tensor<1x32x7xbf16>) -> tensor<1x32x7xbf16>
  return %y : tensor<1x32x7xbf16>
}
