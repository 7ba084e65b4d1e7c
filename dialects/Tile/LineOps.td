//===- LineOps.td - Work along the rows or columns of a tile -*- tablegen -*-===//

#ifndef PKB_TILE_LINE_OPS
#define PKB_TILE_LINE_OPS

include "Tile/DataOps.td"

def Tile_IotaOp : Tile_ActionOp<"iota", [Pure]> {
  let summary = "The numbers of a tile's rows or columns";
  let description = [{
    `rows` gives an Rx1 tile and `columns` a 1xC tile, both counting from 0.

    ```mlir
    %columns = pkb_tile.iota columns : tensor<1x256xi32, #layout>
    ```
  }];
  let arguments = (ins Tile_Lines:$lines);
  let results = (outs Tile_RegistersOf<[I32], "i32">:$tile);
  let assemblyFormat = "$lines attr-dict `:` type($tile)";
  let builders = [OpBuilder<(ins "Lines":$lines, "int64_t":$count,
                                 "LayoutAttr":$layout)>];
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_ActionOp<"reduce", [Pure]> {
  let summary = "Combines the elements of each row, or of each column";
  let description = [{
    `along rows` gives a value for each row, as an Rx1 tile, and `along columns`
    a 1xC tile. The source may be compact on its other side. If it has one
    element a line, the result is the source. Integers are signed and wrap.
    Floats' `min` and `max` are `arith.minimumf` and `arith.maximumf`.

    The layout alone fixes the order. The *tree* of a list combines its first
    item with its second, its third with its fourth and so on, keeps an odd last
    item as it is, and repeats that until one item is left. No identity takes
    part. For each line:

    1. Each thread takes the tree of its own elements, in the line's order.
    2. Each warp takes the tree of its lanes' results, in the lanes' order.
    3. The result is the tree of the warps' results, in the warps' order.

    Step 3 costs a barrier among the warps that share the line. Reductions share
    that barrier if none's result is used before the last of them.

    ```mlir
    %sums = pkb_tile.reduce sum along rows %tile
        : tensor<16x256xf32, #layout> -> tensor<16x1xf32, #layout>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Lines:$lines,
                       Tile_WideNumbers:$source);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = [{
    $combiner `along` $lines $source attr-dict `:` type($source) `->` type($tile)
  }];
  let builders = [OpBuilder<(ins "Combiner":$combiner, "Lines":$lines,
                                 "Value":$source)>];
  let hasVerifier = 1;
}

def Tile_ScanOp : Tile_ActionOp<"scan", [
    Pure, AllTypesMatch<["source", "tile"]>]> {
  let summary = "Inclusive sums along each row";
  let description = [{
    The layout alone fixes the order. A *run* is the `vector` neighbouring
    columns of one lane, and a *segment* the neighbouring runs of one warp, a run
    for each of its lanes in the row. A tile of one column is its own result.

    1. `p[v]` is the sum of a run's elements up to `v`, from left to right.
    2. `t[l]` starts as the last `p` of a segment's run `l`. Then for `d` = 1, 2,
       4 and so on, all `t[l]` with `l >= d` become `t[l - d] + t[l]` at once.
    3. `c[s]` is the sum, from left to right, of the last `t` of each segment to
       the left of segment `s`.
    4. The result is `(c[s] + t[l - 1]) + p[v]`, without `c` in the first segment
       and without `t` in a segment's first run.

    ```mlir
    %sums = pkb_tile.scan %tile : tensor<16x256xf32, #layout>
    ```
  }];
  let arguments = (ins Tile_WideNumbers:$source);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$source attr-dict `:` type($tile)";
}

def Tile_ArgsortOp : Tile_ActionOp<"argsort", [Pure]> {
  let summary = "The columns of each row's keys, in rising order of the keys";
  let description = [{
    Element `(r, c)` is the column of the key that comes `c`-th in row `r`. Keys
    are signed, and equal keys keep their order. The columns are a power of two,
    up to 4096.

    ```mlir
    %order = pkb_tile.argsort %keys
        : tensor<4x256xi64, #layout> -> tensor<4x256xi32, #layout>
    ```
  }];
  let arguments = (ins Tile_Indices:$keys);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$keys attr-dict `:` type($keys) `->` type($tile)";
  let builders = [OpBuilder<(ins "Value":$keys)>];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMaxColumns = 4096;
  }];
}

#endif // PKB_TILE_LINE_OPS
