//===- EarlyLoads.h - Issues loads before they are needed -------*- C++ -*-===//
//
// An expression loads a value where it first needs it. Behind a reduction, that
// would be a second trip to memory which starts only when the first has ended.
// No phase writes what it reads, so its loads may go ahead of its stores.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_EARLYLOADS_H
#define PKB_CONVERSION_GRAPHTOTILE_EARLYLOADS_H

#include "mlir/IR/Builders.h"

namespace mlir::pkb {

/// Runs `emit`, which appends to the block of `b`, and moves its first few
/// loads in front of its other work on tiles. Those that all rows share move
/// only if `sharedToo`.
void loadFirst(OpBuilder &b, bool sharedToo, function_ref<void()> emit);

/// Runs `emit` likewise, but moves its loads in front of an earlier op of the
/// block. They must need nothing that lies in between.
void loadBefore(Operation *place, OpBuilder &b, function_ref<void()> emit);

/// Runs `emit`. If that ends with a loop, which must run at least once, makes
/// each turn issue the loads that the next turn starts with.
SmallVector<Value> loadAhead(OpBuilder &b,
                             function_ref<SmallVector<Value>()> emit);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_EARLYLOADS_H
