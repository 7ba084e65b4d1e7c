// RUN: pkb-opt %s --pkb-convert-tile-to-nvvm --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=pkb_tile

// CHECK: llvm.mlir.global internal constant @[[TABLE:.*]](dense<[7, 5]>
pkb_tile.program @roles world 2 transport peer : () -> () {
  // CHECK: llvm.func @roles_kernel(
  // CHECK-SAME: llvm.byval = !llvm.array<80 x i8>, nvvm.grid_constant})
  // CHECK-SAME: nvvm.kernel, nvvm.minctasm = 1 : i32, nvvm.reqntid = array<i32: 384, 1, 1>
  // CHECK: %[[WARP:.*]] = nvvm.shfl.sync
  pkb_tile.kernel @roles_kernel ops [] attributes {threads = 384} {
  ^bb0(%begin: i32, %end: i32):
    // The whole first warpgroup gives up registers, even its warps without a role.
    // CHECK: %[[HELPS:.*]] = arith.cmpi slt, %[[WARP]], %c4_i32
    // CHECK-NEXT: scf.if %[[HELPS]] {
    // CHECK-NEXT:   nvvm.setmaxregister decrease 40
    // CHECK:        arith.cmpi slt, %[[WARP]], %c1_i32
    // CHECK:        scf.if
    // CHECK:          llvm.mlir.addressof @[[TABLE]]
    pkb_tile.role load warps 1 attributes {first_warp = 0, registers = 40} {
      %rank = pkb_tile.rank
      %entry = pkb_tile.lookup %rank in [7, 5]
    }
    // CHECK:      } else {
    // CHECK-NEXT:   nvvm.setmaxregister increase 232
    // CHECK:        arith.cmpi slt, %[[WARP]], %c12_i32
    // CHECK:        scf.if
    // CHECK:          llvm.mlir.addressof @[[TABLE]]
    pkb_tile.role compute warps 8 attributes {first_warp = 4, registers = 232} {
      %entry = pkb_tile.lookup %begin in [7, 5]
    }
  }
  pkb_tile.plan ranks [0, 1] {
  }
}

// -----

// expected-error @below {{expected one pkb_tile.program}}
module {
}

// -----

pkb_tile.program @no_budget world 1 transport peer : () -> () {
  // expected-error @below {{expected a budget; run --pkb-budget first}}
  pkb_tile.kernel @kernel ops [] {
  ^bb0(%begin: i32, %end: i32):
  }
  pkb_tile.plan ranks [0] {
  }
}
