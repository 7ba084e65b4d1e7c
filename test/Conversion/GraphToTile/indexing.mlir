// RUN: pkb-opt %s --split-input-file --pkb-to-tile | FileCheck %s

// A row has one index, which is checked, and then moves in vectors.
// CHECK-LABEL: pkb_tile.program @index_select
// CHECK: pkb_tile.load @argument1{{.*}} : tensor<{{[0-9]+}}x1xi64
// CHECK: pkb_tile.check %{{.*}} "index out of range in take at
// CHECK: pkb_tile.gather @argument0{{.*}} vector 8
func.func @index_select(%x: tensor<9x512xbf16>, %rows: tensor<30xi64>) -> tensor<30x512xbf16> {
  %empty = tensor.empty() : tensor<30x512xi64>
  %i = linalg.broadcast ins(%rows : tensor<30xi64>) outs(%empty : tensor<30x512xi64>) dimensions = [1]
  %y = pkb.take %x[%i] axis 0 : tensor<9x512xbf16>, tensor<30x512xi64> -> tensor<30x512xbf16>
  return %y : tensor<30x512xbf16>
}

// -----

// CHECK-LABEL: pkb_tile.program @large_table
// CHECK: pkb_tile.gather @argument0{{.*}} vector 1 {{.*}}xi64, {{.*}} ->
func.func @large_table(%x: tensor<1048577x4096xbf16>, %i: tensor<2x4096xi32>) -> tensor<2x4096xbf16> {
  %y = pkb.take %x[%i] axis 0 : tensor<1048577x4096xbf16>, tensor<2x4096xi32> -> tensor<2x4096xbf16>
  return %y : tensor<2x4096xbf16>
}

// -----

// A row searches once.
// CHECK-LABEL: pkb_tile.program @index_add
// CHECK: pkb_tile.argsort
// CHECK: scf.for {{.*}} -> (tensor<{{[0-9]+}}x1xi32
// CHECK: scf.for {{.*}} -> (tensor<{{[0-9]+}}x1xi32
// CHECK: %[[TURNS:.*]] = pkb_tile.extract
// CHECK: scf.for %{{.*}} to %[[TURNS]]
// CHECK:   pkb_tile.gather @argument1{{.*}} vector {{[48]}}
// CHECK:   arith.addf {{.*}}xf32
// CHECK: arith.truncf
func.func @index_add(%x: tensor<9x512xbf16>, %u: tensor<30x512xbf16>, %rows: tensor<30xi32>) -> tensor<9x512xbf16> {
  %empty = tensor.empty() : tensor<30x512xi32>
  %i = linalg.broadcast ins(%rows : tensor<30xi32>) outs(%empty : tensor<30x512xi32>) dimensions = [1]
  %y = pkb.put %u into %x[%i] axis 0 by sum : tensor<30x512xbf16>, tensor<9x512xbf16>, tensor<30x512xi32>
  return %y : tensor<9x512xbf16>
}
