//===- Executor.h - Enqueues one rank's plan --------------------*- C++ -*-===//
//
// Everything that a call needs is made when the program is loaded: the module,
// the events and the storage of each kernel's parameters.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_EXECUTOR_H
#define PKB_RUNTIME_EXECUTOR_H

#include "Group.h"
#include "Operands.h"

#include <span>

namespace pkb::runtime {

class Executor {
public:
  /// Loads the code. Involves no other rank.
  Executor(Group &group, Rank &rank, const artifact::ProgramT &program,
           const artifact::VariantT &variant);

  /// Points the kernels at the program's memory, and sets its epochs.
  void bind(Workspace &shared, const Symmetric &states);

  /// Enqueues the plan. If that fails half way, so does the group.
  void call(std::span<const void *const> argumentPointers,
            std::span<const void *const> resultPointers, CUstream stream);

  void abandon() { resources.abandon(); }

private:
  /// The value of one parameter.
  struct Slot {
    CUtensorMap tensorMap = {};
    /// An address or a constant.
    uint64_t value = 0;
  };

  /// Empty if the rank's plan never launches it.
  struct Kernel {
    CUfunction function = nullptr;
    std::vector<Slot> slots;
    /// For a launch: the context, and then each slot's value.
    std::vector<void *> parameters;
  };

  struct Step {
    /// Recorded after the step, if the other stream waits for it.
    CUevent done = nullptr;
    /// The latest step of the other stream that must be complete, if any.
    CUevent after = nullptr;
    /// The watchdog's name for a transfer.
    uint32_t ticket = 0;
  };

  void loadKernels();
  void prepareSteps();
  uint32_t registerTransfer(const artifact::TransferT &transfer);
  void prepareClosing();

  CUdeviceptr getWorkspace() const { return workspace->memory[rank.index]; }
  uint64_t getValue(const artifact::ParameterT &parameter) const;
  void setParameters();
  void enqueuePlan(CUstream stream);
  void enqueue(const artifact::LaunchT &launch, CUstream stream,
               bool followsLaunch);
  void enqueue(const artifact::CopyT &copy) const;
  void enqueueClosing(CUstream stream);

  Group &group;
  Rank &rank;
  const artifact::ProgramT &program;
  const artifact::VariantT &variant;
  const artifact::PlanT &plan;
  Resources resources;
  Operands arguments, results;

  abi::LaunchHeader header = {};
  /// Parameter 0.
  std::vector<uint64_t> context;
  std::vector<abi::PeerMemory> peers;
  Workspace *workspace = nullptr;
  std::vector<Kernel> kernels;
  std::vector<Step> steps;

  /// Null if the plan has only launches.
  CUstream secondStream = nullptr;
  CUevent fork = nullptr;
  CUevent join = nullptr;

  /// Through NCCL a kernel cannot tell its peers that it has failed, and they
  /// would take what it sent for good. Nor do they notice that they have called
  /// another program. So a call may end by gathering every rank's `Closing`.
  struct {
    /// The watchdog's name for it, or 0 if the program has no transfer.
    uint32_t ticket = 0;
    CUdeviceptr gathered = 0;
    Mapped<Closing> copy;
  } closing;
  /// The program's place among those that the group has loaded, from 1 on.
  uint32_t number;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_EXECUTOR_H
