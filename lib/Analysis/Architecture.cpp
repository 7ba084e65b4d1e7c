//===- Architecture.cpp - The GPUs that kernels are made for --------------===//

#include "pkb/Architecture.h"

#include "pkb/Machine.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;
using namespace mlir::pkb;
using Kind = Architecture::Kind;

constexpr std::array<Architecture, 3> kArchitectures{{
    {Kind::Hopper, kDefaultTarget, "sm_90a", 232448, 128},
    {Kind::Ampere, "sm_80", "sm_80", 166912, 64},
    {Kind::Blackwell, "sm_100", "sm_100a", 232448, 128},
}};

FailureOr<Architecture> Architecture::get(StringRef name,
                                          MLIRContext *context) {
  const auto *found =
      std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found != kArchitectures.end())
    return *found;
  return emitError(UnknownLoc::get(context))
         << "unknown target '" << name << "'; expected one of "
         << llvm::join(llvm::map_range(kArchitectures,
                                       std::mem_fn(&Architecture::name)),
                       ", ");
}

Architecture Architecture::of(Operation *op) {
  auto module = op->getParentOfType<ModuleOp>();
  auto name =
      module ? module->getAttrOfType<StringAttr>(kTargetAttrName) : nullptr;
  for (const Architecture &architecture : kArchitectures)
    if (name && name == architecture.name)
      return architecture;
  return kArchitectures.front();
}
