// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s --implicit-check-not=llvm.func

// Kernels share a function if they differ only in where their flags and their state are.
// CHECK: pkb_tile.shared_functions = {second = "first"}
// CHECK: llvm.func @first
// CHECK: llvm.func @other_scope
// CHECK: llvm.func @other_index
// CHECK: llvm.func @other_bounds
pkb_tile.program @layers world 2 transport peer : () -> () {
  pkb_tile.flags @a 2 "a"
  pkb_tile.flags @b 3 "b"
  pkb_tile.flags @remote 1 groups [[0, 1]] "c"

  pkb_tile.kernel @first ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 { pkb_tile.signal @a[%begin] }
  }
  pkb_tile.kernel @other_scope ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 { pkb_tile.signal @remote[%begin] }
  }
  pkb_tile.kernel @other_index ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 { pkb_tile.signal @a[%end] }
  }
  pkb_tile.kernel @other_bounds ops [] blocks 2 {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 { pkb_tile.signal @a[%begin] }
  }
  pkb_tile.kernel @second ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 { pkb_tile.signal @b[%begin] }
  }

  pkb_tile.plan ranks [0, 1] {
  }
}
