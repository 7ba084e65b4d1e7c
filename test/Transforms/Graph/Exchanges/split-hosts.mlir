// RUN: pkb-opt %s --pkb-split-hosts=machine=h100-hosts | FileCheck %s

module attributes {pkb.world_size = 16 : i32} {
  // CHECK-LABEL: @gather
  // CHECK: all_gather {{.*}} axis 0 groups {{..}}0, 8], [1, 9], {{.*}} -> tensor<6xf16>
  // CHECK: all_gather {{.*}} axis 1 groups {{..}}0, 1, 2, 3, 4, 5, 6, 7], [8, {{.*}} -> tensor<2x8x3xf16>
  // CHECK-LABEL: arith.extf
  // CHECK: %[[ROW:.*]] = pkb.reduce_scatter {{.*}} axis 1 groups {{..}}0, 1, 2, {{.*}} -> tensor<2x1x3xf32>
  // CHECK: pkb.reduce_scatter %[[ROW]] axis 0 groups {{..}}0, 8],
  // CHECK: arith.truncf
  // A maximum does not round, and no axis divides among a host's ranks.
  // CHECK-NEXT: %[[MOST:.*]] = pkb.all_reduce {{.*}} by max groups {{..}}0, 1, 2, {{.*}} : tensor<3xf16>
  // CHECK-NEXT: pkb.all_reduce %[[MOST]] by max groups {{..}}0, 8],
  // These groups do not list one host after another.
  // CHECK-NEXT: pkb.all_reduce {{.*}} groups {{..}}0, 8, 1, 9]] : tensor<3xf16>
  func.func @gather(%x: tensor<3xf16>) -> tensor<3xf16> {
    %0 = pkb.all_gather %x axis 0 : tensor<3xf16> -> tensor<48xf16>
    %1 = pkb.reduce_scatter %0 axis 0 : tensor<48xf16> -> tensor<3xf16>
    %2 = pkb.all_reduce %1 by max : tensor<3xf16>
    %3 = pkb.all_reduce %2 groups [[0, 8, 1, 9]] : tensor<3xf16>
    return %3 : tensor<3xf16>
  }
}
