//===- Signature.h - What a program takes and gives -------------*- C++ -*-===//

#ifndef PKB_LIB_RUNNER_SIGNATURE_H
#define PKB_LIB_RUNNER_SIGNATURE_H

#include "pkb/HostTensor.h"

#include <string>
#include <vector>

namespace mlir::pkb {

/// An argument or a result, with its key in tensor files.
struct NamedSpec {
  std::string name;
  TensorSpec spec;

  bool operator==(const NamedSpec &) const = default;
};

/// The arguments, or the results, of each rank of the world.
using WorldSpecs = std::vector<std::vector<NamedSpec>>;

struct Signature {
  int getWorldSize() const { return static_cast<int>(arguments.size()); }

  bool operator==(const Signature &) const = default;

  WorldSpecs arguments, results;
};

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_SIGNATURE_H
