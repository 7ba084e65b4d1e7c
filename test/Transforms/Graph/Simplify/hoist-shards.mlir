// RUN: pkb-opt %s --split-input-file --pkb-hoist-shards | FileCheck %s

!whole = tensor<8x8xf32>
!part = tensor<4x8xf32>

// CHECK-LABEL: @own_rows
// CHECK: %[[ROWS:.*]] = pkb.all_to_all %arg0 split 0 concat 1
// CHECK: %[[P:.*]] = pkb.gemm %[[ROWS]], %arg1
// CHECK: %[[SUM:.*]] = pkb.reduce_scatter %arg1 axis 0
// CHECK: %[[Y:.*]] = arith.addf %[[P]], %[[SUM]] : tensor<4x8xf32>
// CHECK: return %[[Y]]
module attributes {pkb.world_size = 2 : i32} {
  func.func @own_rows(%x: tensor<8x4xf32>, %w: !whole) -> !part {
    %all = pkb.all_gather %x axis 1 : tensor<8x4xf32> -> !whole
    %p = pkb.gemm %all, %w : !whole, !whole -> !whole
    %sum = pkb.all_reduce %w : !whole
    %y = arith.addf %p, %sum : !whole
    %own = pkb.shard %y axis 0 parts [0, 1] : !whole -> !part
    return %own : !part
  }
}

// -----

!whole = tensor<8x8xf32>
!part = tensor<4x8xf32>

// One takes the other member's part, and one has a second use.
// CHECK-LABEL: @stays
// CHECK-COUNT-2: pkb.all_reduce
module attributes {pkb.world_size = 2 : i32} {
  func.func @stays(%x: !whole, %y: !whole) -> (!part, !part, !whole) {
    %a = pkb.all_reduce %x : !whole
    %other = pkb.shard %a axis 0 parts [1, 0] : !whole -> !part
    %b = pkb.all_reduce %y : !whole
    %own = pkb.shard %b axis 0 parts [0, 1] : !whole -> !part
    return %other, %own, %b : !part, !part, !whole
  }
}
