// RUN: pkb-opt %s --split-input-file --pkb-resolve-indices | FileCheck %s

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

// -----

// CHECK-LABEL: @few_of_many
// CHECK: %[[TAKEN:.*]] = pkb.take %arg0[%arg1] axis 1 : tensor<8x64xbf16>
// CHECK: %[[WIDE:.*]] = arith.extf %[[TAKEN]]
// CHECK: %[[Y:.*]] = arith.subf %[[WIDE]], %arg2
// CHECK: return %[[Y]]
func.func @few_of_many(%x: tensor<8x64xbf16>, %i: tensor<8x1xi32>,
                       %shift: tensor<8x1xf32>) -> tensor<8x1xf32> {
  %wide = arith.extf %x : tensor<8x64xbf16> to tensor<8x64xf32>
  %shifts = pkb.view %shift offsets [0, 0] axes [0, -1] steps [1, 0]
      : tensor<8x1xf32> -> tensor<8x64xf32>
  %all = arith.subf %wide, %shifts : tensor<8x64xf32>
  %y = pkb.take %all[%i] axis 1
      : tensor<8x64xf32>, tensor<8x1xi32> -> tensor<8x1xf32>
  return %y : tensor<8x1xf32>
}
