//===- GemmOps.td - The product of matrices -------------------------------===//

#ifndef PKB_GRAPH_GEMMOPS_TD
#define PKB_GRAPH_GEMMOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Factor : Graph_TensorOf<[BF16, F16, F32, F64, F8E4M3FN, F8E5M2, I8],
                                  "bf16, f16, f32 or f64">;
def Graph_Quantized : Graph_TensorOf<[F8E4M3FN, F8E5M2, I8],
                                     "f8E4M3FN, f8E5M2, or i8 that holds two f4E2M1FN">;
def Graph_Scales : Graph_TensorOf<[F32, F8E8M0FNU, F8E4M3FN],
                                  "f32, f8E8M0FNU or f8E4M3FN">;

def Graph_GemmOp : Graph_Op<"gemm", [Pure]> {
  let summary = "Multiplies two matrices, or two batches of them";
  let description = [{
    Multiplies an MxK matrix by a KxN matrix, accumulating in f32, or in f64 for
    f64. An operand marked `transposed` is stored the other way round: KxM for
    `lhs` and NxK for `rhs`, which is how PyTorch stores the weight of a linear
    layer. Axes in front of the last two are batches. They are equal on both
    sides, or absent on one, whose matrix then serves every batch.

    The operands and the result have one element type. There is no f32 result of
    16-bit operands, because the tensor cores' sums are less accurate than f32
    additions.

    ```mlir
    %y = pkb.gemm %x, %w transposed
        : tensor<128x64xbf16>, tensor<256x64xbf16> -> tensor<128x256xbf16>
    %s = pkb.gemm %q, %k transposed
        : tensor<8x32x64xf32>, tensor<8x16x64xf32> -> tensor<8x32x16xf32>
    ```

    Write a sum of products with `arith.addf`. Passes turn it into `plus %c`,
    where `%c` is another gemm whose unrounded sums this one continues. They
    may also set `starts`: for each rank, the index along K at which its sum
    begins before it wraps round. And they write a `pkb.grouped_gemm` as a gemm
    with `ends`, the running sums of its sizes, which are known to be in range.
    A `pkb.scaled_gemm` into bf16 becomes a gemm of 8-bit operands with `scales`,
    whose last two axes follow M or N, and then K. Its K counts bytes.
  }];
  // `scales` or `plus`, and then `ends`, are one list, in which types tell them
  // apart. Optional operands would need an attribute that stored graphs lack.
  let arguments = (ins Graph_Factor:$lhs, Graph_Factor:$rhs,
                       Variadic<Graph_Tensor>:$extras,
                       UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs,
                       OptionalAttr<DenseI32ArrayAttr>:$starts);
  let results = (outs Graph_FloatTensor:$result);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "Type":$type, "Value":$lhs, "Value":$rhs,
      "bool":$transposeLhs, "bool":$transposeRhs, CArg<"Value", "{}">:$plus,
      CArg<"Value", "{}">:$ends, CArg<"DenseI32ArrayAttr", "{}">:$starts)>];
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `,`
    $rhs (`transposed` $transpose_rhs^)? `` custom<Extras>($extras, type($extras))
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
    `` custom<PlusType>(ref(type($extras)), ref(type($result)))
  }];
  let extraClassDeclaration = [{
    /// The rows and columns of the matrices of `lhs` (side 0) or `rhs` (side 1),
    /// as they are stored.
    ArrayRef<int64_t> getMatrixShape(int64_t side) {
      return (side ? getRhs() : getLhs()).getType().getShape().take_back(2);
    }
    int64_t getM() { return getMatrixShape(0)[getTransposeLhs()]; }
    int64_t getN() { return getMatrixShape(1)[!getTransposeRhs()]; }
    int64_t getK() { return getMatrixShape(0)[!getTransposeLhs()]; }

    /// Each is null if absent.
    Value getPlus();
    Value getEnds();
    void setPlus(Value plus);

    bool isScaled() { return getLhs().getType().getElementTypeBitWidth() == 8; }
    /// Whether it is MXFP8 or NVFP4, whose scales the tensor cores apply.
    bool isMicroscaled();
    Value getScales(int64_t side) { return getExtras()[side]; }

    /// Whether the groups are runs of rows, or runs of K.
    bool groupsRows() { return getEnds() && isBatched(1); }
    bool groupsK() { return getEnds() && !isBatched(1); }

    /// Whether an operand has axes in front of its matrices.
    bool isBatched(int64_t side) {
      return (side ? getRhs() : getLhs()).getType().getRank() > 2;
    }
    ArrayRef<int64_t> getBatchShape() { return getType().getShape().drop_back(2); }
    int64_t getNumBatches() { return llvm::product_of(getBatchShape()); }
  }];
  let hasVerifier = 1;
  let useCustomPropertiesEncoding = 1;
}

def Graph_GroupedGemmOp : Graph_Op<"grouped_gemm", [Pure]> {
  let summary = "A product for each group of rows, whose sizes are data";
  let description = [{
    `sizes` cuts one axis into G groups, from index 0 on. A group may be empty,
    and the groups may end before the axis does. What lies past them has no
    effect, even if it is NaN. A size below 0, or a total past the axis, makes
    the call fail. Types and `transposed` are as for `pkb.gemm`.

    If `rhs` is G matrices, the groups are rows of `lhs`, and each is multiplied
    by its own matrix. Rows past the last group are zero. That is the forward
    pass of a layer of experts, and its input's gradient:

    ```mlir
    %y = pkb.grouped_gemm %x, %w transposed sizes %s
        : tensor<512x64xbf16>, tensor<8x32x64xbf16>, tensor<8xi32>
        -> tensor<512x32xbf16>
    ```

    If `rhs` is one matrix, the groups are runs of K, and each gives a matrix of
    the result, which is zero for an empty one. That is the weights' gradient:

    ```mlir
    %dw = pkb.grouped_gemm %dy transposed, %x sizes %s
        : tensor<512x32xbf16>, tensor<512x64xbf16>, tensor<8xi32>
        -> tensor<8x32x64xbf16>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$lhs, Graph_FloatTensor:$rhs,
                       Graph_IndexTensor:$sizes,
                       UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `,`
    $rhs (`transposed` $transpose_rhs^)? `sizes` $sizes attr-dict
    `:` type($lhs) `,` type($rhs) `,` type($sizes) `->` type($result)
  }];
  let extraClassDeclaration = [{
    bool groupsRows() { return getRhs().getType().getRank() > 2; }
    /// The size of the axis that the groups lie on.
    int64_t getCapacity() {
      return getLhs().getType().getDimSize(groupsRows() == getTransposeLhs());
    }
  }];
  let hasVerifier = 1;
}

def Graph_ScaledGemmOp : Graph_Op<"scaled_gemm", [Pure]> {
  let summary = "Multiplies two matrices of 8- or 4-bit floats with their scales";
  let description = [{
    Each operand stands for its elements times their scales. The scales have
    their operand's axes, as it is stored, and the last block along an axis may
    be shorter. Both operands have one format, which the scales' type tells:

    | Format | Elements | Scales | A scale for |
    | --- | --- | --- | --- |
    | FP8 | `f8E4M3FN`, `f8E5M2` | `f32` | On each of the last two axes: all of it, each block of 128, or, except along K, each index |
    | MXFP8 | `f8E4M3FN`, `f8E5M2` | `f8E8M0FNU` | Each row and block of 32 along K |
    | NVFP4 | `i8` | `f8E4M3FN` | Each row and block of 16 along K, which is 8 bytes |

    An `i8` holds two `f4E2M1FN` that are neighbours along K, the first in its
    low bits. The sign of an NVFP4 scale is ignored, as the hardware has none.

    The sum is rounded once, to bf16, f16 or f32. With `sizes`, `rhs` and its
    scales have a matrix for each group of rows, as in `pkb.grouped_gemm`.

    ```mlir
    %y = pkb.scaled_gemm %x by %sx, %w transposed by %sw
        : tensor<64x512xf8E4M3FN>, tensor<64x4xf32>,
          tensor<256x512xf8E4M3FN>, tensor<2x4xf32> -> tensor<64x256xbf16>
    %z = pkb.scaled_gemm %a by %sa, %b transposed by %sb
        : tensor<64x256xi8>, tensor<64x32xf8E4M3FN>,
          tensor<256x256xi8>, tensor<256x32xf8E4M3FN> -> tensor<64x256xbf16>
    ```
  }];
  let arguments = (ins Graph_Quantized:$lhs, Graph_Quantized:$rhs,
                       Graph_Scales:$lhs_scales, Graph_Scales:$rhs_scales,
                       Optional<Graph_IndexTensor>:$sizes,
                       UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs);
  let results = (outs Graph_TensorOf<[BF16, F16, F32], "bf16, f16 or f32">:$result);
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `by` $lhs_scales `,`
    $rhs (`transposed` $transpose_rhs^)? `by` $rhs_scales (`sizes` $sizes^)?
    attr-dict `:` type($lhs) `,` type($lhs_scales) `,` type($rhs) `,`
    type($rhs_scales) (`,` type($sizes)^)? `->` type($result)
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t kBlock = 128;
    /// How many bytes of an operand, along an axis, one of `scales` is for if it
    /// is for a block.
    static int64_t getBlock(Value scales);

    bool isMicroscaled() { return getBlock(getLhsScales()) != kBlock; }

    bool groupsRows() { return getSizes() != nullptr; }
    int64_t getCapacity() { return getType().getDimSize(0); }
  }];
  let hasVerifier = 1;
}

#endif // PKB_GRAPH_GEMMOPS_TD
