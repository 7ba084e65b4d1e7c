// RUN: pkb-opt %s --split-input-file --pkb-fuse --pkb-convert-graph-to-tile | FileCheck %s

!x = tensor<64x192xbf16>
!y = tensor<64x64xbf16>

// Two GEMMs load their common operand once, and their product never reaches memory.
// CHECK-LABEL: pkb_tile.program @pipeline
// CHECK: %[[FULL:.*]] = pkb_tile.barriers [[#STAGES:]] arrivals 1
// CHECK: %[[EMPTY:.*]] = pkb_tile.barriers [[#STAGES]] arrivals 4
// CHECK: pkb_tile.role load warps 1
// CHECK:   scf.for %{{.*}} = %c0_i32{{.*}} to %c3_i32
// CHECK:     pkb_tile.await %[[EMPTY]][
// CHECK:     pkb_tile.arrive %[[FULL]][%{{.*}}] expecting 24576
// CHECK:     pkb_tile.copy_async @argument0{{.*}} into %[[X:[0-9]+]][{{.*}} completes %[[FULL]]
// CHECK:     pkb_tile.copy_async @argument1{{.*}} into %[[GATE:[0-9]+]][
// CHECK:     pkb_tile.copy_async @argument2{{.*}} into %[[UP:[0-9]+]][
// CHECK-NOT: pkb_tile.copy_async
// CHECK: pkb_tile.role compute warps 4
// CHECK:   pkb_tile.await %[[FULL]][
// CHECK:   pkb_tile.mma %[[X]], %[[GATE]] transposed slot %{{[^ ]*}} :
// CHECK:   pkb_tile.mma %[[X]], %[[UP]] transposed slot %{{[^ ]*}} :
// CHECK:   scf.for %{{.*}} = %c1_i32{{.*}} to %c3_i32
// CHECK:     pkb_tile.await %[[FULL]][
// CHECK-COUNT-2: pkb_tile.mma {{.*}} plus
// CHECK:     pkb_tile.mma_wait pending 2
// CHECK:     pkb_tile.arrive %[[EMPTY]][
// CHECK-COUNT-2: pkb_tile.mma_result
// CHECK:   pkb_tile.arrive %[[EMPTY]][
// CHECK:   %[[A:.*]] = pkb_tile.relayout
// CHECK:   %[[B:.*]] = pkb_tile.relayout
// CHECK:   %[[Y:.*]] = arith.mulf %[[A]], %[[B]] : tensor<64x64xbf16,
// CHECK:   pkb_tile.store %[[Y]], @result0
// CHECK-NOT: pkb_tile.role
func.func @pipeline(%x: !x, %gate: !x, %up: !x) -> !y {
  %a = pkb.gemm %x, %gate transposed : !x, !x -> !y
  %b = pkb.gemm %x, %up transposed : !x, !x -> !y
  %y = arith.mulf %a, %b : !y
  return %y : !y
}

// -----

!y = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // A small tile is multiplied before its receivers need have room, and a courier publishes it.
  // CHECK-LABEL: pkb_tile.program @scatter
  // CHECK: pkb_tile.role load
  // CHECK-NOT: pkb_tile.wait
  // CHECK: pkb_tile.role compute
  // CHECK:   pkb_tile.mma_result
  // CHECK:   pkb_tile.wait @scatter_ready
  // CHECK:   pkb_tile.store %{{.*}}, @scatter[{{.*}} on
  // CHECK:   pkb_tile.await %[[TAKEN:[0-9]+]][
  // CHECK:   pkb_tile.arrive %[[STORED:[0-9]+]][
  // CHECK-NOT: pkb_tile.fence
  // CHECK: pkb_tile.role communicate warps 1
  // CHECK:   pkb_tile.await %[[STORED]][
  // CHECK:   pkb_tile.fence release_system
  // CHECK:   pkb_tile.signal @scatter_arrived[%{{.*}}] on
  // CHECK:   pkb_tile.arrive %[[TAKEN]][
  func.func @scatter(%x: !y) -> tensor<32x64xbf16> {
    %h = pkb.gemm %x, %x : !y, !y -> !y
    %y = pkb.reduce_scatter %h axis 0 : !y -> tensor<32x64xbf16>
    return %y : tensor<32x64xbf16>
  }
}

// -----

!y = tensor<4096x4096xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // A large tile leaves the compute role no registers to wait with.
  // CHECK-LABEL: pkb_tile.program @large
  // CHECK: pkb_tile.role load
  // CHECK:   pkb_tile.wait @scatter_ready
  // CHECK:   pkb_tile.copy_async
  func.func @large(%x: !y) -> tensor<2048x4096xbf16> {
    %h = pkb.gemm %x, %x : !y, !y -> !y
    %y = pkb.reduce_scatter %h axis 0 : !y -> tensor<2048x4096xbf16>
    return %y : tensor<2048x4096xbf16>
  }
}

// -----

!y = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // A tile of the rank's own part waits for nothing, and is read from the argument.
  // CHECK-LABEL: pkb_tile.program @gather
  // CHECK: pkb_tile.role load
  // CHECK:   scf.if %{{.*}} {
  // CHECK-NOT: pkb_tile.wait
  // CHECK:   } else {
  // CHECK:     pkb_tile.wait @gather_arrived
  // CHECK:   pkb_tile.fence async_proxy
  // CHECK:   scf.if
  // CHECK:     pkb_tile.copy_async @argument0
  // CHECK:   } else {
  // CHECK:     pkb_tile.copy_async @gather
  func.func @gather(%x: !y, %w: !y) -> tensor<128x64xbf16> {
    %whole = pkb.all_gather %x axis 0 : !y -> tensor<128x64xbf16>
    %y = pkb.gemm %whole, %w : tensor<128x64xbf16>, !y -> tensor<128x64xbf16>
    return %y : tensor<128x64xbf16>
  }
}

// -----

!x = tensor<64x192xbf16>
!y = tensor<64x64xbf16>

// The terms of a sum take turns in the stages, and fill one accumulator.
// CHECK-LABEL: pkb_tile.program @sum
// CHECK: pkb_tile.copy_async @argument0{{.*}} into %[[A:[0-9]+]][
// CHECK: pkb_tile.copy_async @argument0{{.*}} into %[[B:[0-9]+]][
// CHECK: pkb_tile.copy_async @argument1{{.*}} into %[[A]][
// CHECK: pkb_tile.copy_async @argument1{{.*}} into %[[B]][
// CHECK: %[[FIRST:.*]]:2 = scf.for
// CHECK: pkb_tile.mma %[[A]], %[[B]] transposed {{.*}} plus %[[FIRST]]#1
// CHECK: pkb_tile.mma_result
// CHECK-NOT: pkb_tile.mma_result
func.func @sum(%x: !x, %z: !y) -> !y {
  %a = pkb.gemm %x, %x transposed : !x, !x -> !y
  %b = pkb.gemm %z, %z transposed : !y, !y -> !y
  %y = arith.addf %a, %b : !y
  return %y : !y
}

// -----

!y = tensor<64x64xbf16>

// Batch axes with strides of 12288 and 64 become one with a pitch of 64.
// CHECK-LABEL: pkb_tile.program @heads
// CHECK: pkb_tile.copy_async @argument0{{.*}} of 64 by 64 pitch 192 from 64 batch %{{.*}} of 386 pitch 64
// CHECK: pkb_tile.copy_async @argument1{{.*}} of 64 by 64 pitch 64 into
func.func @heads(%x: tensor<3x64x192xbf16>, %w: !y) -> tensor<3x2x64x64xbf16> {
  %slice = tensor.extract_slice %x[0, 0, 64] [3, 64, 128] [1, 1, 1]
      : tensor<3x64x192xbf16> to tensor<3x64x128xbf16>
  %split = tensor.expand_shape %slice [[0], [1], [2, 3]] output_shape [3, 64, 2, 64]
      : tensor<3x64x128xbf16> into tensor<3x64x2x64xbf16>
  %empty = tensor.empty() : tensor<3x2x64x64xbf16>
  %heads = linalg.transpose ins(%split : tensor<3x64x2x64xbf16>)
      outs(%empty : tensor<3x2x64x64xbf16>) permutation = [0, 2, 1, 3]
  %y = pkb.gemm %heads, %w : tensor<3x2x64x64xbf16>, !y -> tensor<3x2x64x64xbf16>
  return %y : tensor<3x2x64x64xbf16>
}

// -----

!x = tensor<64x192xbf16>
!y = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: pkb_tile.program @gather_along_k
  // CHECK: pkb_tile.role load
  // CHECK-NOT: pkb_tile.wait
  // CHECK:   scf.for %{{.*}} to %c6_i32
  // CHECK:     pkb_tile.lookup {{.*}}[0, 3]
  // CHECK:     scf.if
  // CHECK:       pkb_tile.wait @gather_arrived
  // CHECK:       pkb_tile.fence async_proxy
  // CHECK:     pkb_tile.copy_async @gather
  func.func @gather_along_k(%x: !x, %w: tensor<64x384xbf16>) -> !y {
    %whole = pkb.all_gather %x axis 1 : !x -> tensor<64x384xbf16>
    %y = pkb.gemm %whole, %w transposed : tensor<64x384xbf16>, tensor<64x384xbf16> -> !y
    return %y : !y
  }
}
