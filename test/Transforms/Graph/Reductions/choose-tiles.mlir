// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s
// RUN: not pkb-opt %s --split-input-file --pkb-choose-tiles=machine=abacus 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: unknown machine 'abacus'; expected one of h100-nvlink,

// One step holds the row, with no idle lane, and an SM holds several blocks.
// CHECK-LABEL: @three_times_a_power_of_two
// CHECK: pkb.kernel {{.*}} {blocks = {{[4-9]|1[0-6]}} :
// CHECK: pkb.phase rows {{.*}} step = array<i64: {{[0-9]+}}, 384>, {{.*}} vector = 8
func.func @three_times_a_power_of_two(%x: tensor<50000x384xf16>) -> tensor<50000x384xf16> {
  %y = pkb.layer_norm %x epsilon 1.0e-5 : tensor<50000x384xf16>
  return %y : tensor<50000x384xf16>
}

// -----

// CHECK-LABEL: @narrow_rows
// CHECK: pkb.phase rows {{.*}}lanes = array<i64: 8, 4>, {{.*}} step = array<i64: 32, 64>
func.func @narrow_rows(%x: tensor<500000x64xf16>) -> tensor<500000x64xf16> {
  %y = pkb.rms_norm %x epsilon 1.0e-5 : tensor<500000x64xf16>
  return %y : tensor<500000x64xf16>
}

// -----

// Few rows get many threads each.
// CHECK-LABEL: @few_rows
// CHECK: pkb.phase rows {{.*}} tile = array<i64: 1, 1024>, {{.*}} warps = array<i64: 1, 4>
func.func @few_rows(%x: tensor<100x1024xf16>) -> tensor<100x1024xf16> {
  %y = pkb.rms_norm %x epsilon 1.0e-5 : tensor<100x1024xf16>
  return %y : tensor<100x1024xf16>
}

// -----

// Neighbouring lanes take neighbouring elements.
// CHECK-LABEL: @odd_rows
// CHECK: pkb.phase map {{.*}}lanes = array<i64: 1, 32>, {{.*}} vector = 1 :
func.func @odd_rows(%x: tensor<900x1111xf16>, %w: tensor<1111xf16>) -> tensor<900x1111xf16> {
  %empty = tensor.empty() : tensor<900x1111xf16>
  %wide = linalg.broadcast ins(%w : tensor<1111xf16>) outs(%empty : tensor<900x1111xf16>)
      dimensions = [0]
  %y = arith.mulf %x, %wide : tensor<900x1111xf16>
  return %y : tensor<900x1111xf16>
}

// -----

// A vector is 16 bytes of the widest type.
// CHECK-LABEL: @bytes_to_doubles
// CHECK: pkb.phase map {{.*}} vector = 2 :
func.func @bytes_to_doubles(%x: tensor<512x512xi8>) -> tensor<512x512xf64> {
  %y = arith.sitofp %x : tensor<512x512xi8> to tensor<512x512xf64>
  return %y : tensor<512x512xf64>
}

// -----

// Eight lanes down a column read a whole sector.
// CHECK-LABEL: @transposed
// CHECK: pkb.phase map {{.*}}lanes = array<i64: 8, 4>
func.func @transposed(%x: tensor<512x2048xf32>) -> tensor<2048x512xf32> {
  %empty = tensor.empty() : tensor<2048x512xf32>
  %y = linalg.transpose ins(%x : tensor<512x2048xf32>) outs(%empty : tensor<2048x512xf32>)
      permutation = [1, 0]
  return %y : tensor<2048x512xf32>
}

// -----

// An item is a chunk of whole rows, and loads a step ahead. All are resident at once.
// CHECK-LABEL: @both_ways
// CHECK: pkb.kernel -> !pkb.channel<tensor<500x1024xf32>>, {{.*}} {blocks = 4 :
// CHECK: pkb.phase rows {{.*}} stages = 2 {{.*}} step = array<i64: 2, 1024>, tile = array<i64: 12, 1024>
// CHECK: pkb.phase columns
func.func @both_ways(%dy: tensor<6000x1024xf16>, %x: tensor<6000x1024xf16>)
    -> (tensor<6000x1024xf16>, tensor<1024xf16>) {
  %dx, %dw = pkb.rms_norm_backward %dy, %x epsilon 1.0e-5 : tensor<6000x1024xf16>
  return %dx, %dw : tensor<6000x1024xf16>, tensor<1024xf16>
}

// -----

!large = tensor<4096x4096xbf16>

// A norm runs on the GEMM's eight warps, and still holds its rows.
// CHECK-LABEL: @norm_beside_gemm
// CHECK-NOT: blocks
// CHECK: pkb.phase rows {{.*}} step = array<i64: 2, 4096>, {{.*}} warps = array<i64: 2, 4>
// CHECK-NOT: pkb.kernel
// CHECK: pkb.phase gemm
func.func @norm_beside_gemm(%x: !large, %w: !large) -> !large {
  %norm = pkb.rms_norm %x epsilon 1.0e-5 : !large
  %y = pkb.gemm %norm, %w : !large, !large -> !large
  return %y : !large
}

// -----

// A collective has one block of 16 warps on each SM, spread along the axis with the elements.
module attributes {pkb.world_size = 8 : i32} {
  // CHECK-LABEL: @collective
  // CHECK-NOT: blocks
  // CHECK: pkb.phase map {{.*}}lanes = array<i64: 1, 32>, {{.*}} warps = array<i64: 1, 16>
  func.func @collective(%x: tensor<4194304xf32>) -> tensor<4194304xf32> {
    %y = pkb.all_reduce %x : tensor<4194304xf32>
    return %y : tensor<4194304xf32>
  }
}
