//===- ErrorPool.h - The errors of one value over calls ---------*- C++ -*-===//

#ifndef PKB_LIB_EVALUATOR_ERRORPOOL_H
#define PKB_LIB_EVALUATOR_ERRORPOOL_H

#include "Interpreter.h"

namespace mlir::pkb::eval {

/// Returns the distance between the numbers of `type` either side of `value`.
double getUnitInLastPlace(ElementType type, Widest value);

/// Holds errors to the limits in Accuracy.h.
class ErrorPool {
public:
  /// The errors of fewer values vary too much to compare, so the calls of a
  /// smaller result are pooled.
  static constexpr int64_t kSize = 256;

  /// Adds one value's errors, and its unit in the last place.
  void add(Widest error, Widest baselineError, Widest unit);

  /// Judges the pool, if the call has filled it. Of the call's values, at most
  /// `independent` count towards that.
  llvm::Error endCall(int64_t independent = kSize);

  /// Judges the calls that are left over, together with the last full pool.
  llvm::Error finish();

  /// The largest share of its limit that any error has used.
  double getWorstShare() const { return worstShare; }

private:
  /// The size of a set of errors.
  struct Magnitude {
    void add(Widest error) { merge({error * error, std::abs(error)}); }
    void merge(const Magnitude &other);

    Widest sumOfSquares = 0;
    Widest largest = 0;
  };

  struct Errors {
    int64_t size = 0;
    Magnitude ours, baseline, unit;
  };

  llvm::Error judge(const Errors &errors);

  Errors open, lastFull;
  /// The values that `open` has from ended calls, and how many of them count.
  int64_t ended = 0, counted = 0;
  double worstShare = 0;
};

/// Returns how many independent errors a rounded value has, up to a pool's
/// size. Copies of one number, as a broadcast makes them, have one.
int64_t countIndependent(const Evaluation &value);

/// Adds to `pool` the least errors in the inputs of a choice that would explain
/// `outcome`. Fails if none would.
llvm::Error addChoice(Operation *op, const Array &outcome, const Choice &truth,
                      const Choice &baseline, ErrorPool &pool);

} // namespace mlir::pkb::eval

#endif // PKB_LIB_EVALUATOR_ERRORPOOL_H
