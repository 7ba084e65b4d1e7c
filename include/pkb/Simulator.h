//===- Simulator.h - Runs the tile level on the host ------------*- C++ -*-===//
//
// Executes a tile program for all its ranks in one process. A seeded scheduler
// interleaves ranks, streams, blocks, roles and asynchronous work, and memory
// that nobody has written holds NaN, so a missing wait shows in the results.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_H
#define PKB_SIMULATOR_H

#include "pkb/Device.h"

#include "mlir/IR/BuiltinOps.h"

#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace mlir::pkb {

/// Some progress of one rank.
struct SimulatorEvent {
  enum class Kind : uint8_t {
    /// A role has ended item `value` of the pkb_tile.work `op`.
    ItemFinished,
    /// The pkb_tile.mma `op` has started in item `value`.
    ProductStarted,
    /// The pkb_tile.mma_result `op` has given its tile in item `value`.
    ProductDone,
    /// The pkb_tile.store `op` has put `value` bytes on another rank.
    BytesPut,
    /// The pkb_tile.transfer `op` has started to send `value` bytes.
    TransferStarted,
  };

  Kind kind;
  int rank;
  Operation *op;
  int64_t value;
};

struct SimulatorOptions {
  /// Chooses the schedule. The results of a sound program do not depend on it.
  uint64_t seed = 0;
  /// A rank that moves only while no other rank can.
  std::optional<int> lateRank;
  /// A rank that moves only so many times, and by default never starts a call.
  std::optional<int> stoppedRank;
  int64_t movesBeforeStop = 0;
  /// The most blocks that a launch runs at once.
  int residentBlocks = 3;
  /// What flags hold at the start. Calls count up from it, and wrap.
  uint32_t firstEpoch = 0;
  /// If set, hears of each event as it happens.
  std::function<void(const SimulatorEvent &)> observer;
};

/// Fails if this process cannot hold so many bytes. Linux would grant them, and
/// end some process once they are touched.
llvm::Error checkSimulatorMemory(double bytes);

/// Loads the one pkb_tile.program of `module`, whose workspace is planned. The
/// module must outlive the device.
///
/// Device::wait fails on a pkb_tile.check, an access outside its buffer, a
/// broken promise of alignment, misuse of a pipeline's slots, and when no rank
/// can go on.
llvm::Expected<std::unique_ptr<Device>>
createSimulator(ModuleOp module, const SimulatorOptions &options = {});

/// Loads the programs of one group, which share a workspace, and gives a device
/// for each. Ranks take calls in the order in which they were enqueued on any
/// of the devices.
llvm::Expected<std::vector<std::unique_ptr<Device>>>
createSimulators(ArrayRef<ModuleOp> modules, const SimulatorOptions &options);

} // namespace mlir::pkb

#endif // PKB_SIMULATOR_H
