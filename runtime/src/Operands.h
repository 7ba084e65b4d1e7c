//===- Operands.h - One rank's tensors in a call ----------------*- C++ -*-===//
//
// Kernels read and write 16 bytes at a time, and callers may pass a view that
// starts at any element. Such a tensor is staged: the kernels get an aligned
// copy, which is allocated, filled, copied back and freed in stream order.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_OPERANDS_H
#define PKB_RUNTIME_OPERANDS_H

#include "Rank.h"
#include "pkb/artifact.h"

#include <span>

namespace pkb::runtime {

using Tensors = std::vector<std::unique_ptr<artifact::TensorT>>;

/// The arguments, or the results, of a program as one rank passes them.
class Operands {
public:
  enum class Kind : uint8_t { Argument, Result };

  Operands(Kind kind, const Tensors &tensors, const Rank &rank);

  /// Takes the pointers of the next call, or refuses them.
  void set(std::span<const void *const> pointers);

  /// Enqueue these before and after the call's kernels.
  void stage(CUstream stream);
  void unstage(CUstream stream);

  /// Gives each staged result the one of `arguments` that it updates.
  void fillFrom(const Operands &arguments, CUstream stream) const;

  /// Where kernels find tensor `index` of the program, or 0 if the rank lacks
  /// it.
  CUdeviceptr getAddress(size_t index) const { return addresses[index]; }

private:
  struct Operand {
    const artifact::TensorT *tensor;
    /// Among the tensors of all ranks.
    size_t index;
    uint64_t bytes;
    /// What the caller passed.
    CUdeviceptr given = 0;
  };

  Kind kind;
  const Rank &rank;
  std::vector<Operand> operands;
  std::vector<CUdeviceptr> addresses;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_OPERANDS_H
