// RUN: pkb-opt %s --pkb-resolve-indices | FileCheck %s

!x = tensor<18xf32>
!y = tensor<8xf32>
!i = tensor<8xi32>

// CHECK-LABEL: @takes
// CHECK: %[[EVEN:.*]] = pkb.view %arg0 offsets [0] axes [0] steps [2]
// CHECK: %[[TAIL:.*]] = pkb.view %arg0 offsets [2] axes [0] steps [1]
// CHECK: %[[OWN:.*]] = pkb.shard %[[TAIL]] axis 0 parts [0, 1]
// CHECK: %[[OVERLAP:.*]] = pkb.take
// CHECK: %[[OUTSIDE:.*]] = pkb.take
// CHECK: return %[[EVEN]], %[[OWN]], %[[OVERLAP]], %[[OUTSIDE]]
module attributes {pkb.world_size = 2 : i32} {
  func.func @takes(%x: !x) -> (!y, !y, !y, !y) {
    %iota = pkb.iota axis 0 : !i
    %twice = arith.addi %iota, %iota : !i
    %even = pkb.take %x[%twice] axis 0 : !x, !i -> !y

    %rank = pkb.rank : i32
    %c0 = arith.constant 0 : i32
    %c2 = arith.constant 2 : i32
    %c10 = arith.constant 10 : i32
    %first = arith.cmpi eq, %rank, %c0 : i32
    %start = arith.select %first, %c2, %c10 : i32
    %starts = tensor.splat %start : !i
    %mine = arith.addi %iota, %starts : !i
    %own = pkb.take %x[%mine] axis 0 : !x, !i -> !y

    %ranks = tensor.splat %rank : !i
    %near = arith.addi %iota, %ranks : !i
    %overlap = pkb.take %x[%near] axis 0 : !x, !i -> !y

    // Rank 1 would read index 24.
    %far = arith.addi %twice, %starts : !i
    %outside = pkb.take %x[%far] axis 0 : !x, !i -> !y
    return %even, %own, %overlap, %outside : !y, !y, !y, !y
  }
}
