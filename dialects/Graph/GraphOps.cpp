//===- GraphOps.cpp - The generated code of all ops, and shared checks ----===//

#include "Graph/GraphOps.h"

#include "Graph/Syntax.h"
#include "Graph/Verifiers.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

/// A norm's rows have types that are implied, and so never written.
static ParseResult parseRowType(OpAsmParser &, Type input, IntegerAttr axes,
                                Type &row) {
  row = getRowType(input, axes ? axes.getInt() : 1);
  return success();
}

static ParseResult
parseRowType(OpAsmParser &parser, Type input, IntegerAttr axes,
             const std::optional<OpAsmParser::UnresolvedOperand> &operand,
             Type &row) {
  return operand ? parseRowType(parser, input, axes, row) : success();
}

template <typename... Implied>
static void printRowType(OpAsmPrinter &, Implied...) {}

/// Either one type for all, or `inputs -> result`.
static ParseResult
parseMergeTypes(OpAsmParser &parser,
                ArrayRef<OpAsmParser::UnresolvedOperand> operands,
                SmallVectorImpl<Type> &inputs, Type &result) {
  if (parser.parseTypeList(inputs))
    return failure();
  if (succeeded(parser.parseOptionalArrow()))
    return parser.parseType(result);
  if (inputs.size() > 1)
    return parser.parseArrow();
  result = inputs.front();
  inputs.assign(operands.size(), result);
  return success();
}

static void printMergeTypes(OpAsmPrinter &printer, Operation *, ValueRange,
                            TypeRange inputs, Type result) {
  if (llvm::any_of(inputs, [&](Type input) { return input != result; }))
    printer << inputs << " -> ";
  printer << result;
}

#include "Graph/GraphInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "Graph/GraphOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Shared checks
//===----------------------------------------------------------------------===//

LogicalResult pkb::verifyAxis(Operation *op, IntegerAttr axis,
                              RankedTensorType type) {
  if (axis.getInt() >= 0 && axis.getInt() < type.getRank())
    return success();
  return op->emitOpError("has axis ")
         << axis.getInt() << ", but " << type << " has " << type.getRank()
         << " axes, counted from 0";
}

LogicalResult pkb::verifyResultShape(Operation *op, ArrayRef<int64_t> shape) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  if (type.getShape() == shape)
    return success();
  return op->emitOpError("expected the result type ")
         << type.clone(shape) << ", but found " << type;
}

LogicalResult pkb::verifyReduction(Operation *op, Reduction reduction) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  auto error = [&] {
    return op->emitOpError("cannot combine ")
           << element << " by " << stringifyReduction(reduction) << "; ";
  };
  if (isa<FloatType>(element) && element.getIntOrFloatBitWidth() < 16)
    return error() << "cast it to a wider float first";
  if (element.isInteger(1) && reduction != Reduction::Min &&
      reduction != Reduction::Max)
    return error() << "expected min or max";
  if (element.isInteger() && reduction == Reduction::Mean)
    return error() << "expected floats";
  return success();
}
