//===- NormOps.td - LayerNorm and RMSNorm, forward and backward -----------===//

#ifndef PKB_GRAPH_NORMOPS_TD
#define PKB_GRAPH_NORMOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Graph_NormOp<string mnemonic, dag operands, list<Trait> traits>
    : Graph_Op<mnemonic, traits # [Pure]> {
  let arguments = !con(operands, (ins F32Attr:$epsilon,
                                      DefaultValuedAttr<I64Attr, "1">:$axes));
  let hasVerifier = 1;

  // The types of rows follow from the input's, so they are not written.
  string commonFormat = [{
    `epsilon` $epsilon (`axes` $axes^)? attr-dict `:` type($input)
    `` custom<RowType>(ref(type($input)), ref($axes), ref($weight), type($weight))
  }];
}

def Graph_RmsNormOp : Graph_NormOp<"rms_norm",
    (ins Graph_FloatTensor:$input, Optional<Graph_FloatTensor>:$weight),
    [AllTypesMatch<["input", "result"]>]> {
  let summary = "Scales each row to a root mean square of one";
  let description = [{
    Computes `x / sqrt(mean(x * x) + epsilon) * weight` in f32, or in f64 for
    f64, and rounds once. A row is the last `axes` axes, or the last axis if
    that is absent. The optional `weight` has the type of one row.

    ```mlir
    %n = pkb.rms_norm %x weight %w epsilon 1.0e-5 : tensor<128x64xbf16>
    ```
  }];
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = "$input (`weight` $weight^)?" # commonFormat;
  let useCustomPropertiesEncoding = 1;
}

def Graph_LayerNormOp : Graph_NormOp<"layer_norm",
    (ins Graph_FloatTensor:$input, Optional<Graph_FloatTensor>:$weight,
         Optional<Graph_FloatTensor>:$bias),
    [AllTypesMatch<["input", "result"]>, AttrSizedOperandSegments]> {
  let summary = "Shifts and scales each row to mean zero and variance one";
  let description = [{
    Computes `d / sqrt(mean(d * d) + epsilon) * weight + bias` with
    `d = x - mean(x)` in f32, or in f64 for f64, and rounds once. A row is the
    last `axes` axes, or the last axis if that is absent. The optional `weight`
    and `bias` have the type of one row.

    ```mlir
    // %w and %b are tensor<8x64xbf16>
    %n = pkb.layer_norm %x weight %w bias %b epsilon 1.0e-5 axes 2
        : tensor<128x8x64xbf16>
    ```
  }];
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat =
      "$input (`weight` $weight^)? (`bias` $bias^)?" # commonFormat # [{
    `` custom<RowType>(ref(type($input)), ref($axes), ref($bias), type($bias))
  }];
  let useCustomPropertiesEncoding = 1;
}

class Graph_NormBackwardOp<string mnemonic> : Graph_NormOp<mnemonic,
    (ins Graph_FloatTensor:$output_grad, Graph_FloatTensor:$input,
         Optional<Graph_FloatTensor>:$weight),
    [AllTypesMatch<["input", "output_grad", "input_grad"]>]> {
  let assemblyFormat =
      "$output_grad `,` $input (`weight` $weight^)?" # commonFormat # [{
    `` custom<RowType>(ref(type($input)), ref($axes), type($weight_grad))
  }];
}

def Graph_RmsNormBackwardOp : Graph_NormBackwardOp<"rms_norm_backward"> {
  let summary = "The gradients of pkb.rms_norm";
  let description = [{
    With `r = 1 / sqrt(mean(x * x) + epsilon)`, `n = x * r` and
    `g = dy * weight`, where a mean is over a row and a sum over all rows:

    ```
    dx = (g - n * mean(g * n)) * r
    dw = sum(dy * n)
    ```

    It computes in f32, or in f64 for f64, and rounds each result once. `dw` has
    the type of one row. An absent `weight` is 1. An unused result costs nothing.

    ```mlir
    %dx, %dw = pkb.rms_norm_backward %dy, %x weight %w epsilon 1.0e-5
        : tensor<128x64xbf16>
    ```
  }];
  let results = (outs Graph_FloatTensor:$input_grad,
                      Graph_FloatTensor:$weight_grad);
}

def Graph_LayerNormBackwardOp : Graph_NormBackwardOp<"layer_norm_backward"> {
  let summary = "The gradients of pkb.layer_norm";
  let description = [{
    With `d = x - mean(x)`, `r = 1 / sqrt(mean(d * d) + epsilon)`, `n = d * r`
    and `g = dy * weight`, where a mean is over a row and a sum over all rows:

    ```
    dx = (g - mean(g) - n * mean(g * n)) * r
    dw = sum(dy * n)
    db = sum(dy)
    ```

    It computes in f32, or in f64 for f64, and rounds each result once. `dw` and
    `db` have the type of one row. An absent `weight` is 1. An unused result
    costs nothing.

    ```mlir
    %dx, %dw, %db = pkb.layer_norm_backward %dy, %x weight %w epsilon 1.0e-5
        : tensor<128x64xbf16>
    ```
  }];
  let results = (outs Graph_FloatTensor:$input_grad,
                      Graph_FloatTensor:$weight_grad,
                      Graph_FloatTensor:$bias_grad);
  let assemblyFormat =
      "$output_grad `,` $input (`weight` $weight^)?" # commonFormat # [{
    `` custom<RowType>(ref(type($input)), ref($axes), type($weight_grad))
    `` custom<RowType>(ref(type($input)), ref($axes), type($bias_grad))
  }];
}

#endif // PKB_GRAPH_NORMOPS_TD
