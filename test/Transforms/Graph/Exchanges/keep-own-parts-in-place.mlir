// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s
// RUN: pkb-opt %s --split-input-file --pkb-to-tile | FileCheck %s --check-prefix=TILE
// RUN: pkb-opt %s --split-input-file --pkb-fuse=transport=nccl | FileCheck %s --check-prefix=NCCL

// NCCL-NOT: in_place
// NCCL: split 0 concat 0 via nccl in_place
// NCCL: split 0 by sum via nccl skip_self

// CHECK-LABEL: @returned
// CHECK: pkb.send {{.*}} concat 0 via peer in_place
// TILE-LABEL: @returned
// TILE:      scf.if
// TILE:        pkb_tile.store %[[PART:.*]], @result0
// TILE-NEXT: } else {
// TILE:        pkb_tile.store %[[PART]], @gather{{.*}} on
module attributes {pkb.world_size = 4 : i32} {
  func.func @returned(%x: tensor<128x256xf16>) -> tensor<512x256xf16> {
    %y = pkb.all_gather %x axis 0 : tensor<128x256xf16> -> tensor<512x256xf16>
    return %y : tensor<512x256xf16>
  }
}

// -----

// CHECK-LABEL: @computed_on
// CHECK-NOT: in_place
module attributes {pkb.world_size = 4 : i32} {
  func.func @computed_on(%x: tensor<256x256xf16>) -> tensor<1024x256xf16> {
    %whole = pkb.all_gather %x axis 0 : tensor<256x256xf16> -> tensor<1024x256xf16>
    %y = arith.negf %whole : tensor<1024x256xf16>
    return %y : tensor<1024x256xf16>
  }
}

// -----

// CHECK-LABEL: @tile_spans_parts
// CHECK-NOT: in_place
module attributes {pkb.world_size = 4 : i32} {
  func.func @tile_spans_parts(%x: tensor<255x256xf16>) -> tensor<1020x256xf16> {
    %y = pkb.all_gather %x axis 0 : tensor<255x256xf16> -> tensor<1020x256xf16>
    return %y : tensor<1020x256xf16>
  }
}

// -----

// CHECK-LABEL: @all_to_all
// CHECK: split 0 concat 0 via peer in_place
module attributes {pkb.world_size = 4 : i32} {
  func.func @all_to_all(%x: tensor<1024x256xf16>) -> tensor<1024x256xf16> {
    %y = pkb.all_to_all %x split 0 concat 0 : tensor<1024x256xf16> -> tensor<1024x256xf16>
    return %y : tensor<1024x256xf16>
  }
}

// -----

// CHECK-LABEL: @reduce_scatter
// CHECK-SAME: (%[[X:.*]]: tensor<1024x256xf16>)
// CHECK: pkb.send %[[X]] split 0 by sum via peer skip_self
// CHECK: pkb.receive %{{.*}} own(%[[X]] :
module attributes {pkb.world_size = 4 : i32} {
  func.func @reduce_scatter(%x: tensor<1024x256xf16>) -> tensor<256x256xf16> {
    %y = pkb.reduce_scatter %x axis 0 : tensor<1024x256xf16> -> tensor<256x256xf16>
    return %y : tensor<256x256xf16>
  }
}
