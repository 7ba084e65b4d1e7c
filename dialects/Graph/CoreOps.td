//===- CoreOps.td - The few ops that passes reduce a graph to -------------===//

#ifndef PKB_GRAPH_COREOPS_TD
#define PKB_GRAPH_COREOPS_TD

include "Graph/GraphDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_ViewOp : Graph_Op<"view", [Pure, SameOperandsAndResultElementType]> {
  let summary = "A tensor read by other indices";
  let description = [{
    Transposes, slices, broadcasts and splits axes, all at once. The result's
    first element is the source's at `offsets`. One further along the result's
    axis `k` is `steps[k]` further along the source's axis `axes[k]`, or is the
    same element if that is -1. An axis of size 1 always has -1 and step 0.

    ```mlir
    // %y[i, j, k] is %x[8 * j + k, 2 + i]
    %y = pkb.view %x offsets [0, 2] axes [1, 0, 0] steps [1, 8, 1]
        : tensor<32x6xf32> -> tensor<4x4x8xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$source, DenseI64ArrayAttr:$offsets,
                       DenseI64ArrayAttr:$axes, DenseI64ArrayAttr:$steps);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $source `offsets` $offsets `axes` $axes `steps` $steps attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether it keeps every element, in its row-major order.
    bool isReshape();
    /// The greatest index that it reads along an `axis` of its source.
    int64_t getLastIndex(int64_t axis);
  }];
}

def Graph_ReshapeOp
    : Graph_Op<"reshape", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The same elements, in row-major order, in another shape";
  let description = [{
    It costs nothing on a tensor in memory, and on pointwise ops of such. A
    reshape that only splits axes is a `pkb.view`, which costs nothing anywhere.

    ```mlir
    %rows = pkb.reshape %x : tensor<2x8x64xf32> -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$source);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Graph_ShardOp : Graph_Op<"shard", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The running rank's part of a tensor";
  let description = [{
    Cuts `axis` into equal parts, of which rank `r` takes number `parts[r]`.

    ```mlir
    %own = pkb.shard %x axis 0 parts [0, 1, 0, 1]
        : tensor<64x32xf32> -> tensor<32x32xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$source, I64Attr:$axis,
                       DenseI32ArrayAttr:$parts);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $source `axis` $axis `parts` $parts attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Graph_ReduceAxisOp
    : Graph_Op<"reduce_axis", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Combines the elements along one of the last two axes";
  let description = [{
    The axis stays, with size 1. With a `chunk`, each run of that many elements
    is combined on its own, and the last run may be shorter. The elements are
    f32, f64, i32 or i64, and there is no `mean`.

    ```mlir
    %parts = pkb.reduce_axis sum %x axis 0 chunk 64
        : tensor<200x32xf32> -> tensor<4x32xf32>
    ```
  }];
  let arguments = (ins Graph_Reduction:$kind, Graph_Tensor:$source,
                       I64Attr:$axis,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$chunk);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $kind $source `axis` $axis (`chunk` $chunk^)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether it combines the elements of a row, and not those of a column.
    bool isAlongRows() { return getAxisAttr().getInt() + 1 == getType().getRank(); }
  }];
}

def Graph_LimitOp : Graph_Op<"limit", [
    Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "A tensor of which only the first rows will be read";
  let description = [{
    `counts` has an element for each matrix of the source, or one for a vector,
    which says how many of its rows, or elements, are the source's. The others
    are arbitrary. A phase whose roots all have the same limit neither computes
    nor stores nor sends what lies past it.

    ```mlir
    %used = pkb.limit %x to %counts : tensor<4x512x64xbf16>, tensor<4xi32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$source,
                       Graph_TensorOf<[I32], "i32">:$counts);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $source `to` $counts attr-dict `:` type($source) `,` type($counts)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getAxis() { return getCounts().getType().getRank(); }
  }];
}

def Graph_ByRankOp : Graph_Op<"by_rank", [Pure]> {
  let summary = "The running rank's entry of a table";
  let description = [{
    ```mlir
    %rows = pkb.by_rank [8, 0, 24] : i32
    ```
  }];
  let arguments = (ins DenseI32ArrayAttr:$table);
  let results = (outs I32:$result);
  let assemblyFormat = "$table attr-dict `:` type($result)";
  let hasVerifier = 1;
}

#endif // PKB_GRAPH_COREOPS_TD
