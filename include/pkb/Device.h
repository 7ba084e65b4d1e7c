//===- Device.h - Where a compiled program runs -----------------*- C++ -*-===//
//
// The one interface behind which the simulator and CUDA both sit.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_DEVICE_H
#define PKB_DEVICE_H

#include "pkb/HostTensor.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace mlir::pkb {

/// One program, loaded for the ranks that this process drives.
///
/// Calls that are enqueued together run back to back. Each rank takes them in
/// order, but nothing outside the program's own protocol keeps one rank from
/// being a call ahead of another.
class Device {
public:
  virtual ~Device() = default;

  /// The ranks that this process drives, in rising order. Arguments and results
  /// have one entry for each.
  virtual llvm::SmallVector<int> getLocalRanks() const = 0;

  /// Adds a call without waiting for it. Ranks may differ in their signatures:
  /// each gives the arguments that it has, and gets the results that it has.
  virtual llvm::Error enqueue(CallTensors arguments) = 0;

  /// Finishes the calls enqueued since the last wait, and returns the results
  /// of each, oldest first. After an error, such as an index out of range, the
  /// device is of no further use.
  virtual llvm::Expected<std::vector<CallTensors>> wait() = 0;
};

} // namespace mlir::pkb

#endif // PKB_DEVICE_H
