// DEFINE: %{only} = --implicit-check-not=pkb_tile.wait --implicit-check-not=pkb_tile.fence \
// DEFINE:   --implicit-check-not=pkb_tile.signal --implicit-check-not=pkb_tile.pace
// RUN: pkb-opt %s --split-input-file --pkb-fuse --pkb-convert-graph-to-tile | FileCheck %s %{only}
// RUN: pkb-opt %s --split-input-file --pkb-fuse --pkb-convert-graph-to-tile=pace=100 | FileCheck %s --check-prefix=PACED
// RUN: pkb-opt %s --split-input-file --pkb-fuse=transport=nccl --pkb-convert-graph-to-tile=transport=nccl \
// RUN:   | FileCheck %s %{only} --check-prefix=NCCL --implicit-check-not=pkb_tile.flags

!t = tensor<8x8xbf16>

module attributes {pkb.world_size = 4 : i32} {
  // CHECK-LABEL: pkb_tile.program @gather
  // CHECK: pkb_tile.buffer @gather{{.*}} workspace : memref<128xbf16>
  // CHECK: pkb_tile.flags @[[ARRIVED:.*_arrived]] 1 groups {{\[}}[0, 2], [3, 1]]
  // CHECK: pkb_tile.flags @[[READY:.*_ready]] 1 groups {{\[}}[0, 2], [3, 1]] prompt "all_gather at channel.mlir:{{[0-9:]+}}"
  // CHECK: pkb_tile.work
  // CHECK:   pkb_tile.signal @[[READY]][%{{.*}}] on
  // CHECK: pkb_tile.work
  // CHECK:   pkb_tile.wait @[[READY]][
  // CHECK:   pkb_tile.store %{{.*}}, @gather{{.*}} on
  // CHECK:   pkb_tile.fence release_system
  // CHECK:   pkb_tile.signal @[[ARRIVED]][%{{.*}}] on
  // CHECK: pkb_tile.work
  // CHECK:   pkb_tile.wait @[[ARRIVED]][
  // CHECK:   pkb_tile.load @gather

  // PACED-LABEL: pkb_tile.program @gather
  // PACED-SAME: pace = 1.000000e+02
  // PACED: pkb_tile.pace
  // PACED-NEXT: pkb_tile.fence release_system

  // NCCL-LABEL: pkb_tile.program @gather
  // NCCL: pkb_tile.store %{{.*}}, @gather{{.*}} columns %{{[^ ]*}} to %{{[^ ]*}} :
  func.func @gather(%x: !t) -> tensor<16x8xbf16> {
    %y = pkb.all_gather %x axis 0 groups [[0, 2], [3, 1]] : !t -> tensor<16x8xbf16>
    return %y : tensor<16x8xbf16>
  }
}

// -----

!t = tensor<8x8xbf16>

module attributes {pkb.world_size = 4 : i32} {
  // Each member has a slot. The receiver adds them in order in f32, and rounds once.
  // CHECK-LABEL: pkb_tile.program @sum
  // CHECK: pkb_tile.buffer @scatter workspace : memref<64xbf16>
  // CHECK: pkb_tile.signal @scatter_ready
  // CHECK: pkb_tile.wait @scatter_ready
  // CHECK: pkb_tile.fence release_system
  // CHECK: pkb_tile.signal @scatter_arrived
  // CHECK: pkb_tile.wait @scatter_arrived[%{{.*}}] counts[%c4_i32
  // CHECK: %[[A:.*]] = pkb_tile.load @scatter
  // CHECK: %[[B:.*]] = pkb_tile.load @scatter
  // CHECK: %[[C:.*]] = pkb_tile.load @scatter
  // CHECK: %[[D:.*]] = pkb_tile.load @scatter
  // CHECK: %[[A32:.*]] = arith.extf %[[A]]
  // CHECK: %[[B32:.*]] = arith.extf %[[B]]
  // CHECK: %[[AB:.*]] = arith.addf %[[A32]], %[[B32]]
  // CHECK: %[[C32:.*]] = arith.extf %[[C]]
  // CHECK: %[[ABC:.*]] = arith.addf %[[AB]], %[[C32]]
  // CHECK: %[[D32:.*]] = arith.extf %[[D]]
  // CHECK: %[[SUM:.*]] = arith.addf %[[ABC]], %[[D32]]
  // CHECK: arith.truncf %[[SUM]]

  // NCCL also needs slots to send from.
  // NCCL-LABEL: pkb_tile.program @sum
  // NCCL: pkb_tile.buffer @scatter workspace : memref<128xbf16>
  func.func @sum(%x: !t) -> tensor<2x8xbf16> {
    %negative = arith.negf %x : !t
    %y = pkb.reduce_scatter %negative axis 0 : !t -> tensor<2x8xbf16>
    return %y : tensor<2x8xbf16>
  }
}

// -----

!t = tensor<8x8xbf16>

module attributes {pkb.world_size = 4 : i32} {
  // Within a rank nobody asks for room. TMA gets rows of 16 bytes, and a fence after the wait.
  // CHECK-LABEL: pkb_tile.program @hand_over
  // CHECK: pkb_tile.buffer @local workspace : memref<64xbf16>
  // CHECK-NEXT: pkb_tile.flags @local_arrived 1 "hand-over
  // CHECK: pkb_tile.role load
  // CHECK:   pkb_tile.wait @local_arrived
  // CHECK:   pkb_tile.fence async_proxy
  // CHECK:   pkb_tile.copy_async @local[{{.*}}] of 8 by 7 pitch 8
  // CHECK: pkb_tile.role compute
  // CHECK:   pkb_tile.store %{{.*}}, @local[%{{.*}}] strides 8, 1
  // CHECK:   pkb_tile.fence release_device
  // CHECK:   pkb_tile.signal @local_arrived[%{{[^ ]*}}]{{$}}
  func.func @hand_over(%x: tensor<8x7xbf16>, %w: tensor<7x8xbf16>) -> !t {
    %y = pkb.gemm %x, %w : tensor<8x7xbf16>, tensor<7x8xbf16> -> !t
    return %y : !t
  }
}

// -----

!t = tensor<8x8xbf16>

module attributes {pkb.world_size = 4 : i32} {
  // Two sends of one phase share an announcement and a fence. Only a part of the second is read,
  // so the kernel ends by waiting for all of it.
  // CHECK-LABEL: pkb_tile.program @two_sends
  // CHECK: pkb_tile.signal @[[READY:.*_ready]][
  // CHECK: pkb_tile.wait @[[READY]][
  // CHECK: pkb_tile.wait @[[READY]][
  // CHECK: pkb_tile.fence release_system
  // CHECK: pkb_tile.signal @all_arrived
  // CHECK: pkb_tile.signal @gather_arrived
  // CHECK-DAG: pkb_tile.wait @all_arrived
  // CHECK-DAG: pkb_tile.wait @gather_arrived
  // CHECK: pkb_tile.store %{{.*}}, @result0
  // CHECK: pkb_tile.work
  // CHECK: pkb_tile.wait @gather_arrived

  // NCCL-LABEL: pkb_tile.program @two_sends
  // NCCL: pkb_tile.transfer sends [{{.*}}@all {{.*}}@gather {{.*}} receives
  func.func @two_sends(%x: !t) -> !t {
    %max = pkb.all_reduce %x by max : !t
    %whole = pkb.all_gather %x axis 0 : !t -> tensor<32x8xbf16>
    %some = tensor.extract_slice %whole[4, 0] [8, 8] [1, 1] : tensor<32x8xbf16> to !t
    %y = arith.addf %max, %some : !t
    return %y : !t
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  // A pulled gather needs no announcement, but its sender waits for all readers.
  // CHECK-LABEL: pkb_tile.program @pulled
  // CHECK: pkb_tile.buffer @gather workspace : memref<65536xbf16>
  // CHECK: pkb_tile.store %{{.*}}, @gather{{.*}} columns %{{[^ ]*}} to %{{[^ ]*}} :
  // CHECK: pkb_tile.fence release_system
  // CHECK: pkb_tile.signal @gather_arrived
  // CHECK: pkb_tile.wait @gather_arrived
  // CHECK: pkb_tile.load @gather{{.*}} on
  // CHECK: pkb_tile.fence release_system
  // CHECK: pkb_tile.signal @gather_released[%{{.*}}] on
  // CHECK: pkb_tile.work
  // CHECK-COUNT-2: pkb_tile.wait @gather_released
  func.func @pulled(%x: tensor<256x256xbf16>) -> tensor<1024x256xbf16> {
    %y = pkb.all_gather %x axis 0 : tensor<256x256xbf16> -> tensor<1024x256xbf16>
    return %y : tensor<1024x256xbf16>
  }
}
