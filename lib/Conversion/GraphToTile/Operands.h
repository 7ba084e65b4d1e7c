//===- Operands.h - The operands that ops fetch from memory -----*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_OPERANDS_H
#define PKB_CONVERSION_GRAPHTOTILE_OPERANDS_H

#include "Bands.h"

#include "pkb/Access.h"

namespace mlir::pkb {

/// Where an operand that `readsFromMemory` lies.
Storage locateOperand(Memory &memory, Value operand);

/// Has each thread of a role load the first element of `at` in such an operand.
Int loadCount(KernelEmitter &b, Value counts, const Footprint &at,
              int64_t warps);

/// Waits for all of the tensor that such an operand is a view of. Returns
/// whether there was anything to wait for.
bool awaitBase(KernelEmitter &b, Value operand);

/// Waits for a `footprint` of such an operand, with the same result.
bool awaitOperand(KernelEmitter &b, Value operand, const Footprint &footprint);

/// The size of the parts in which different ranks' flags announce `inner`, or
/// 0. Any size gives the right waits. That of the true parts gives the fewest.
int64_t getPartSize(Memory &memory, const InnerAxis &inner);

/// In the step after `count` others, which takes `span` of an axis of `size`:
/// runs `await` on the whole parts that the span touches, if it is the first
/// step or one in which a part begins.
void enterParts(Emitter &b, Int count, Span span, int64_t part, int64_t size,
                function_ref<void(Span)> await);

/// Starts to copy the tile at the start of `at` into a slot of shared memory.
tile::CopyAsyncOp copyTile(Emitter &b, Storage from, const Footprint &at,
                           Value into, Value slot, Value barriers);

/// The left or right operand of a GEMM.
struct Factor {
  Factor(GemmOp gemm, int64_t side);

  bool operator==(const Factor &other) const {
    return std::tie(value, side, innerAxis) ==
           std::tie(other.value, other.side, other.innerAxis);
  }

  /// What a `tile` of the product reads of it, for a span of K.
  Footprint getFootprint(const Footprint &tile, Span k) const;
  /// Runs `body` on the tensor that holds a `footprint`, and on where that is
  /// in it. A rank's own part of a gather may be read where it was sent from.
  void forSource(KernelEmitter &b, const Footprint &footprint,
                 function_ref<void(Value, const Footprint &)> body) const;

  /// In a loop over several terms, how far each one's factor starts from the
  /// earliest, in units of `unit` elements.
  struct Shifts {
    Int of(Emitter &b, Int term) const;

    int64_t earliest = 0, unit = 0;
    SmallVector<int32_t, 0> table;
  };

  Value value;
  int64_t side, innerAxis;
  /// Whether data decides which matrix is read, or which part of K.
  bool isByGroup, isCutAlongK;
  /// From the product to the first index along K.
  IndexMap map;
  std::optional<Shifts> shifts;
};

/// The loop along K of GEMMs that share one, and its waits.
///
/// Unless data decides the loop, a factor whose parts come from different ranks
/// along K is awaited part by part, just before the step that enters each. With
/// 3 parts of 96, on a rank that starts at 128:
///
///   step       128   192   256     0    64
///   waits for    1     2     -     0   0,1
///
/// A long sum whose terms differ only in where their factors start, as those of
/// a convolution do, is one loop as well. It goes through K for each in turn.
class InnerLoop {
public:
  InnerLoop(KernelEmitter &b, ArrayRef<GemmOp> gemms);
  /// The loop for all `terms` of a sum, if they are alike. Its GEMM is the
  /// last.
  static std::optional<InnerLoop> roll(KernelEmitter &b,
                                       ArrayRef<GemmOp> terms);

  ArrayRef<GemmOp> getGemms() const { return gemms; }
  /// Each of them once.
  ArrayRef<Factor> getFactors() const { return factors; }
  /// How far along K a step goes.
  int64_t getStep() const { return length; }
  /// How many steps the `band` takes, if each run takes the `least` or more.
  Int countSteps(const Band &band, int64_t least) const {
    return countStepsOfRun(band, least) * runs;
  }
  /// Runs `body` on those, each with its place among all steps.
  Emitter::Values
  forEachStep(const Band &band, int64_t least, ValueRange inits,
              function_ref<Emitter::Values(Int, ValueRange)> body) const;

  /// The term that the step after `count` others belongs to.
  Int getTerm(Int count) const { return count / getStepsOfTerm(); }

  /// Waits for the factors of `tile` that do not arrive along K.
  void start(const Footprint &tile) const;
  /// Waits for what else the step after `count` others reads, and returns its
  /// span of K.
  Span enterStep(const Footprint &tile, const Band &band, Int count) const;

private:
  int64_t getStepsOfTerm() const { return llvm::divideCeilSigned(k, length); }
  int64_t getSteps() const { return terms * getStepsOfTerm(); }
  Int countStepsOfRun(const Band &band, int64_t least) const {
    return max(min(getSteps() / runs, ceilDiv(band.depth, length)), least);
  }
  /// Returns whether there was anything to wait for.
  bool await(const Factor &factor, const Footprint &tile, Span span) const;
  void fenceCopies() const;

  KernelEmitter &b;
  SmallVector<GemmOp, 2> gemms;
  int64_t k, length, terms = 1, runs = 1;
  SmallVector<Factor, 0> factors;
  /// For each factor, the size along K of the parts that it arrives in, or 0.
  SmallVector<int64_t> parts;
  /// For each rank, its first step. Empty if all start at 0.
  SmallVector<int32_t> firstSteps;
};

/// The loops of a phase that multiplies, which run one after another: one for
/// each term of a sum, or else just one.
SmallVector<InnerLoop, 0> getInnerLoops(KernelEmitter &b, PhaseOp phase);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_OPERANDS_H
