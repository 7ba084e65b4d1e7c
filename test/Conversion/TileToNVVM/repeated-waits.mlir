// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

pkb_tile.program @waits world 1 transport peer : () -> () {
  pkb_tile.flags @chunks 64 "hand-over"

  // Only the block's first item waits for all chunks, and each for its own.
  // CHECK-LABEL: llvm.func @whole
  // CHECK: scf.while
  // CHECK: ^bb0(%[[SO_FAR:[^:]*]]: i32,
  // CHECK:   %[[IS_FIRST:.*]] = arith.cmpi eq, %[[SO_FAR]], %c0_i32
  // CHECK-NEXT: {{^ *}}scf.if %[[IS_FIRST]]
  // CHECK:     llvm.load {{.*}} acquire
  // CHECK-NOT: arith.cmpi eq, %[[SO_FAR]]
  // CHECK:   nvvm.bar.warp.sync
  // CHECK-NOT: arith.cmpi eq, %[[SO_FAR]]
  // CHECK:   llvm.load {{.*}} acquire
  pkb_tile.kernel @whole ops [] {
  ^bb0(%begin: i32, %end: i32):
    %queue = pkb_tile.queue claimed %begin to %end
    pkb_tile.role compute warps 4 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        %c0 = arith.constant 0 : i32
        %c64 = arith.constant 64 : i32
        pkb_tile.wait @chunks[%c0] counts [%c64] strides [1]
        %own = arith.remui %item, %c64 : i32
        pkb_tile.wait @chunks[%own] counts [] strides []
        pkb_tile.yield
      }
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
