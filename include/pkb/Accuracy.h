//===- Accuracy.h - The accuracy rule ---------------------------*- C++ -*-===//
//
// A fixed tolerance is too loose for a short sum and too tight for a long one.
// So a result is measured against the truth, and may be only a little further
// from it than the plain way of computing it, the baseline, is:
//
//   RMS error     <= max(1.5 * the baseline's, one unit in the last place)
//   largest error <= max(2   * the baseline's, one unit in the last place)
//
// The unit is that of the result's type at each true value: the first line
// takes the RMS of these units, and the second the largest. Integers and moved
// data are exact.
//
// A *choice* is a discrete outcome of rounded floats: the indices of a sort, a
// comparison, a quantisation. If the truth has 2.9999 and the baseline 3.0001,
// their floors differ by 1. That error would excuse any other, and where only
// the program flips, it would fail a sound program. So the program's own choice
// is observed, and it is valid if an input that meets the rule would explain
// it: choosing 3 counts as an error of 0.0001 in the input. The truth and the
// baseline then both go on with that choice.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_ACCURACY_H
#define PKB_ACCURACY_H

#include "pkb/HostTensor.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <memory>

namespace mlir::pkb {

/// Applies the rule to every result of some ranks, over a series of calls.
class ResultChecker {
public:
  /// `graph` must outlive the checker.
  static llvm::Expected<std::unique_ptr<ResultChecker>>
  create(ModuleOp graph, ArrayRef<int> ranks);

  virtual ~ResultChecker() = default;

  /// Returns a copy of the graph that also returns the choices that are no
  /// results of it, or null if there are none. Run it beside the graph.
  virtual OwningOpRef<ModuleOp> createProbe() const = 0;

  /// How many calls give the smallest result a full pool. That depends on the
  /// calls so far, and until the first it is 1.
  virtual int64_t getCallsToFillPools() const = 0;

  /// Checks one call. `arguments` are those of the whole world, and the results
  /// those of the checker's ranks. Other ranks make the baseline's choices.
  virtual llvm::Error add(const CallTensors &arguments,
                          const CallTensors &results,
                          const CallTensors &probeResults) = 0;

  /// Judges what is left, and then prints a line for each result.
  virtual llvm::Error finish(raw_ostream &os) = 0;
};

} // namespace mlir::pkb

#endif // PKB_ACCURACY_H
