//===- Mutants.h - Tile programs with one change ----------------*- C++ -*-===//

#ifndef PKB_TEST_SIMULATOR_MUTANTS_H
#define PKB_TEST_SIMULATOR_MUTANTS_H

#include "Support.h"

namespace mlir::pkb {

/// Changes an op, and says whether it applies to it.
using Mutation = bool (*)(Operation *);

/// Adds to an operand, and wraps round at `period` if there is one.
bool add(MutableOperandRange operands, int amount, int64_t period = 0);

/// Visits each valid program that one mutation of one tile op gives, with words
/// for the change. Diagnostics are dropped meanwhile.
void forEachMutant(ModuleOp original, ArrayRef<Mutation> mutations,
                   function_ref<void(ModuleOp, StringRef)> visit);

} // namespace mlir::pkb

#endif // PKB_TEST_SIMULATOR_MUTANTS_H
