//===- RecurrenceOps.td - Loops that carry a state through time -----------===//

#ifndef PKB_GRAPH_RECURRENCEOPS_TD
#define PKB_GRAPH_RECURRENCEOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_RecurrenceOp : Graph_Op<"recurrence", [
    AttrSizedOperandSegments, IsolatedFromAbove, Pure, SingleBlock]> {
  let summary = "Updates states step by step, each row on its own";
  let description = [{
    The op runs over a `domain` of at least three axes. The first is time, and the
    last runs along a row of up to 1024 elements. The body is one step for one
    element. It takes that element of each state and of each input, and yields
    that of each new state and of each output. It holds pointwise ops on scalars,
    and `pkb.reduce_row`, the only way in which elements meet.

    All tensors have the domain's axes, but with size 1 on some:

    | Tensor | Time | Row | The others |
    | --- | --- | --- | --- |
    | An input | Whole or 1 | Whole or 1 | Whole or 1 |
    | A state, and the result that gives its last value | 1 | Whole or 1 | Whole |
    | An output, which is a further result | Whole | Whole or 1 | Whole |

    A state or output with one element for each row must get a value that cannot
    vary along it. With `reverse`, time runs from its last index to its first.

    ```mlir
    // For each t: h = a[t] * h + x[t], and y[t] is the sum of each row of h.
    %last, %y = pkb.recurrence [100, 32, 16] states(%h0 : tensor<1x32x16xf32>)
        inputs(%a, %x : tensor<100x1x1xf32>, tensor<100x32x16xf32>)
        -> tensor<1x32x16xf32>, tensor<100x32x1xf32> {
    ^bb0(%h: f32, %at: f32, %xt: f32):
      %next = math.fma %at, %h, %xt : f32
      %yt = pkb.reduce_row sum %next : f32
      pkb.yield %next, %yt : f32, f32
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$domain,
      Variadic<Graph_FloatTensor>:$states, Variadic<Graph_Tensor>:$inputs,
      UnitAttr:$reverse);
  let results = (outs Variadic<Graph_FloatTensor>:$results);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    $domain (`reverse` $reverse^)? `states` `(` $states `:` type($states) `)`
    (`inputs` `(` $inputs^ `:` type($inputs) `)`)? `->` type($results)
    attr-dict-with-keyword $bodyRegion
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// One warp holds a row in its registers.
    static constexpr int64_t kMaxColumns = 1024;

    int64_t getSteps() { return getDomain().front(); }
    ResultRange getLastStates() {
      return getResults().take_front(getStates().size());
    }
    ResultRange getOutputs() {
      return getResults().drop_front(getStates().size());
    }
  }];
}

def Graph_ReduceRowOp : Graph_Op<"reduce_row", [
    HasParent<"RecurrenceOp">, Pure, SameOperandsAndResultType]> {
  let summary = "Combines a value over the elements of a recurrence's row";
  let description = [{
    Every element of the row gets the result. There is no `mean`.

    ```mlir
    %total = pkb.reduce_row sum %term : f32
    ```
  }];
  let arguments = (ins Graph_Reduction:$kind, AnyTypeOf<[F32, F64]>:$source);
  let results = (outs AnyTypeOf<[F32, F64]>:$result);
  let assemblyFormat = "$kind $source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

#endif // PKB_GRAPH_RECURRENCEOPS_TD
