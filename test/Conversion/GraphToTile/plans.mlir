// RUN: pkb-opt %s --split-input-file --pkb-fuse --pkb-convert-graph-to-tile \
// RUN:   | FileCheck %s --check-prefix=PEER --implicit-check-not=pkb_tile.transfer
// RUN: pkb-opt %s --split-input-file --pkb-fuse=transport=nccl --pkb-convert-graph-to-tile=transport=nccl | FileCheck %s

!part = tensor<64x64xbf16>
!whole = tensor<192x64xbf16>

module attributes {pkb.world_size = 3 : i32} {
  // PEER-LABEL: pkb_tile.program @gather
  // PEER: pkb_tile.plan ranks [0, 1, 2] {
  // PEER-NEXT: pkb_tile.launch @pkb_all_gather_gemm items 0 to {{[0-9]+$}}
  // PEER-NEXT: }

  // The GEMM starts on its own part. Each launch waits for one round, and leaves SMs to NCCL
  // while another is in flight.
  // CHECK-LABEL: pkb_tile.program @gather
  // CHECK: pkb_tile.plan ranks [1] {
  // CHECK-NEXT: %[[COPY:.*]] = pkb_tile.launch @{{.*}} items 0 to [[#FIRST:]]
  // CHECK-NEXT: %[[ONE:.*]] = pkb_tile.transfer sends [{{.*}}<peer 0, {{.*}} receives [{{.*}}<peer 2, {{.*}} after %[[COPY]]
  // CHECK-NEXT: %[[TWO:.*]] = pkb_tile.transfer sends [{{.*}}<peer 2, {{.*}} receives [{{.*}}<peer 0,
  // CHECK-NEXT: items [[#FIRST]] to [[#FIRST + 1]] leave_room{{$}}
  // CHECK-NEXT: items [[#FIRST + 1]] to [[#FIRST + 2]] leave_room after %[[ONE]]
  // CHECK-NEXT: items [[#FIRST + 2]] to [[#FIRST + 3]] after %[[TWO]]
  // CHECK-NEXT: }
  func.func @gather(%x: !part, %w: !part) -> !whole {
    %whole = pkb.all_gather %x axis 0 : !part -> !whole
    %y = pkb.gemm %whole, %w : !whole, !part -> !whole
    return %y : !whole
  }
}

// -----

!part = tensor<64x64xbf16>
!whole = tensor<192x64xbf16>

module attributes {pkb.world_size = 3 : i32} {
  // A part leaves as soon as it is computed, and the rank's own comes last.
  // CHECK-LABEL: pkb_tile.program @scatter
  // CHECK: pkb_tile.plan ranks [1] {
  // CHECK-NEXT: %[[NEXT:.*]] = pkb_tile.launch @{{.*}} items 0 to 1{{$}}
  // CHECK-NEXT: pkb_tile.transfer sends [{{.*}}<peer 2, {{.*}} receives [{{.*}}<peer 0, {{.*}} after %[[NEXT]]
  // CHECK-NEXT: %[[LAST:.*]] = pkb_tile.launch @{{.*}} items 1 to 2 leave_room{{$}}
  // CHECK-NEXT: %[[ARRIVED:.*]] = pkb_tile.transfer sends [{{.*}}<peer 0, {{.*}} after %[[LAST]]
  // CHECK-NEXT: items 2 to 3 leave_room{{$}}
  // CHECK-NEXT: items 3 to {{[0-9]+}} after %[[ARRIVED]]
  // CHECK-NEXT: }
  func.func @scatter(%x: !whole, %w: !part) -> !part {
    %h = pkb.gemm %x, %w : !whole, !part -> !whole
    %y = pkb.reduce_scatter %h axis 0 : !whole -> !part
    return %y : !part
  }
}

// -----

!part = tensor<64x64xbf16>

module attributes {pkb.world_size = 3 : i32} {
  // CHECK-LABEL: pkb_tile.program @small_sum
  // CHECK: pkb_tile.plan ranks [1] {
  // CHECK-NEXT: pkb_tile.launch
  // CHECK-NEXT: %[[ALL:.*]] = pkb_tile.transfer sends [{{.*}}<peer 0, {{.*}}<peer 2, {{.*}} receives [{{.*}}<peer 0, {{.*}}<peer 2,
  // CHECK-NEXT: pkb_tile.launch {{.*}} after %[[ALL]]
  // CHECK-NEXT: }
  func.func @small_sum(%x: !part) -> !part {
    %y = pkb.all_reduce %x : !part
    return %y : !part
  }
}

// -----

!part = tensor<64x64xbf16>

module attributes {pkb.world_size = 3 : i32} {
  // A range of columns is packed to be sent, and unpacked when it arrives.
  // CHECK-LABEL: pkb_tile.program @columns
  // CHECK: pkb_tile.plan ranks [1] {
  // CHECK: pkb_tile.copy @gather from 64 pitch 192 to @packed from 0 pitch 64 width 64 height 64
  // CHECK-NEXT: pkb_tile.transfer sends [{{.*}}<peer 0, @packed from 0 length 4096>, {{.*}}<peer 2, @packed from 0
  // CHECK-SAME: receives [{{.*}}<peer 0, @[[LEFT:packed_[0-9]]] {{.*}}<peer 2, @[[RIGHT:packed_[0-9]]]
  // CHECK-NEXT: pkb_tile.copy @[[LEFT]] from 0 pitch 64 to @gather from 0 pitch 192
  // CHECK-NEXT: %[[UNPACKED:.*]] = pkb_tile.copy @[[RIGHT]] from 0 pitch 64 to @gather from 128 pitch 192
  // CHECK-NEXT: pkb_tile.launch {{.*}} after %[[UNPACKED]]
  func.func @columns(%x: !part) -> tensor<64x192xbf16> {
    %y = pkb.all_gather %x axis 1 : !part -> tensor<64x192xbf16>
    return %y : tensor<64x192xbf16>
  }
}

// -----

module attributes {pkb.world_size = 3 : i32} {
  // A rank launches nothing that it has no part in.
  // PEER-LABEL: pkb_tile.program @{{.*}}
  // PEER: pkb_tile.plan ranks [0, 1] {
  // PEER-NEXT: pkb_tile.launch
  // PEER: pkb_tile.plan ranks [2] {
  // PEER-NEXT: }

  // CHECK-LABEL: pkb_tile.program @{{.*}}
  // CHECK: pkb_tile.plan ranks [1] {
  // CHECK-NEXT: %[[ARRIVED:.*]] = pkb_tile.transfer sends [] receives [{{.*}}<peer 0,
  // CHECK-NEXT: pkb_tile.launch {{.*}} after %[[ARRIVED]]
  // CHECK-NEXT: }
  func.func @source(%x: tensor<8xf32>) attributes {pkb.ranks = [0, 2]} {
    pkb.send_to %x pairs [[0, 1]] : tensor<8xf32>
    return
  }
  func.func @target() -> tensor<8xf32> attributes {pkb.ranks = [1]} {
    %y = pkb.receive_from pairs [[0, 1]] : tensor<8xf32>
    return %y : tensor<8xf32>
  }
}
