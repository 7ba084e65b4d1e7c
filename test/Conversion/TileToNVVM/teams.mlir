// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

#two_rows = #pkb_tile.layout<warps = [2, 2], lanes = [1, 32], vector = 1>
!tile = tensor<2x64xf32, #two_rows>
!column = tensor<2x1xf32, #two_rows>

pkb_tile.program @teams world 1 transport peer : () -> () {
  // Two reductions share a round. The third needs one's result, and takes the other area.
  // CHECK-LABEL: llvm.func @rounds
  // CHECK: %[[TURN:.*]] = llvm.alloca
  // CHECK: %[[BARRIER:.*]] = arith.addi %c2_i32{{.*}}, %{{[0-9]+}} : i32
  // CHECK: %[[FIRST:.*]] = llvm.load %[[TURN]]
  // CHECK: %[[SECOND:.*]] = arith.xori %[[FIRST]], %c1_i32
  // CHECK: llvm.store %[[SECOND]], %[[TURN]]
  // CHECK: llvm.store {{.*}} : f32, !llvm.ptr<3>
  // CHECK-NOT: nvvm.barrier
  // CHECK: llvm.store {{.*}} : f32, !llvm.ptr<3>
  // CHECK: nvvm.barrier id = %[[BARRIER]] number_of_threads = %c64_i32
  // CHECK-COUNT-2: llvm.load {{.*}} -> vector<2xf32>
  // CHECK: llvm.load %[[TURN]]
  // CHECK: nvvm.barrier id = %[[BARRIER]]
  // CHECK-NOT: nvvm.barrier
  pkb_tile.kernel @rounds ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %tile = arith.constant dense<1.0> : !tile
      %sums = pkb_tile.reduce sum along rows %tile : !tile -> !column
      %squares = arith.mulf %tile, %tile : !tile
      %most = pkb_tile.reduce max along rows %squares : !tile -> !column
      %wide = pkb_tile.broadcast %sums : !column -> !tile
      %least = pkb_tile.reduce min along rows %wide : !tile -> !column
    }
  }

  // An SM has too few barriers for eight blocks that choose theirs at run time.
  // CHECK-LABEL: llvm.func @many_blocks
  // CHECK-SAME: nvvm.minctasm = 8
  // CHECK: nvvm.barrier id = %c1_i32{{.*}} number_of_threads = %c128_i32
  pkb_tile.kernel @many_blocks ops [] blocks 8 {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %tile = arith.constant dense<1.0> : !tile
      %sums = pkb_tile.reduce sum along rows %tile : !tile -> !column
    }
  }

  // Twelve columns of each thread take two rounds, and none reaches out of a loop.
  // CHECK-LABEL: llvm.func @large
  // CHECK: scf.for
  // CHECK-COUNT-8: llvm.store {{.*}} : f32, !llvm.ptr<3>
  // CHECK-NOT: !llvm.ptr<3> ->
  // CHECK: nvvm.barrier
  // CHECK-COUNT-8: llvm.load {{.*}} -> vector<2xf32>
  // CHECK-COUNT-4: llvm.store {{.*}} : f32, !llvm.ptr<3>
  // CHECK: nvvm.barrier
  // CHECK: {{^ *}}}
  // CHECK-NEXT: llvm.return
  pkb_tile.kernel @large ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      scf.for %step = %begin to %end step %end : i32 {
        %tile = arith.constant dense<1.0> : tensor<2x768xf32, #two_rows>
        %sums = pkb_tile.reduce sum along columns %tile
            : tensor<2x768xf32, #two_rows> -> tensor<1x768xf32, #two_rows>
      }
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
