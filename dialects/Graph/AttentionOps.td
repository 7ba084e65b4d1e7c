//===- AttentionOps.td - Attention and its gradients ----------------------===//

#ifndef PKB_GRAPH_ATTENTIONOPS_TD
#define PKB_GRAPH_ATTENTIONOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Heads : Graph_TensorOf<[BF16, F16], "bf16 or f16">;
def Graph_Statistics : Graph_TensorOf<[F32], "f32">;
def Graph_Lengths : Graph_TensorOf<[I32], "i32">;
def Graph_Mask : Graph_TensorOf<[I1, BF16, F16, F32], "i1, bf16, f16 or f32">;

class Graph_AttentionBase<string mnemonic, list<Trait> traits>
    : Graph_Op<mnemonic, traits # [AttrSizedOperandSegments, Pure]> {
  dag heads = (ins Graph_Heads:$query, Graph_Heads:$key, Graph_Heads:$value);
  dag settings = (ins Optional<Graph_Mask>:$mask,
                      Optional<Graph_Lengths>:$lengths, F32Attr:$scale,
                      OptionalAttr<I64Attr>:$diagonal);
  string settingsFormat = [{
    `scale` $scale (`causal` $diagonal^)? (`mask` `(` $mask^ `:` type($mask) `)`)?
    (`lengths` `(` $lengths^ `:` type($lengths) `)`)? attr-dict `:`
  }];
  let hasVerifier = 1;
}

def Graph_HasStatisticsOfQuery : TypesMatchWith<
    "has a log-sum-exp for each query", "query", "log_sum_exp",
    "::mlir::pkb::getStatisticsType($_self)">;

def Graph_AttentionOp : Graph_AttentionBase<"attention", [
    AllTypesMatch<["query", "output"]>, AllTypesMatch<["key", "value"]>,
    Graph_HasStatisticsOfQuery]> {
  let summary = "Averages values, by how well their keys match each query";
  let description = [{
    The axes are batches, heads, tokens and a head's size, which is a multiple of
    8 up to 256. Each head of `key` and `value` may serve several neighbouring
    heads of `query`. For each head:

    ```
    scores      = query * transpose(key) * scale
    log_sum_exp = log(sum(exp(scores)))              along each row, in f32
    output      = exp(scores - log_sum_exp) * value
    ```

    `causal d` hides key `j` from query `i` if `j > i + d`. `lengths` has a number
    for each batch, and hides key `j` unless `j` is below it. Both spare the work on
    what they hide. A `mask` has the scores' four axes, any of which may have size
    1. One of i1 hides a key where it is false, and one of floats is added to the
    scores.

    A query that sees no key gives zeros, and a `log_sum_exp` of minus infinity. A
    hidden key or value that is not finite may spoil the results.

    The scores stay in f32 and never reach memory, and nor does a mask that a few
    ops compute from `pkb.iota` and smaller tensors. The weights are rounded to the
    type of `value`.

    ```mlir
    %output, %lse = pkb.attention %q, %k, %v scale 0.125 causal 0
        : tensor<2x8x512x64xbf16>, tensor<2x2x512x64xbf16>
    ```
  }];
  let arguments = !con(heads, settings);
  let results = (outs Graph_Heads:$output, Graph_Statistics:$log_sum_exp);
  let assemblyFormat = "$query `,` $key `,` $value" # settingsFormat #
                       "type($query) `,` type($key)";
  let extraClassDeclaration = [{
    static constexpr int64_t kSizeUnit = 8, kMaxSize = 256;

    static bool isHeadSize(int64_t size) {
      return size % kSizeUnit == 0 && size <= kMaxSize;
    }
  }];
}

def Graph_AttentionBackwardOp : Graph_AttentionBase<"attention_backward", [
    AllTypesMatch<["query", "output", "output_grad", "query_grad"]>,
    AllTypesMatch<["key", "value", "key_grad", "value_grad"]>,
    Graph_HasStatisticsOfQuery]> {
  let summary = "The gradients of pkb.attention";
  let description = [{
    With the `scores` of `pkb.attention`, and sums along each row:

    ```
    p  = exp(scores - log_sum_exp)
    ds = p * (dy * transpose(value) - sum(dy * output))
    dq = ds * key * scale
    dk = transpose(ds) * query * scale
    dv = transpose(p) * dy
    ```

    `output` and `log_sum_exp` may cover more keys than these, as in ring
    attention. The heads that share a key and a value add up their gradients.

    ```mlir
    %dq, %dk, %dv = pkb.attention_backward %dy, %q, %k, %v gave %output, %lse
        scale 0.125 causal 0 : tensor<2x8x512x64xbf16>, tensor<2x2x512x64xbf16>
    ```
  }];
  let arguments = !con((ins Graph_Heads:$output_grad), heads,
      (ins Graph_Heads:$output, Graph_Statistics:$log_sum_exp), settings);
  let results = (outs Graph_Heads:$query_grad, Graph_Heads:$key_grad,
                      Graph_Heads:$value_grad);
  let assemblyFormat = [{
    $output_grad `,` $query `,` $key `,` $value `gave` $output `,` $log_sum_exp
  }] # settingsFormat # "type($query) `,` type($key)";
}

def Graph_Attended : I32EnumAttr<"Attended", "what a walk over scores gives", [
  I32EnumAttrCase<"Output", 0, "output">,
  I32EnumAttrCase<"QueryGrad", 1, "query_grad">,
  I32EnumAttrCase<"KeyGrads", 2, "key_grads">]> {
  let cppNamespace = "::mlir::pkb";
}

def Graph_AttendOp : Graph_AttentionBase<"attend", [
    AllTypesMatch<["key", "value"]>]> {
  let summary = "One walk over attention's scores";
  let description = [{
    Passes write attention and its gradients with this op. A tile of its result
    *holds* its own rows of one or two operands, while two others *stream* by.
    Each held operand meets the streamed one in the same place, which gives a tile
    of the scores and one of their weights' gradient.

    | Kind | Holds | Streams | Results |
    | --- | --- | --- | --- |
    | `output` | query | key, value | The output and the log-sum-exp |
    | `query_grad` | query, dy | key, value | The query's gradient |
    | `key_grads` | key, value | query, dy | Those of the key and the value |

    The gradients are `given` dy, the log-sum-exp, and `sum(dy * output)`, which is
    the weighted mean of each row of the weights' gradient. Here both statistics
    keep a last axis of size 1. `starts` has, for each rank, the streamed token at
    which it begins before it wraps round.

    ```mlir
    %dq = pkb.attend query_grad %q, %k, %v given(%dy, %lse, %sums : ...)
        scale 0.125 : tensor<2x8x512x64xbf16>, tensor<2x2x512x64xbf16>
        -> tensor<2x8x512x64xbf16>
    ```
  }];
  let arguments = !con((ins Graph_Attended:$kind), heads,
      (ins Variadic<Graph_FloatTensor>:$given), settings,
      (ins OptionalAttr<DenseI32ArrayAttr>:$starts));
  let results = (outs Variadic<Graph_FloatTensor>:$results);
  let builders = [OpBuilder<(ins "Attended":$kind, "ValueRange":$heads,
      "ValueRange":$given, "Value":$mask, "Value":$lengths, "FloatAttr":$scale,
      "IntegerAttr":$diagonal)>];
  let assemblyFormat = [{
    $kind $query `,` $key `,` $value (`given` `(` $given^ `:` type($given) `)`)?
  }] # settingsFormat # "type($query) `,` type($key) `->` type($results)";
  let extraClassDeclaration = [{
    /// The axes of all its tensors.
    static constexpr int64_t kHeadAxis = 1, kTokenAxis = 2, kSizeAxis = 3;

    bool isBackward() { return getKind() != Attended::Output; }
    bool holdsKeys() { return getKind() == Attended::KeyGrads; }
    SmallVector<Value, 2> getHeld();
    SmallVector<Value, 2> getStreamed();
    /// Whether `use` is held or streamed.
    bool multiplies(OpOperand &use) {
      return use.getOperandNumber() < (isBackward() ? 4U : 3U);
    }

    bool isMask(OpOperand &use) {
      return getMask() && &use == &getMaskMutable()[0];
    }
    /// The statistics that the gradients are given.
    Value getLogSumExp() { return getGiven()[1]; }
    Value getMeans() { return getGiven()[2]; }

    int64_t getHeadSize() { return getKey().getType().getDimSize(kSizeAxis); }
    /// How many heads of the query share one of the key.
    int64_t getSharingHeads() {
      return getQuery().getType().getDimSize(kHeadAxis) /
             getKey().getType().getDimSize(kHeadAxis);
    }
    int64_t getStreamedTokens() {
      return (holdsKeys() ? getQuery() : getKey()).getType().getDimSize(kTokenAxis);
    }
  }];
}

#endif // PKB_GRAPH_ATTENTIONOPS_TD
