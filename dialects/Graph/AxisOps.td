//===- AxisOps.td - Counting, indexing and ordering along an axis ---------===//

#ifndef PKB_GRAPH_AXISOPS_TD
#define PKB_GRAPH_AXISOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Graph_AxisOp<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, traits # [Pure]> {
  let hasVerifier = 1;
}

def Graph_IotaOp : Graph_AxisOp<"iota"> {
  let summary = "Each element's index along an axis";
  let description = [{
    ```mlir
    %i = pkb.iota axis 1 : tensor<2x3xi32> // [[0 1 2] [0 1 2]]
    ```
  }];
  let arguments = (ins I64Attr:$axis);
  let results = (outs Graph_IndexTensor:$result);
  let assemblyFormat = "`axis` $axis attr-dict `:` type($result)";
}

def Graph_TakeOp : Graph_AxisOp<"take", [
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Reads elements by their index along an axis";
  let description = [{
    As `torch.gather`: along axis 0, `y[a, b] = x[i[a, b], b]`. The indices have
    the result's shape, which is the input's on the other axes. To select whole
    rows, broadcast the indices. An index below 0 or past the axis makes the
    call fail.

    ```mlir
    %y = pkb.take %x[%i] axis 0
        : tensor<100x8xf32>, tensor<4x8xi32> -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_IndexTensor:$indices,
                       I64Attr:$axis);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `axis` $axis attr-dict
    `:` type($input) `,` type($indices) `->` type($result)
  }];
}

def Graph_PutOp : Graph_AxisOp<"put", [
    AllTypesMatch<["input", "result"]>,
    AllElementTypesMatch<["updates", "input"]>,
    AllShapesMatch<["updates", "indices"]>]> {
  let summary = "Writes or combines elements by their index along an axis";
  let description = [{
    As `torch.scatter` and `torch.scatter_reduce`: along axis 0, the result is
    the input with `u[a, b]` put at `[i[a, b], b]`, in the order of `a`. Without
    `by` the last update wins. With it, the element and its updates are combined
    as in a collective and rounded once; there is no `mean`. The updates and the
    indices have one shape, which is the input's on the other axes. An index
    below 0 or past the axis makes the call fail.

    ```mlir
    // %u = [1 2 3], %x = [10 20 30 40] and %i = [2 0 2] give [12 20 34 40]
    %y = pkb.put %u into %x[%i] axis 0 by sum
        : tensor<3xf32>, tensor<4xf32>, tensor<3xi32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$updates, Graph_Tensor:$input,
                       Graph_IndexTensor:$indices, I64Attr:$axis,
                       OptionalAttr<Graph_Reduction>:$reduction);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $updates `into` $input `[` $indices `]` `axis` $axis (`by` $reduction^)?
    attr-dict `:` type($updates) `,` type($input) `,` type($indices)
  }];
}

def Graph_CumsumOp : Graph_AxisOp<"cumsum", [
    AllTypesMatch<["input", "result"]>]> {
  let summary = "The sum of each element and those before it on an axis";
  let description = [{
    Floats are added in f32, or in f64 for f64, and each sum is rounded once.
    Integers wrap.

    ```mlir
    %y = pkb.cumsum %x axis 0 : tensor<4xf32> // [1 2 3 4] gives [1 3 6 10]
    ```
  }];
  let arguments = (ins Graph_NumberTensor:$input, I64Attr:$axis);
  let results = (outs Graph_NumberTensor:$result);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input)";
}

def Graph_SortOp : Graph_AxisOp<"sort", [
    AllTypesMatch<["input", "values"]>, AllShapesMatch<["values", "indices"]>]> {
  let summary = "Orders the elements along an axis";
  let description = [{
    Gives the elements in ascending or `descending` order, and the index that
    each came from. Equal elements keep their order. NaN is the largest, and -0
    equals 0.

    ```mlir
    // [3 7 3 5] gives [7 5 3 3] and [1 3 0 2]
    %v, %i = pkb.sort %x axis 0 descending : tensor<4xf32>, tensor<4xi32>
    ```
  }];
  let arguments = (ins Graph_NumberTensor:$input, I64Attr:$axis,
                       UnitAttr:$descending);
  let results = (outs Graph_NumberTensor:$values, Graph_IndexTensor:$indices);
  let assemblyFormat = [{
    $input `axis` $axis (`descending` $descending^)? attr-dict
    `:` type($input) `,` type($indices)
  }];
}

def Graph_TopKOp : Graph_AxisOp<"top_k", [
    AllElementTypesMatch<["input", "values"]>,
    AllShapesMatch<["values", "indices"]>]> {
  let summary = "The largest elements along an axis";
  let description = [{
    Gives the first k values and indices of a descending `pkb.sort`, where k is
    the size of the results along `axis`.

    ```mlir
    // [3 7 3 5] gives [7 5] and [1 3]
    %v, %i = pkb.top_k %x axis 0 : tensor<4xf32> -> tensor<2xf32>, tensor<2xi64>
    ```
  }];
  let arguments = (ins Graph_NumberTensor:$input, I64Attr:$axis);
  let results = (outs Graph_NumberTensor:$values, Graph_IndexTensor:$indices);
  let assemblyFormat = [{
    $input `axis` $axis attr-dict
    `:` type($input) `->` type($values) `,` type($indices)
  }];
  let extraClassDeclaration = [{
    int64_t getK() { return getValues().getType().getDimSize(getAxis()); }
  }];
}

#endif // PKB_GRAPH_AXISOPS_TD
