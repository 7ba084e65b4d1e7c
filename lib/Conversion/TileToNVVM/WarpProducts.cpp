//===- WarpProducts.cpp - Products by mma.sync ----------------------------===//
//
// Each warp multiplies its own 16 rows, 8 columns and 16 of K at a time. That
// leaves its sums where wgmma would, and it is done when it returns.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"
#include "Panels.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

/// The side of the blocks that a warp loads, and the words of each in a lane.
constexpr int64_t kBlock = 16, kWords = 4;

/// Loads a block of the left (0) or right (1) operand, from the row or column
/// `first` of the product, as four 8x8 matrices. Those of the left go down the
/// rows first, and those of the right along K.
Emitter::Values KernelLowering::loadFragments(MmaOp op, int side, Int first,
                                              int64_t k) {
  constexpr int64_t kSide = 8;
  Value shared = op->getOperand(side);
  bool isKContiguous = side == 0 ? !op.getTransposeLhs() : op.getTransposeRhs();
  // Eight lanes name the rows of a matrix.
  Int line = lane % kSide;
  Int along = lane / kSide % 2, down = lane / (2 * kSide);
  if ((side == 0) == isKContiguous)
    std::swap(along, down);
  Int row = isKContiguous ? first : k;
  Int piece = (isKContiguous ? k : first) / kSide;
  Int offset = piece / kPiecesInRow * getPanelBytes(shared) + row * kRowBytes +
               ((down * kSide + line) * kRowBytes +
                ((piece % kPiecesInRow + along) ^ line) * kVectorBytes);
  return getFields(NVVM::LdMatrixOp::create(
      *this,
      LLVM::LLVMStructType::getLiteral(getContext(),
                                       SmallVector<Type>(kWords, getI32Type())),
      getOperandStart(op, shared, offset), kWords,
      isKContiguous ? NVVM::MMALayout::row : NVVM::MMALayout::col,
      getAttr<NVVM::LdStMatrixShapeAttr>(kSide, kSide),
      NVVM::LdStMatrixEltType::B16));
}

void KernelLowering::multiplyByWarps(MmaOp op) {
  bool isBF16 = op.getLhsType().getElementType().isBF16();
  NVVM::MMATypes element = isBF16 ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16;
  auto asOperands = [&](ArrayRef<Value> words) {
    return llvm::map_to_vector(words, [&](Value word) -> Value {
      return isBF16 ? word
                    : LLVM::BitcastOp::create(
                          *this, VectorType::get(2, getF16Type()), word);
    });
  };
  Type fourSums = LLVM::LLVMStructType::getLiteral(
      getContext(), SmallVector<Type>(kWords, getF32Type()));
  int64_t columns = op.getType().getColumns();
  Values sums = op.getSum() ? getFields(get(op.getSum()))
                            : Values(columns / 2,
                                     LLVM::ZeroOp::create(*this, getF32Type()));
  Values held;
  if (op.hasLhsInRegisters())
    held = unpack(reinterpret(get(op.getLhs()), getI32Type()));

  for (int64_t k = 0; k < op.getK(); k += kBlock) {
    Values lhs =
        held.empty()
            ? loadFragments(op, 0, warpInRole * kBlock, k)
            : Values(ArrayRef(held).slice(k / kBlock * kWords, kWords));
    Values rhs;
    for (int64_t column = 0; column < columns; column += kBlock / 2) {
      bool startsBlock = column % kBlock == 0;
      if (startsBlock)
        rhs = loadFragments(op, 1, column, k);
      auto own = MutableArrayRef(sums).slice(column / 2, kWords);
      Value added = NVVM::MmaOp::create(
          *this, fourSums, asOperands(lhs),
          asOperands(ArrayRef(rhs).slice(startsBlock ? 0 : 2, 2)), own,
          {kBlock, kBlock / 2, kBlock}, std::nullopt, std::nullopt,
          std::array{element, element}, std::nullopt);
      llvm::copy(getFields(added), own.begin());
    }
  }

  Value result = LLVM::PoisonOp::create(*this, convertType(op.getType()));
  for (auto [index, sum] : llvm::enumerate(sums))
    result = LLVM::InsertValueOp::create(*this, result, sum,
                                         static_cast<int64_t>(index));
  mapping.map(op.getResult(), result);
}
