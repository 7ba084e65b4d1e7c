// Each case edits the decisions for this graph into ones that could hang, crash or be wrong.

// RUN: pkb-opt %s --pkb-fuse -o %t.mlir
// RUN: pkb-opt %t.mlir --pkb-convert-graph-to-tile
// DEFINE: %{refuse} = %t.mlir | not pkb-opt --pkb-convert-graph-to-tile 2>&1 | FileCheck %s --check-prefix

// RUN: sed -E 's/stages = [0-9]+/stages = 1/' %{refuse} STAGES
// STAGES: error: 'pkb.phase' op expected at least 2 stages

// RUN: sed -E '/phase gemm/s/tile = [^>]*/tile = array<i64: 8, 64/' %{refuse} SIDES
// SIDES: error: 'pkb.phase' op expected a tile whose sides are multiples of 64

// RUN: sed -E '/phase gemm/s/tile = [^>]*/tile = array<i64: 192, 64/' %{refuse} WARPGROUPS
// WARPGROUPS: error: 'pkb.phase' op expected a tile of 64, 128 or 256 rows

// RUN: sed -E '/phase rows/s/step = [^>]*/step = array<i64: 3, 256/' %{refuse} STEPS
// STEPS: error: 'pkb.phase' op expected a step that is a multiple of

// RUN: sed -E '/phase rows/s/(step|tile) = [^>]*/\1 = array<i64: 4, 256/g' %{refuse} ROWS
// ROWS: error: 'pkb.phase' op expected a tile that holds whole rows of 512 elements

// RUN: sed -E 's/lanes = [^>]*/lanes = array<i64: 3, 5/' %{refuse} LANES
// LANES: error: 'pkb.phase' op expected powers of two

// RUN: sed -E '/phase gemm/s/tile = [^>]*/tile = array<i64: 128, 64/' %{refuse} WARPS
// WARPS: error: 'pkb.phase' op expected 4 warps, as in the phase before, found 8

// RUN: sed -E 's/array<i32: [^>]*/array<i32: 0/' %{refuse} STARTS
// RUN: sed -E 's/array<i32: [^>]*/array<i32: 0, -1/' %{refuse} STARTS
// STARTS: error: 'pkb.phase' op expected a tile to start at for each rank

// RUN: sed -E 's/phase map/phase relay/' %{refuse} RELAY
// RELAY: error: 'pkb.phase' op expected a relay to make one send via peer

!t = tensor<512x512xbf16>
module attributes {pkb.world_size = 2 : i32} {
  func.func @edited(%x: !t, %w: !t) -> tensor<256x512xbf16> {
    %norm = pkb.rms_norm %x epsilon 1.0e-5 : !t
    %h = pkb.gemm %norm, %w : !t, !t -> !t
    %y = pkb.reduce_scatter %h axis 0 : !t -> tensor<256x512xbf16>
    return %y : tensor<256x512xbf16>
  }
}
