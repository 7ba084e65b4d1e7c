// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s
// RUN: sed 's/notes 4 of 2/notes 4 of 3/' %s | not pkb-opt 2>&1 | FileCheck %s --check-prefix WIDTH

// WIDTH: expected as many integers as its notes have
pkb_tile.program @notes world 1 transport peer : () -> () {
  pkb_tile.kernel @tell ops [] {
  ^bb0(%slot: i32, %word: i32):
    %notes = pkb_tile.notes 4 of 2
    pkb_tile.role compute warps 2 {
      // One thread writes.
      // CHECK: scf.if
      // CHECK-COUNT-2: llvm.store %{{.*}} : i32, !llvm.ptr<3>
      pkb_tile.write_note %notes[%slot] [%word, %slot]

      // CHECK: %[[WORD:.*]] = llvm.load %{{.*}} : !llvm.ptr<3> -> i32
      // CHECK: nvvm.shfl.sync {{.*}}%[[WORD]]
      %a, %b = pkb_tile.read_note %notes[%slot] : i32, i32
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
