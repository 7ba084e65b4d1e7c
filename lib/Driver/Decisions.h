//===- Decisions.h - What the passes decided, in words ----------*- C++ -*-===//

#ifndef PKB_DRIVER_DECISIONS_H
#define PKB_DRIVER_DECISIONS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::pkb {

/// For each kernel of a fused graph, a line for each of its phases.
std::vector<SmallVector<std::string, 0>> describeDecisions(ModuleOp fused);

} // namespace mlir::pkb

#endif // PKB_DRIVER_DECISIONS_H
