//===- GemmOps.td - The product of matrices -------------------------------===//

#ifndef PKB_GRAPH_GEMMOPS_TD
#define PKB_GRAPH_GEMMOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_GemmOp : Graph_Op<"gemm", [
    Pure, OptionalTypesMatchWith<"plus has the type of the result", "result",
                                 "plus", "$_self">]> {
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
    begins before it wraps round.
  }];
  let arguments = (ins Graph_FloatTensor:$lhs, Graph_FloatTensor:$rhs,
                       Optional<Graph_FloatTensor>:$plus,
                       UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs,
                       OptionalAttr<DenseI32ArrayAttr>:$starts);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `,`
    $rhs (`transposed` $transpose_rhs^)? (`plus` $plus^)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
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

    /// Whether an operand has batch axes.
    bool isBatched(int64_t side) {
      return (side ? getRhs() : getLhs()).getType().getRank() > 2;
    }
    ArrayRef<int64_t> getBatchShape() { return getType().getShape().drop_back(2); }
    int64_t getNumBatches() { return llvm::product_of(getBatchShape()); }
  }];
  let hasVerifier = 1;
  let useCustomPropertiesEncoding = 1;
}

#endif // PKB_GRAPH_GEMMOPS_TD
