//===- Mutants.cpp - Tile programs with one change ------------------------===//

#include "Mutants.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Support/DebugStringHelper.h"

using namespace mlir;

bool pkb::add(MutableOperandRange operands, int amount, int64_t period) {
  if (operands.empty())
    return false;
  OpOperand &use = operands[0];
  ImplicitLocOpBuilder b(use.getOwner()->getLoc(), use.getOwner());
  Value sum = arith::AddIOp::create(
      b, use.get(), arith::ConstantIntOp::create(b, amount, 32));
  if (period > 0)
    sum = arith::RemSIOp::create(b, sum,
                                 arith::ConstantIntOp::create(b, period, 32));
  use.set(sum);
  return true;
}

static SmallVector<Operation *> listOps(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) { ops.push_back(op); });
  return ops;
}

void pkb::forEachMutant(ModuleOp original, ArrayRef<Mutation> mutations,
                        function_ref<void(ModuleOp, StringRef)> visit) {
  ScopedDiagnosticHandler quiet(original.getContext(), [](Diagnostic &) {});
  for (auto [place, op] : llvm::enumerate(listOps(original))) {
    if (!isa<tile::TileDialect>(op->getDialect()))
      continue;
    for (auto [number, mutate] : llvm::enumerate(mutations)) {
      OwningOpRef<ModuleOp> mutant = original.clone();
      if (mutate(listOps(*mutant)[place]) && succeeded(verify(*mutant)))
        visit(*mutant,
              "mutation " + std::to_string(number) + " of " + debugString(*op));
    }
  }
}
