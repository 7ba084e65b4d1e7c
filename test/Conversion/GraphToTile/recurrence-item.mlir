// RUN: pkb-opt %s --pkb-to-tile | FileCheck %s

// The state and the first step's input are loaded before the loop, which then
// loads a step ahead. A row lies within a warp.

// CHECK: layout<warps = [4, 1], lanes = [4, 8]
// CHECK: pkb_tile.load @argument0
// CHECK: pkb_tile.load @argument1
// CHECK: scf.for
// CHECK:   pkb_tile.load @argument1
// CHECK:   arith.addf
// CHECK:   pkb_tile.reduce
// CHECK:   pkb_tile.store {{.*}}@result1
// CHECK:   scf.yield
// CHECK: pkb_tile.store {{.*}}@result0
!state = tensor<1x32x64xf32>
!x = tensor<100x32x64xf32>
!y = tensor<100x32x1xf32>
func.func @main(%h0: !state, %x: !x) -> (!state, !y) {
  %last, %y = pkb.recurrence [100, 32, 64] states(%h0 : !state) inputs(%x : !x) -> !state, !y {
  ^bb0(%h: f32, %xt: f32):
    %next = arith.addf %h, %xt : f32
    %sum = pkb.reduce_row sum %next : f32
    pkb.yield %next, %sum : f32, f32
  }
  return %last, %y : !state, !y
}
