//===- SetTarget.cpp - Says which GPUs later passes work for --------------===//

#include "pkb/Architecture.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SETTARGETPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

static WalkResult refuseFP8(Operation *op) {
  auto isFP8 = [](Type type) { return getElementTypeOrSelf(type).isFloat(8); };
  if (llvm::none_of(op->getOperandTypes(), isFP8) &&
      llvm::none_of(op->getResultTypes(), isFP8))
    return WalkResult::advance();
  return op->emitError("the target sm_80 has no 8-bit floats");
}

namespace {
struct SetTarget : pkb::impl::SetTargetPassBase<SetTarget> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Architecture> found = Architecture::get(target, &getContext());
    if (failed(found) ||
        (found->isAmpere() && module.walk(refuseFP8).wasInterrupted()))
      return signalPassFailure();
    if (found->name == kDefaultTarget)
      module->removeAttr(kTargetAttrName);
    else
      module->setAttr(kTargetAttrName, StringAttr::get(&getContext(), target));
  }
};
} // namespace
