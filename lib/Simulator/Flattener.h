//===- Flattener.h - Takes the data out of control flow ---------*- C++ -*-===//
//
// The proof has no values, so it runs code that touches at least as much as a
// kernel can, whatever the data. A scalar that data decides is unknown, or is
// replaced by a bound:
//
//   rows = min(size, count - first)       rows = size, at most
//   for step = 0 to ceilDiv(rows, 16)     runs up to that bound
//     store rows 0 to rows - 16 * step    stores up to it
//
// Other branches and loops that data decides run each of their bodies once, and
// a read at an unknown place reads its whole buffer. Barriers in such code
// order nothing. Where only the exact value will do, an Extract sets the scalar
// first.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_FLATTENER_H
#define PKB_SIMULATOR_FLATTENER_H

#include "Code.h"

namespace mlir::pkb::sim {

/// Fails if data decides whether `code` fences, signals or waits for a flag.
llvm::Expected<Code> flatten(const Kernel &kernel, const Code &code);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_FLATTENER_H
