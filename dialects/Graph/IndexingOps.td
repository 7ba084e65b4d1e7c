//===- IndexingOps.td - What sorting and scattering are made of -----------===//
//
// Each op but `pkb.overwrite` says where an element of its result comes from,
// and never where an element of an operand goes. So no write depends on data,
// and the protocol check covers them like any other op.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_GRAPH_INDEXINGOPS_TD
#define PKB_GRAPH_INDEXINGOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Keys : Graph_TensorOf<[I32, I64], "i32 or i64">;
def Graph_Positions : Graph_TensorOf<[I32], "i32">;

def Graph_ArgsortOp : Graph_Op<"argsort", [Pure, SameOperandsAndResultShape]> {
  let summary = "The order that sorts each row, for rows that fit in a tile";
  let description = [{
    Gives the columns of each row's keys from the least to the greatest, and
    those of equal keys from left to right. A row has at most 4096 keys.

    ```mlir
    // [7 2 7 1] gives [3 1 0 2]
    %order = pkb.argsort %keys : tensor<8x4xi32> -> tensor<8x4xi32>
    ```
  }];
  let arguments = (ins Graph_Keys:$keys);
  let results = (outs Graph_Positions:$result);
  let assemblyFormat = "$keys attr-dict `:` type($keys) `->` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMaxColumns = 4096;
  }];
}

def Graph_MergeRunsOp : Graph_Op<"merge_runs", [Pure]> {
  let summary = "The order that merges each pair of sorted runs in a row";
  let description = [{
    A row of `keys` consists of ascending runs of `run` keys, of which the last
    may be shorter. For each pair of runs in turn, the result has the columns of
    its `keep` least keys in ascending order, or of all if it has fewer. Among
    equal keys, those of the first run come first.

    ```mlir
    // [1 5 | 2 5 | 0] gives [0 2 1 | 4]
    %order = pkb.merge_runs %keys run 2 keep 3
        : tensor<8x5xi32> -> tensor<8x4xi32>
    ```
  }];
  let arguments = (ins Graph_Keys:$keys,
                       ConfinedAttr<I64Attr, [IntPositive]>:$run,
                       ConfinedAttr<I64Attr, [IntPositive]>:$keep);
  let results = (outs Graph_Positions:$result);
  let assemblyFormat = [{
    $keys `run` $run `keep` $keep attr-dict `:` type($keys) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// How many of `columns` are left if each piece of `size` keeps `keep`.
    static int64_t countKept(int64_t columns, int64_t size, int64_t keep) {
      return columns / size * keep + std::min(columns % size, keep);
    }
  }];
}

def Graph_PutSortedOp : Graph_Op<"put_sorted", [
    Pure, AllTypesMatch<["input", "result"]>,
    AllElementTypesMatch<["input", "updates"]>,
    AllShapesMatch<["updates", "indices"]>,
    AllTypesMatch<["indices", "order"]>]> {
  let summary = "A `pkb.put` whose indices have been sorted";
  let description = [{
    `indices` ascend along `axis`, and `order` gives the position along that axis
    of the update that each belongs to. An element of the result searches
    `indices` for its own index, and combines its input with those updates in
    turn. Without `by` it is the last of them. An index outside the input is an
    error from the call.

    ```mlir
    // [0 0 0], updates [5 6 7], indices [0 2 2] and order [1 0 2] give [6 0 12]
    %y = pkb.put_sorted %updates into %x[%indices] order %order axis 0 by sum
        : tensor<3xf32>, tensor<3xf32>, tensor<3xi32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$updates,
                       Graph_Positions:$indices, Graph_Positions:$order,
                       I64Attr:$axis, OptionalAttr<Graph_Reduction>:$kind);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $updates `into` $input `[` $indices `]` `order` $order `axis` $axis
    (`by` $kind^)? attr-dict
    `:` type($updates) `,` type($input) `,` type($indices)
  }];
  let hasVerifier = 1;
}

def Graph_OverwriteOp : Graph_Op<"overwrite", [
    Pure, AllTypesMatch<["target", "result"]>,
    AllElementTypesMatch<["target", "updates"]>,
    AllShapesMatch<["updates", "indices"]>]> {
  let summary = "An argument with a few new elements, which alone are written";
  let description = [{
    `target` is an argument, and the function returns the result. A call starts
    with the one in the memory of the other, which costs nothing if the caller
    passes the same memory for both. So only the updates have to move.

    An update's place among the target's elements is the sum of its indices times
    the `strides`, with its element of `indices` for the one along `axis`. That is
    below `size`, or else -1 for an update that is left out. No two get one place.

    A phase that holds the op goes over the updates. Only later kernels may read
    the result, through a send that is `in_place`.

    ```mlir
    // [[0 0 0] [0 0 0]], updates [[5] [6]] and indices [[2] [0]]
    // give [[0 0 5] [6 0 0]]
    %y = pkb.overwrite %updates into %cache[%indices] axis 1 size 3 strides [3, 1]
        : tensor<2x1xf32>, tensor<2x3xf32>, tensor<2x1xi32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$updates, Graph_Tensor:$target,
                       Graph_Positions:$indices, I64Attr:$axis,
                       ConfinedAttr<I64Attr, [IntPositive]>:$size,
                       DenseI64ArrayAttr:$strides);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $updates `into` $target `[` $indices `]` `axis` $axis `size` $size
    `strides` $strides attr-dict
    `:` type($updates) `,` type($target) `,` type($indices)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The shape in which the indices see the target.
    SmallVector<int64_t> getIndexedShape();
  }];
}

#endif // PKB_GRAPH_INDEXINGOPS_TD
