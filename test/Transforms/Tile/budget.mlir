// RUN: pkb-opt %s --pkb-budget --split-input-file --verify-diagnostics | FileCheck %s

#rows = #pkb_tile.layout<warps = [2, 4], lanes = [1, 32], vector = 1>

pkb_tile.program @fits world 1 transport peer : () -> () {
  // Small things come first, and what TMA writes starts on 1 KiB.
  // CHECK-LABEL: pkb_tile.kernel @shared_memory
  // CHECK-SAME: shared_bytes = 10256
  pkb_tile.kernel @shared_memory ops [] {
  ^bb0(%begin: i32, %end: i32):
    // CHECK: pkb_tile.shared at 1024 :
    // CHECK: pkb_tile.barriers 3 arrivals 1 at [[#FULL:]]
    // CHECK: pkb_tile.shared at 2048 :
    // CHECK: pkb_tile.barriers 1 arrivals 1 at [[#FULL + 24]]
    // CHECK: pkb_tile.queue claimed %{{.*}} at 16
    // Only a queue that hands its items on to another role needs room.
    // CHECK: pkb_tile.queue strided %{{[^ ]*}} to %{{[^ ]*$}}
    %small = pkb_tile.shared : memref<1x8x64xf16>
    %full = pkb_tile.barriers 3 arrivals 1
    %large = pkb_tile.shared : memref<1x64x64xf16>
    %empty = pkb_tile.barriers 1 arrivals 1
    %claimed = pkb_tile.queue claimed %begin to %end
    %strided = pkb_tile.queue strided %begin to %end
    // CHECK: role load warps 1 attributes {first_warp = 0 : i64, scratch = array<i64: 10240, 16>}
    pkb_tile.role load warps 1 {
      pkb_tile.work %claimed {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
    // CHECK: role compute warps 4 attributes {first_warp = 4 : i64}
    pkb_tile.role compute warps 4 {
      pkb_tile.work %claimed {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
  }

  // Each of two rows of warps has two areas, with room for both reductions.
  // CHECK-LABEL: pkb_tile.kernel @scratch
  // CHECK: scratch = array<i64: 16, 128>
  pkb_tile.kernel @scratch ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 8 {
      %tile = arith.constant dense<1.0> : tensor<2x128xf32, #rows>
      %sums = pkb_tile.reduce sum along rows %tile
          : tensor<2x128xf32, #rows> -> tensor<2x1xf32, #rows>
      %most = pkb_tile.reduce max along rows %tile
          : tensor<2x128xf32, #rows> -> tensor<2x1xf32, #rows>
    }
  }

  // A lone role has just its own warps, and an SM no more than 64.
  // CHECK-LABEL: pkb_tile.kernel @short_of_warps ops [] blocks 21
  // CHECK-SAME: threads = 96
  pkb_tile.kernel @short_of_warps ops [] blocks 32 {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 3 {
    }
  }

  // CHECK-LABEL: pkb_tile.kernel @short_of_memory ops [] blocks 3
  pkb_tile.kernel @short_of_memory ops [] blocks 8 {
  ^bb0(%begin: i32, %end: i32):
    %stages = pkb_tile.shared : memref<8x64x64xf16>
    pkb_tile.role compute warps 4 {
    }
  }

  // 384 threads start with 168 registers each, and the helpers give some up.
  // CHECK-LABEL: pkb_tile.kernel @short_of_registers
  // CHECK-SAME: threads = 384
  // CHECK: role load warps 1 attributes {first_warp = 0 : i64, registers = [[#KEPT:]] :
  // CHECK: role compute warps 8 attributes {first_warp = 4 : i64, registers = [[#mul(div(sub(504, KEPT), 16), 8)]] :
  // CHECK: role communicate warps 2 attributes {first_warp = 1 : i64, registers = [[#KEPT]] :
  pkb_tile.kernel @short_of_registers ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role load warps 1 {
    }
    pkb_tile.role compute warps 8 {
    }
    pkb_tile.role communicate warps 2 {
    }
  }

  // CHECK-LABEL: pkb_tile.kernel @enough_registers
  // CHECK-SAME: threads = 256
  // CHECK-NOT: registers =
  pkb_tile.kernel @enough_registers ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role load warps 1 {
    }
    pkb_tile.role compute warps 4 {
    }
  }

  // CHECK-LABEL: pkb_tile.kernel @no_helpers
  // CHECK-SAME: threads = 512
  // CHECK: role compute warps 16 attributes {first_warp = 0 : i64}
  pkb_tile.kernel @no_helpers ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 16 {
    }
  }

  pkb_tile.plan ranks [0] {
  }
}

// -----

pkb_tile.program @too_much_memory world 1 transport peer : () -> () {
  // expected-error @below {{at most 232448 bytes of shared memory, but it needs 233472}}
  pkb_tile.kernel @kernel ops [] {
  ^bb0(%begin: i32, %end: i32):
    %stages = pkb_tile.shared : memref<227x8x64xf16>
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

pkb_tile.program @too_many_helpers world 1 transport peer : () -> () {
  // expected-error @below {{at most 4 that do not compute}}
  pkb_tile.kernel @kernel ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role load warps 1 {
    }
    pkb_tile.role communicate warps 4 {
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

pkb_tile.program @too_many_warps world 1 transport peer : () -> () {
  // expected-error @below {{expected at most 32 warps}}
  pkb_tile.kernel @kernel ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role load warps 1 {
    }
    pkb_tile.role compute warps 32 {
    }
  }
  pkb_tile.plan ranks [0] {
  }
}
