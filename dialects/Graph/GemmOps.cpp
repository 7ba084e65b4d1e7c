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

  Type element = lhs.getElementType(), result = op.getType().getElementType();
  if (rhs.getElementType() != element)
    return op.emitOpError("expected operands of one element type, but found ")
           << element << " and " << rhs.getElementType();
  if (result != element)
    return op.emitOpError("expected a result of ")
           << element << ", but found " << result;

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

LogicalResult GroupedGemmOp::verify() {
  return verifyProduct(*this, getSizes());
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
  return extras.empty() || holdsIntegers(extras.front()) ? nullptr
                                                         : extras.front();
}

Value GemmOp::getEnds() {
  OperandRange extras = getExtras();
  return extras.empty() || !holdsIntegers(extras.back()) ? nullptr
                                                         : extras.back();
}

void GemmOp::setPlus(Value plus) {
  getExtrasMutable().slice(0, getPlus() ? 1 : 0).assign(plus);
}

LogicalResult GemmOp::verify() {
  Value plus = getPlus(), ends = getEnds();
  if (getExtras().size() != (plus ? 1U : 0U) + (ends ? 1U : 0U) ||
      (ends && !getElementTypeOrSelf(ends).isInteger(32)))
    return emitOpError("expected at most one 'plus', and then 'ends' of i32");
  auto earlier = plus ? plus.getDefiningOp<GemmOp>() : nullptr;
  if (plus && !earlier)
    return emitOpError("expected 'plus' to be the result of a gemm");
  if (earlier && (earlier.getType() != getType() || earlier.getEnds() != ends))
    return emitOpError("expected 'plus' to have the same type and groups");
  if (std::optional<ArrayRef<int32_t>> starts = getStarts())
    if (std::ssize(*starts) != getWorldSize(*this) ||
        *llvm::min_element(*starts) < 0)
      return emitOpError("expected an index along K to start at for each rank");
  return verifyProduct(*this, ends);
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
  if (failed(parser.parseOptionalKeyword("ends")))
    return success();
  return failure(
      parser.parseLParen() || parser.parseOperand(operands.emplace_back()) ||
      parser.parseColonType(types.emplace_back()) || parser.parseRParen());
}

ParseResult pkb::parsePlusType(OpAsmParser & /*parser*/,
                               SmallVectorImpl<Type> &types, Type result) {
  llvm::replace(types, Type(), result);
  return success();
}

void pkb::printExtras(OpAsmPrinter &printer, Operation * /*op*/,
                      OperandRange operands, TypeRange /*types*/) {
  for (Value operand : operands) {
    if (holdsIntegers(operand))
      printer << " ends(" << operand << " : " << operand.getType() << ")";
    else
      printer << " plus " << operand;
  }
}
