//===- ChoosePrecision.cpp - Marks functions whose last bits matter -------===//

#include "pkb/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSEPRECISIONPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether `op` is a function that the GPU does not round correctly.
static bool isApproximate(Operation *op) {
  return isa<math::MathDialect>(op->getDialect()) &&
         !isa<math::AbsFOp, math::SqrtOp>(op);
}

namespace {
struct ChoosePrecision : pkb::impl::ChoosePrecisionPassBase<ChoosePrecision> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    SetVector<Operation *> visible;
    visible.insert(body.getTerminator());
    for (size_t next = 0; next < visible.size(); ++next)
      for (Value operand : visible[next]->getOperands())
        if (operand.getDefiningOp() && getElementTypeOrSelf(operand).isF32())
          visible.insert(operand.getDefiningOp());

    for (Operation *op : llvm::make_filter_range(visible, isApproximate))
      op->setAttr(kPreciseAttrName, UnitAttr::get(&getContext()));
  }
};
} // namespace
