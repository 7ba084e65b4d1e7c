//===- RandomInputs.h - Seeded arguments for a graph ------------*- C++ -*-===//

#ifndef PKB_LIB_RUNNER_RANDOMINPUTS_H
#define PKB_LIB_RUNNER_RANDOMINPUTS_H

#include "Program.h"
#include "pkb/Evaluator.h"

namespace mlir::pkb {

/// Floats are bell-shaped around zero with a standard deviation of 1. For one
/// operand of each GEMM it is 1/sqrt(K), as for a network's weights: otherwise
/// a chain of GEMMs would overflow f16. Of an f8E8M0FNU it is the exponent that
/// is bell-shaped. Integers keep to findIntegerRanges, or else have any sign
/// and any number of bits.
class RandomInputs {
public:
  RandomInputs(const Program &program, uint64_t seed);

  /// Returns the arguments of `ranks` in call number `call`. A tensor depends
  /// only on the seed, the call, its position and, unless it is replicated, its
  /// rank. So every process can make those of any other.
  CallTensors make(int64_t call, ArrayRef<int> ranks) const;

private:
  HostTensor make(int64_t call, int rank, BlockArgument argument) const;

  const Program &program;
  uint64_t seed;
  DenseMap<Value, double> deviations;
  DenseMap<Value, IntegerRange> ranges;
};

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_RANDOMINPUTS_H
