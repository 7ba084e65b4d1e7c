//===- CudaDevice.h - A device over the runtime's C interface ---*- C++ -*-===//

#ifndef PKB_LIB_RUNNER_CUDADEVICE_H
#define PKB_LIB_RUNNER_CUDADEVICE_H

#include "Signature.h"
#include "pkb/Device.h"
#include "pkb/artifact.h"
#include "pkb/internal.h"

#include <memory>
#include <optional>

namespace mlir::pkb {

/// Returns how many GPUs there are, or why there is none.
llvm::Expected<int> countGpus();

/// Returns the rank that torchrun or mpirun gave this process, or nothing if
/// neither started it. Fails unless the launch has `worldSize` ranks.
llvm::Expected<std::optional<int>> getLauncherRank(int worldSize);

/// Lends one group to a series of programs, since making a CUDA context takes
/// far longer than checking a small program does.
class SharedGroup {
public:
  /// Returns a sound group that holds `launcherRank` if there is one, and
  /// otherwise every rank. `options` must be the same each time.
  llvm::Expected<std::shared_ptr<pkb_group>>
  get(int worldSize, std::optional<int> launcherRank,
      const pkb_group_options &options);

  /// Whether a failed group could not be replaced. After a kernel has crashed,
  /// CUDA does nothing more in that process.
  bool isLost() const { return lost; }

private:
  std::shared_ptr<pkb_group> group;
  int size = 0;
  bool lost = false;
};

/// Runs an artifact on GPUs. Each result starts as NaN and lies between guard
/// bytes, and a call that changes one of those is an error.
class CudaDevice final : public Device {
public:
  /// `ranks` are those that `group` holds.
  static llvm::Expected<std::unique_ptr<CudaDevice>>
  load(std::shared_ptr<pkb_group> group, llvm::ArrayRef<int> ranks,
       llvm::ArrayRef<uint8_t> artifact, const Signature &signature);

  llvm::SmallVector<int> getLocalRanks() const override { return ranks; }
  llvm::Error enqueue(CallTensors arguments) override;
  llvm::Expected<std::vector<CallTensors>> wait() override;

  std::shared_ptr<pkb_group> getGroup() const { return group; }
  ::pkb::artifact::Transport getTransport() const {
    return static_cast<::pkb::artifact::Transport>(
        pkb_internal_program_transport(program.get()));
  }

  /// Returns the median seconds of `samples` calls on the slowest local rank.
  /// No call may be pending.
  llvm::Expected<double> measure(CallTensors arguments, int64_t samples);

private:
  /// The memory of one call: for each local rank, a block that holds all its
  /// arguments and results.
  using Blocks = llvm::SmallVector<uint8_t *>;

  /// Places in one rank's block.
  struct Layout {
    Layout(llvm::ArrayRef<NamedSpec> arguments,
           llvm::ArrayRef<NamedSpec> results);

    std::vector<NamedSpec> results;
    llvm::SmallVector<int64_t> argumentOffsets, resultOffsets;
    /// The results and their guards fill the block from `resultsBegin` on.
    int64_t resultsBegin = 0, size = 0;
  };

  CudaDevice() = default;

  llvm::Error launch(const Blocks &blocks);
  llvm::Expected<RankTensors> download(int rank, const Layout &layout,
                                       const uint8_t *block);
  void freePending();

  llvm::SmallVector<int> ranks;
  /// One for each of `ranks`.
  std::vector<Layout> layouts;

  std::shared_ptr<pkb_group> group;
  std::unique_ptr<pkb_program, decltype(&pkb_program_destroy)> program{
      nullptr, pkb_program_destroy};
  std::vector<Blocks> pending;
};

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_CUDADEVICE_H
