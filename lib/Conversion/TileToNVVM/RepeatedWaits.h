//===- RepeatedWaits.h - Waits that every item makes alike ------*- C++ -*-===//
//
// An item that reads by index waits for all chunks of its source. With as many
// items as chunks, the polls would grow with the square of the tensor. But a
// flag stays set for the rest of the call, so only a block's first item need
// look.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_TILETONVVM_REPEATEDWAITS_H
#define PKB_CONVERSION_TILETONVVM_REPEATEDWAITS_H

#include "pkb/KernelInterface.h"

namespace mlir::pkb::tile {

/// The ops of the body of `work` that only wait, and for the same flags in
/// every item. Prompt flags are left to the threads, which remember each.
DenseSet<Operation *> findRepeatedWaits(WorkOp work,
                                        const ProgramInterface &members);

} // namespace mlir::pkb::tile

#endif // PKB_CONVERSION_TILETONVVM_REPEATEDWAITS_H
