//===- ChoosePrecision.cpp - Marks functions whose last bits matter -------===//

#include "pkb/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSEPRECISIONPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether `op` is an f32 function that the GPU does not round correctly.
static bool isApproximate(Operation *op) {
  using namespace math;
  return isa<MathDialect>(op->getDialect()) &&
         getElementTypeOrSelf(op->getResult(0)).isF32() &&
         !isa<AbsFOp, CeilOp, CopySignOp, FloorOp, FmaOp, RoundEvenOp, RoundOp,
              SqrtOp, TruncOp>(op);
}

/// Whether the divisor is off by as much as a quick division would be, as that
/// of a sigmoid is.
static bool hasApproximateDivisor(arith::DivFOp division) {
  auto sum = division.getRhs().getDefiningOp<arith::AddFOp>();
  return sum && llvm::any_of(sum->getOperands(), [](Value term) {
           auto power = term.getDefiningOp<math::ExpOp>();
           return power && isApproximate(power);
         });
}

/// Whether `value` can hold the last bits of an f32.
static bool isWide(Value value) {
  return isa<Float32Type, Float64Type>(getElementTypeOrSelf(value));
}

namespace {
struct ChoosePrecision : pkb::impl::ChoosePrecisionPassBase<ChoosePrecision> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    SetVector<Operation *> visible;
    visible.insert(body.getTerminator());
    // A state hands its last bits on from step to step.
    for (RecurrenceOp recurrence : body.getOps<RecurrenceOp>())
      visible.insert(recurrence.getBody()->getTerminator());
    for (size_t next = 0; next < visible.size(); ++next)
      for (Value operand : visible[next]->getOperands())
        if (operand.getDefiningOp() && isWide(operand))
          visible.insert(operand.getDefiningOp());

    for (Operation *op : llvm::make_filter_range(visible, isApproximate))
      op->setAttr(kPreciseAttrName, UnitAttr::get(&getContext()));
    for (auto division : body.getOps<arith::DivFOp>())
      if (!visible.contains(division) && hasApproximateDivisor(division))
        division->setAttr(kApproximateAttrName, UnitAttr::get(&getContext()));
  }
};
} // namespace
