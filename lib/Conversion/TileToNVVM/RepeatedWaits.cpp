//===- RepeatedWaits.cpp - Waits that every item makes alike --------------===//

#include "RepeatedWaits.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

/// Whether `op` is a wait, or control flow that has no other effect.
static bool onlyWaits(Operation *op, const ProgramInterface &members) {
  bool waits = false, doesMore = op->getNumResults() > 0;
  op->walk([&](Operation *inner) {
    if (auto wait = dyn_cast<WaitOp>(inner))
      waits |= !members.lookup<FlagsOp>(wait.getFlagsAttr()).getPrompt();
    else if (!isa<scf::ForOp, scf::IfOp>(inner))
      doesMore |= !isMemoryEffectFree(inner);
  });
  return waits && !doesMore;
}

DenseSet<Operation *> tile::findRepeatedWaits(WorkOp work,
                                              const ProgramInterface &members) {
  DenseSet<Value> varying(llvm::from_range, work.getBody()->getArguments());
  DenseSet<Operation *> repeated;
  for (Operation &op : *work.getBody()) {
    SetVector<Value> inputs(llvm::from_range, op.getOperands());
    getUsedValuesDefinedAbove(op.getRegions(), inputs);
    bool varies = llvm::any_of(
        inputs, [&](Value input) { return varying.contains(input); });
    if (varies || !isMemoryEffectFree(&op))
      varying.insert_range(op.getResults());
    if (!varies && onlyWaits(&op, members))
      repeated.insert(&op);
  }
  return repeated;
}
