//===- GemmOps.cpp - The product of matrices ------------------------------===//

#include "Graph/GraphOps.h"

#include "Graph/Syntax.h"
#include "Graph/Verifiers.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

/// `groups` has an element for each group, or is null if there are none.
template <typename Op>
static LogicalResult verifyProduct(Op op, Value groups) {
  RankedTensorType lhs = op.getLhs().getType(), rhs = op.getRhs().getType();
  for (RankedTensorType type : {lhs, rhs})
    if (type.getRank() < 2)
      return op.emitOpError("expected a matrix, but found ") << type;

  ArrayRef<int64_t> left = lhs.getShape().take_back(2);
  ArrayRef<int64_t> right = rhs.getShape().take_back(2);
  int64_t lhsK = left[!op.getTransposeLhs()],
          rhsK = right[op.getTransposeRhs()];
  if (lhsK != rhsK)
    return op.emitOpError("expected one contracted size, but lhs has ")
           << lhsK << " and rhs has " << rhsK;

  ArrayRef<int64_t> lhsBatches = lhs.getShape().drop_back(2);
  ArrayRef<int64_t> rhsBatches = rhs.getShape().drop_back(2);
  SmallVector<int64_t> shape(lhsBatches.empty() ? rhsBatches : lhsBatches);
  if (groups) {
    ArrayRef<int64_t> count = cast<ShapedType>(groups.getType()).getShape();
    if (count.size() != 1)
      return op.emitOpError("expected a list with a number for each group, "
                            "but found ")
             << groups.getType();
    if (!lhsBatches.empty() || (!rhsBatches.empty() && rhsBatches != count))
      return op.emitOpError("expected one matrix on the left, and on the right "
                            "one or one for each of ")
             << count.front() << " groups, but found " << lhs << " and " << rhs;
    shape.assign(count.drop_front(rhsBatches.size()));
  } else if (!rhsBatches.empty() && rhsBatches != ArrayRef(shape)) {
    return op.emitOpError(
               "expected batch axes that are equal, or absent on one "
               "side, but found ")
           << lhs << " and " << rhs;
  }
  shape.append({left[op.getTransposeLhs()], right[!op.getTransposeRhs()]});
  return verifyResultShape(op, shape);
}

template <typename Op>
static LogicalResult verifyOneType(Op op) {
  Type lhs = getElementTypeOrSelf(op.getLhs());
  Type rhs = getElementTypeOrSelf(op.getRhs());
  if (rhs != lhs)
    return op.emitOpError("expected operands of one element type, but found ")
           << lhs << " and " << rhs;
  if (Type result = op.getType().getElementType(); result != lhs)
    return op.emitOpError("expected a result of ")
           << lhs << ", but found " << result;
  return success();
}

LogicalResult GroupedGemmOp::verify() {
  return failure(failed(verifyProduct(*this, getSizes())) ||
                 failed(verifyOneType(*this)));
}

int64_t ScaledGemmOp::getBlock(Value scales) {
  Type element = getElementTypeOrSelf(scales);
  if (isa<Float8E8M0FNUType>(element))
    return 32;
  return isa<Float8E4M3FNType>(element) ? 8 : kBlock;
}

static LogicalResult verifyFormat(Operation *op, Value lhs, Value rhs,
                                  Value lhsScales, Value rhsScales) {
  Type scale = getElementTypeOrSelf(lhsScales);
  if (Type other = getElementTypeOrSelf(rhsScales); other != scale)
    return op->emitOpError("expected scales of one element type, but found ")
           << scale << " and " << other;
  for (Value operand : {lhs, rhs})
    if (Type element = getElementTypeOrSelf(operand);
        element.isInteger() != isa<Float8E4M3FNType>(scale))
      return op->emitOpError("expected 8-bit floats with scales of f32 or "
                             "f8E8M0FNU, or pairs of 4-bit floats in i8 with "
                             "scales of f8E4M3FN, but found ")
             << element << " with " << scale;
  return success();
}

/// `shape` is that of an operand, whose axis `inner` is K.
static LogicalResult verifyScales(Operation *op, ArrayRef<int64_t> shape,
                                  size_t inner, Value scales) {
  auto type = cast<RankedTensorType>(scales.getType());
  if (int64_t block = ScaledGemmOp::getBlock(scales);
      block != ScaledGemmOp::kBlock) {
    SmallVector<int64_t> expected(shape);
    expected[inner] = llvm::divideCeilSigned(shape[inner], block);
    if (type.getShape() == ArrayRef(expected))
      return success();
    return op->emitOpError("expected a scale for each row and ")
           << block << " bytes along K, which is " << type.clone(expected)
           << ", but found " << type;
  }
  auto fits = [&](size_t axis) {
    int64_t size = type.getShape()[axis];
    if (axis + 2 < shape.size())
      return size == shape[axis];
    return size == 1 || (axis != inner && size == shape[axis]) ||
           size == llvm::divideCeilSigned(shape[axis], ScaledGemmOp::kBlock);
  };
  if (type.getShape().size() == shape.size() && type.getElementType().isF32() &&
      llvm::all_of(llvm::seq(shape.size()), fits))
    return success();
  return op->emitOpError("expected a scale for each matrix, row or block of "
                         "128 of an operand of shape [")
         << shape << "], but found " << type;
}

template <typename Op>
static LogicalResult verifyScaled(Op op, Value groups) {
  if (op.getLhs().getType().getRank() != 2 ||
      op.getRhs().getType().getRank() != (groups ? 3 : 2))
    return op.emitOpError("expected two matrices, or with groups a matrix for "
                          "each on the right");
  return verifyProduct(op, groups);
}

LogicalResult ScaledGemmOp::verify() {
  ArrayRef<int64_t> lhs = getLhs().getType().getShape();
  ArrayRef<int64_t> rhs = getRhs().getType().getShape();
  return failure(
      failed(verifyFormat(*this, getLhs(), getRhs(), getLhsScales(),
                          getRhsScales())) ||
      failed(verifyScaled(*this, getSizes())) ||
      failed(verifyScales(*this, lhs, !getTransposeLhs(), getLhsScales())) ||
      failed(verifyScales(*this, rhs, rhs.size() - 2 + getTransposeRhs(),
                          getRhsScales())));
}

void GemmOp::build(OpBuilder &builder, OperationState &state, Type type,
                   Value lhs, Value rhs, bool transposeLhs, bool transposeRhs,
                   Value plus, Value ends, DenseI32ArrayAttr starts) {
  for (Value operand : {lhs, rhs, plus, ends})
    if (operand)
      state.addOperands(operand);
  state.addTypes(type);
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.transpose_lhs = transposeLhs ? builder.getUnitAttr() : nullptr;
  properties.transpose_rhs = transposeRhs ? builder.getUnitAttr() : nullptr;
  properties.starts = starts;
}

static bool holdsIntegers(Value tensor) {
  return isa<IntegerType>(getElementTypeOrSelf(tensor));
}

Value GemmOp::getPlus() {
  OperandRange extras = getExtras();
  bool isThere =
      !extras.empty() && !holdsIntegers(extras.front()) && !isScaled();
  return isThere ? extras.front() : nullptr;
}

Value GemmOp::getEnds() {
  OperandRange extras = getExtras();
  return extras.empty() || !holdsIntegers(extras.back()) ? nullptr
                                                         : extras.back();
}

bool GemmOp::isMicroscaled() {
  return isScaled() &&
         ScaledGemmOp::getBlock(getScales(0)) != ScaledGemmOp::kBlock;
}

void GemmOp::setPlus(Value plus) {
  getExtrasMutable().slice(0, getPlus() ? 1 : 0).assign(plus);
}

/// The tensor cores take 8-bit operands only with K along their rows.
static LogicalResult verifyScaledGemm(GemmOp op) {
  if (failed(verifyFormat(op, op.getLhs(), op.getRhs(), op.getScales(0),
                          op.getScales(1))) ||
      failed(verifyScaled(op, op.getEnds())))
    return failure();
  if (op.getRhs().getType().getElementTypeBitWidth() != 8 ||
      !op.getType().getElementType().isBF16() || op.getTransposeLhs() ||
      !op.getTransposeRhs() || op.getStarts())
    return op.emitOpError(
        "expected scales only for two 8-bit operands that end "
        "in K, and a result of bf16");
  for (int64_t side : {0, 1}) {
    auto shape = cast<ShapedType>(op->getOperand(side).getType()).getShape();
    if (failed(verifyScales(op, shape, shape.size() - 1, op.getScales(side))))
      return failure();
  }
  return success();
}

LogicalResult GemmOp::verify() {
  Value plus = getPlus(), ends = getEnds();
  size_t floats = getExtras().size() - (ends ? 1 : 0);
  if (isScaled() && floats != 2)
    return emitOpError("expected bf16, f16, f32 or f64; multiply 8-bit floats "
                       "with pkb.scaled_gemm");
  if (ends && !getElementTypeOrSelf(ends).isInteger(32))
    return emitOpError("expected 'ends' of i32");
  if (isScaled())
    return verifyScaledGemm(*this);
  if (floats != (plus ? 1 : 0))
    return emitOpError("expected at most one 'plus', and no scales");
  auto earlier = plus ? plus.getDefiningOp<GemmOp>() : nullptr;
  if (plus && !earlier)
    return emitOpError("expected 'plus' to be the result of a gemm");
  if (earlier && (earlier.getType() != getType() || earlier.getEnds() != ends))
    return emitOpError("expected 'plus' to have the same type and groups");
  if (std::optional<ArrayRef<int32_t>> starts = getStarts())
    if (std::ssize(*starts) != getWorldSize(*this) ||
        *llvm::min_element(*starts) < 0)
      return emitOpError("expected an index along K to start at for each rank");
  return failure(failed(verifyProduct(*this, ends)) ||
                 failed(verifyOneType(*this)));
}

ParseResult
pkb::parseExtras(OpAsmParser &parser,
                 SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands,
                 SmallVectorImpl<Type> &types) {
  if (succeeded(parser.parseOptionalKeyword("plus"))) {
    types.emplace_back();
    if (parser.parseOperand(operands.emplace_back()))
      return failure();
  }
  auto parseOne = [&] {
    return failure(parser.parseOperand(operands.emplace_back()) ||
                   parser.parseColonType(types.emplace_back()));
  };
  for (StringRef keyword : {"scales", "ends"})
    if (succeeded(parser.parseOptionalKeyword(keyword)) &&
        parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren, parseOne))
      return failure();
  return success();
}

ParseResult pkb::parsePlusType(OpAsmParser & /*parser*/,
                               SmallVectorImpl<Type> &types, Type result) {
  llvm::replace(types, Type(), result);
  return success();
}

void pkb::printExtras(OpAsmPrinter &printer, Operation *op,
                      OperandRange operands, TypeRange /*types*/) {
  auto printList = [&](StringRef keyword, ValueRange values) {
    printer << " " << keyword << "(";
    llvm::interleaveComma(values, printer, [&](Value value) {
      printer << value << " : " << value.getType();
    });
    printer << ")";
  };
  auto gemm = cast<GemmOp>(op);
  if (Value plus = gemm.getPlus())
    printer << " plus " << plus;
  if (gemm.isScaled())
    printList("scales", operands.take_front(2));
  if (gemm.getEnds())
    printList("ends", operands.take_back());
}
