//===- KernelInterface.h - What a kernel needs from the host ----*- C++ -*-===//
//
// The lowering reads parameters and state words where these say, and the
// artifact tells the runtime to put them there.
//
// Whatever places a kernel in its program is a parameter: its tensors, and its
// offsets in the workspace and the state. So the layers of a model, which
// differ in nothing else, can share one function.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_KERNELINTERFACE_H
#define PKB_KERNELINTERFACE_H

#include "Tile/TileOps.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::pkb {

/// On a lowered module, a dictionary from each kernel that has no function of
/// its own name to the function that it shares.
constexpr StringLiteral kSharedFunctionsAttrName = "pkb_tile.shared_functions";

/// What the kernels of a program have in common. Its state, which outlives a
/// call, is counters and then epochs, in 32-bit words.
class ProgramInterface {
public:
  explicit ProgramInterface(tile::ProgramOp program);

  template <typename MemberOp>
  MemberOp lookup(FlatSymbolRefAttr name) const {
    return symbols.lookup<MemberOp>(name.getAttr());
  }

  /// A kernel's place among the program's.
  int64_t getIndex(tile::KernelOp kernel) const { return epochs.at(kernel); }

  /// Whether a call can miss a deadline or fail a check.
  bool canFail() const { return isFallible; }
  /// The descriptions of the checks, each once.
  auto getChecks() const { return llvm::make_first_range(checks); }
  int64_t getIndex(tile::CheckOp check) const {
    return checks.lookup(check.getDescription());
  }

  /// A 64-bit time, until which the rank's outgoing link is booked.
  static constexpr int64_t kLinkClockWord = 0;

  int64_t getCounterWords() const { return counterWords; }
  int64_t getEpochWords() const { return epochWords; }

  /// A kernel's first counter says how many roles of its blocks have ended. One
  /// for each of its queues follows.
  int64_t getFirstCounter(tile::KernelOp kernel) const {
    return counters.at(kernel);
  }
  /// The number of the latest call in which a kernel ended.
  int64_t getEpochWord(tile::KernelOp kernel) const {
    return counterWords + epochs.at(kernel);
  }
  int64_t getFirstWord(tile::FlagsOp flags) const {
    return counterWords + epochs.at(flags);
  }

private:
  SymbolTable symbols;
  bool isFallible = false;
  llvm::MapVector<StringRef, int64_t> checks;
  DenseMap<Operation *, int64_t> counters, epochs;
  int64_t counterWords = 2, epochWords = 0;
};

/// A parameter after the first, which `kernel_abi.h` describes.
struct KernelParameter {
  /// A tensor map, of two dimensions if it has no batches. All numbers count
  /// elements.
  struct Matrix {
    uint64_t offset, rows, columns, pitch, batches, batchPitch, boxRows,
        boxColumns;
    bool operator==(const Matrix &) const = default;
  };

  bool operator==(const KernelParameter &) const = default;

  /// Without it, the parameter is the 64-bit `constant`.
  tile::BufferOp buffer;
  /// Without it, the parameter points to an argument or result.
  std::optional<Matrix> matrix;
  int64_t constant = 0;
};

class KernelInterface {
public:
  KernelInterface(tile::KernelOp kernel, const ProgramInterface &program);

  ArrayRef<KernelParameter> getParameters() const { return parameters; }

  /// The parameter that `op` of the kernel needs:
  ///
  ///   load, store, gather   the tensor, or the byte offset in the workspace
  ///   copy_async            the tensor map, or as for a load without TMA
  ///   signal, wait          the first word of the flags
  ///   check                 its index in the program
  size_t getIndex(Operation *op) const { return indices.at(op); }

  /// Whether the kernel claims items, or must know of a failure. It then reads
  /// state words as it starts, and puts them in order as it ends.
  bool hasState() const { return isStateful; }
  /// The parameters that hold such a kernel's first counter and its epoch word.
  size_t getCountersIndex() const { return parameters.size() - 2; }
  size_t getEpochIndex() const { return parameters.size() - 1; }

  /// Whether it has neither state nor a pipeline to set up. The GPU then deals
  /// out items better than a loop does, a block for each.
  bool isLight() const { return !isAmpere && !isStateful && hasOneRole; }
  /// Whether it may start before any earlier work on its stream has ended. It
  /// waits for that by itself, and not even a load of an argument can pass the
  /// wait, since each depends on a claim.
  bool startsEarly() const { return !isAmpere && claimsAllItems; }

private:
  SmallVector<KernelParameter, 0> parameters;
  DenseMap<Operation *, size_t> indices;
  bool isStateful = false, hasOneRole, claimsAllItems;
  /// Such code has no TMA, and cannot wait for the launch before it.
  bool isAmpere;
};

} // namespace mlir::pkb

#endif // PKB_KERNELINTERFACE_H
