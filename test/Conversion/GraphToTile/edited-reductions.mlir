// Each case edits the decisions for this graph into ones that would give wrong results.

// RUN: pkb-opt %s --pkb-fuse -o %t.mlir
// RUN: pkb-opt %t.mlir --pkb-convert-graph-to-tile
// DEFINE: %{refuse} = %t.mlir | not pkb-opt --pkb-convert-graph-to-tile 2>&1 | FileCheck %s --check-prefix

// RUN: sed -E '/phase rows.*f16/s/tile = [^>]*/tile = array<i64: 64, 2048/' %{refuse} CHUNK
// CHUNK: error: 'pkb.phase' op expected a tile whose columns are one chunk of {{[0-9]+}} elements, but they have 64

// RUN: sed -E '/phase rows.*f16/s/step = (array<i64: [0-9]+), 2048/step = \1, 1024/' %{refuse} BOTH
// BOTH: error: 'pkb.phase' op expected a step as wide as its tile, since it reduces both rows and columns

// RUN: sed -E '/phase columns/s/tile = array<i64: [0-9]+/tile = array<i64: 2/' %{refuse} COLUMNS
// COLUMNS: error: 'pkb.phase' op expected a tile that holds whole columns of {{[0-9]+}} elements

// RUN: sed -E 's/stages = 2/stages = 3/' %{refuse} STAGES
// STAGES: error: 'pkb.phase' op expected at most 2 stages without a GEMM

// RUN: sed -E '/phase rows.*100xi32/s/step = (array<i64: [0-9]+), 128/step = \1, 384/' %{refuse} SORT
// SORT: error: 'pkb.phase' op expected to sort a power of two of columns, up to 4096, but its step has 384

!t = tensor<1000x2048xf16>
func.func @gradients(%dy: !t, %x: !t, %keys: tensor<4x100xi32>)
    -> (!t, tensor<2048xf16>, tensor<4x100xi32>) {
  %dx, %dw = pkb.rms_norm_backward %dy, %x epsilon 1.0e-5 : !t
  %sorted, %order = pkb.sort %keys axis 1 : tensor<4x100xi32>, tensor<4x100xi32>
  return %dx, %dw, %order : !t, tensor<2048xf16>, tensor<4x100xi32>
}
