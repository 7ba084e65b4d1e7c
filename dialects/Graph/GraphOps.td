//===- GraphOps.td - The ops that users write graphs in -------------------===//

#ifndef PKB_GRAPH_GRAPHOPS_TD
#define PKB_GRAPH_GRAPHOPS_TD

include "Graph/CoreOps.td"
include "Graph/FusedOps.td"
include "Graph/GraphDialect.td"
include "Graph/IndexingOps.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

class Graph_ShardingOp<string mnemonic>
    : Graph_Op<mnemonic, [Pure, SameOperandsAndResultElementType]> {
  let arguments = (ins Graph_FloatTensor:$input, I64Attr:$axis,
                       OptionalAttr<Graph_GroupsAttr>:$groups);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis (`groups` $groups^)? attr-dict
    `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Graph_AllGatherOp : Graph_ShardingOp<"all_gather"> {
  let summary = "Concatenates the tensors of a group on each of its ranks";
  let description = [{
    Each rank receives the inputs of its group, joined along `axis` in the
    group's order. That axis grows by the size of the group.

    ```mlir
    %g = pkb.all_gather %x axis 0 groups [[0, 1], [3, 2]]
        : tensor<2xf32> -> tensor<4xf32>
    ```

    ```
    rank   %x       %g
    0      [1 2]    [1 2 3 4]
    1      [3 4]    [1 2 3 4]
    2      [5 6]    [7 8 5 6]
    3      [7 8]    [7 8 5 6]
    ```
  }];
}

def Graph_ReduceScatterOp : Graph_ShardingOp<"reduce_scatter"> {
  let summary = "Sums the tensors of a group and gives each rank one shard";
  let description = [{
    The inputs of a group are added in f32, in the group's order, and rounded
    once. The sum is cut along `axis` into equal shards, and the i-th rank of
    the group receives the i-th. The size of the group must divide that axis.

    ```mlir
    %s = pkb.reduce_scatter %x axis 0 : tensor<4xf32> -> tensor<2xf32>
    ```

    ```
    rank   %x               %s
    0      [ 1  2  3  4]    [11 22]
    1      [10 20 30 40]    [33 44]
    ```
  }];
}

def Graph_AllReduceOp
    : Graph_Op<"all_reduce", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Sums the tensors of a group on each of its ranks";
  let description = [{
    The inputs of a group are added in f32, in the group's order, and rounded
    once. All ranks of the group receive the same bits.

    ```mlir
    %a = pkb.all_reduce %x groups [[0, 2], [1, 3]] : tensor<2xf32>
    ```

    ```
    rank   %x       %a
    0      [1 2]    [ 6  8]
    1      [3 4]    [10 12]
    2      [5 6]    [ 6  8]
    3      [7 8]    [10 12]
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$input,
                       OptionalAttr<Graph_GroupsAttr>:$groups);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = "$input (`groups` $groups^)? attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Graph_RankOp : Graph_Op<"rank", [Pure]> {
  let summary = "The rank that is running";
  let description = [{
    Gives a number from 0 to `pkb.world_size` - 1.

    ```mlir
    %r = pkb.rank : i32
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

def Graph_GemmOp : Graph_Op<"gemm", [Pure]> {
  let summary = "Multiplies two matrices";
  let description = [{
    Multiplies an MxK matrix by a KxN matrix, accumulating in f32. An operand
    marked `transposed` is stored the other way round: KxM for `lhs` and NxK
    for `rhs`, which is how PyTorch stores the weight of a linear layer.

    The operands and the result are all bf16 or all f16. There is no f32 result,
    because the tensor cores' sums are less accurate than f32 additions.

    ```mlir
    %y = pkb.gemm %x, %w transposed
        : tensor<128x64xbf16>, tensor<256x64xbf16> -> tensor<128x256xbf16>
    ```
  }];
  let arguments = (ins Graph_HalfTensor:$lhs, Graph_HalfTensor:$rhs,
                       UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs);
  let results = (outs Graph_HalfTensor:$result);
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `,`
    $rhs (`transposed` $transpose_rhs^)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = [{
    int64_t getM() { return getLhs().getType().getDimSize(getTransposeLhs()); }
    int64_t getN() { return getRhs().getType().getDimSize(!getTransposeRhs()); }
    int64_t getK() { return getLhs().getType().getDimSize(!getTransposeLhs()); }
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

class Graph_IsRowOfInput<string operand> : OptionalTypesMatchWith<
    operand # " has the type of one row of the input", "input", operand,
    "::mlir::pkb::getRowType($_self)">;

class Graph_NormOp<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, traits # [Pure, AllTypesMatch<["input", "result"]>,
                                   Graph_IsRowOfInput<"weight">]> {
  let results = (outs Graph_FloatTensor:$result);
  let hasVerifier = 1;
}

def Graph_RmsNormOp : Graph_NormOp<"rms_norm"> {
  let summary = "Scales each row to a root mean square of one";
  let description = [{
    Computes `x / sqrt(mean(x * x) + epsilon) * weight` along the last axis, in
    f32, and rounds once. The optional `weight` is a vector as long as that
    axis, of the input's element type.

    ```mlir
    %n = pkb.rms_norm %x weight %w epsilon 1.0e-5 : tensor<128x64xbf16>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$input,
                       Optional<Graph_FloatTensor>:$weight, F32Attr:$epsilon);
  let assemblyFormat = [{
    $input (`weight` $weight^)? `epsilon` $epsilon attr-dict `:` type($input)
  }];
}

def Graph_LayerNormOp : Graph_NormOp<"layer_norm", [
    AttrSizedOperandSegments, Graph_IsRowOfInput<"bias">]> {
  let summary = "Shifts and scales each row to mean zero and variance one";
  let description = [{
    Computes `d / sqrt(mean(d * d) + epsilon) * weight + bias` with
    `d = x - mean(x)` along the last axis, in f32, and rounds once. The optional
    `weight` and `bias` are vectors as long as that axis, of the input's element
    type.

    ```mlir
    %n = pkb.layer_norm %x weight %w bias %b epsilon 1.0e-5
        : tensor<128x64xbf16>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$input,
                       Optional<Graph_FloatTensor>:$weight,
                       Optional<Graph_FloatTensor>:$bias, F32Attr:$epsilon);
  let assemblyFormat = [{
    $input (`weight` $weight^)? (`bias` $bias^)? `epsilon` $epsilon attr-dict
    `:` type($input)
  }];
}

#endif // PKB_GRAPH_GRAPHOPS_TD
