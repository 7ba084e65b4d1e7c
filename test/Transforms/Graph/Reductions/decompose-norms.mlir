// RUN: pkb-opt %s --pkb-decompose-norms --cse | FileCheck %s

module attributes {pkb.world_size = 1 : i32} {
  // The variance is that of the centred values, and the result is rounded once.
  // CHECK-LABEL: @layer_norm
  // CHECK: %[[X:.*]] = arith.extf %arg0 : tensor<8x64xbf16> to tensor<8x64xf32>
  // CHECK: pkb.reduce_axis sum %[[X]] axis 1
  // CHECK: %[[CENTRED:.*]] = arith.subf %[[X]]
  // CHECK: %[[SQUARES:.*]] = arith.mulf %[[CENTRED]], %[[CENTRED]]
  // CHECK: pkb.reduce_axis sum %[[SQUARES]] axis 1
  // CHECK-NOT: arith.truncf
  // CHECK: arith.extf %arg2
  // CHECK: %[[Y:.*]] = arith.truncf
  // CHECK-NEXT: return %[[Y]]
  func.func @layer_norm(%x: tensor<8x64xbf16>, %w: tensor<64xbf16>, %b: tensor<64xbf16>)
      -> tensor<8x64xbf16> {
    %y = pkb.layer_norm %x weight %w bias %b epsilon 1.0e-5 : tensor<8x64xbf16>
    return %y : tensor<8x64xbf16>
  }

  // CHECK-LABEL: @two_axes_in_f64
  // CHECK: %[[X:.*]] = pkb.reshape %arg0 : tensor<3x4x5xf64> -> tensor<3x20xf64>
  // CHECK: %[[SQUARES:.*]] = arith.mulf %[[X]], %[[X]]
  // CHECK: pkb.reduce_axis sum %[[SQUARES]] axis 1 : tensor<3x20xf64>
  // CHECK-NOT: f32
  func.func @two_axes_in_f64(%x: tensor<3x4x5xf64>) -> tensor<3x4x5xf64> {
    %y = pkb.rms_norm %x epsilon 1.0e-5 axes 2 : tensor<3x4x5xf64>
    return %y : tensor<3x4x5xf64>
  }

  // Both sums come from the same chunks, and the 368 columns that are left are one more.
  // CHECK-LABEL: @huge_rows
  // CHECK-COUNT-2: pkb.reduce_axis sum {{.*}} : tensor<2x17x4096xf32>
  // CHECK-COUNT-2: pkb.reduce_axis sum {{.*}} : tensor<2x1x368xf32>
  // CHECK-COUNT-2: pkb.reduce_axis sum {{.*}} : tensor<2x17xf32>
  // CHECK-NOT: pkb.reduce_axis
  func.func @huge_rows(%x: tensor<2x70000xf32>) -> tensor<2x70000xf32> {
    %y = pkb.layer_norm %x epsilon 1.0e-5 : tensor<2x70000xf32>
    return %y : tensor<2x70000xf32>
  }

  // CHECK-LABEL: @only_the_bias_gradient
  // CHECK-NEXT: %[[SUMS:.*]] = pkb.reduce_axis sum %arg0 axis 0
  // CHECK-NEXT: %[[DB:.*]] = pkb.view %[[SUMS]]
  // CHECK-NEXT: return %[[DB]]
  func.func @only_the_bias_gradient(%dy: tensor<8x64xf32>, %x: tensor<8x64xf32>) -> tensor<64xf32> {
    %dx, %dw, %db = pkb.layer_norm_backward %dy, %x epsilon 1.0e-5 : tensor<8x64xf32>
    return %db : tensor<64xf32>
  }

  // CHECK-LABEL: @softmax_of_an_outer_axis
  // CHECK: %[[X:.*]] = pkb.reshape %arg0 : tensor<6x4x5xf32> -> tensor<6x20xf32>
  // CHECK: pkb.reduce_axis max %[[X]] axis 0
  // CHECK: %[[POWERS:.*]] = math.exp
  // CHECK: pkb.reduce_axis sum %[[POWERS]] axis 0
  // CHECK: arith.divf %[[POWERS]]
  // CHECK-NOT: tensor.empty
  func.func @softmax_of_an_outer_axis(%x: tensor<6x4x5xf32>) -> tensor<6x4x5xf32> {
    %empty = tensor.empty() : tensor<6x4x5xf32>
    %y = linalg.softmax dimension(0) ins(%x : tensor<6x4x5xf32>) outs(%empty : tensor<6x4x5xf32>)
        -> tensor<6x4x5xf32>
    return %y : tensor<6x4x5xf32>
  }
}
