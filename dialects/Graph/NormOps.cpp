//===- NormOps.cpp - LayerNorm and RMSNorm, forward and backward ----------===//

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

Type pkb::getRowType(Type type, int64_t axes) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(tensor.getShape().take_back(axes)) : type;
}

/// `rows` names the operands and results that are one row, and null if absent.
template <typename NormOp>
static LogicalResult
verifyNorm(NormOp op, std::initializer_list<std::pair<StringRef, Value>> rows) {
  RankedTensorType type = op.getInput().getType();
  int64_t axes = op.getAxes();
  if (type.getRank() == 0)
    return op.emitOpError("expected an axis to normalise, but found ") << type;
  if (axes < 1 || axes > type.getRank())
    return op.emitOpError("expected to normalise 1 to ")
           << type.getRank() << " axes, but found " << axes;
  APFloat epsilon = op.getEpsilon();
  if (!epsilon.isFinite() || epsilon.isNegative())
    return op.emitOpError("expected a finite epsilon of at least 0, but "
                          "found ")
           << epsilon.convertToDouble();
  for (auto [name, row] : rows)
    if (row && row.getType() != getRowType(type, axes))
      return op.emitOpError("expected that ")
             << name << " has the type of one row of the input, "
             << getRowType(type, axes) << ", but found " << row.getType();
  return success();
}

LogicalResult RmsNormOp::verify() {
  return verifyNorm(*this, {{"weight", getWeight()}});
}

LogicalResult LayerNormOp::verify() {
  return verifyNorm(*this, {{"weight", getWeight()}, {"bias", getBias()}});
}

LogicalResult RmsNormBackwardOp::verify() {
  return verifyNorm(*this, {{"weight", getWeight()},
                            {"the weight's gradient", getWeightGrad()}});
}

LogicalResult LayerNormBackwardOp::verify() {
  return verifyNorm(*this, {{"weight", getWeight()},
                            {"the weight's gradient", getWeightGrad()},
                            {"the bias's gradient", getBiasGrad()}});
}
