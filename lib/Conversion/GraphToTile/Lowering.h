//===- Lowering.h - What the parts of the lowering share --------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_LOWERING_H
#define PKB_CONVERSION_GRAPHTOTILE_LOWERING_H

#include "Memory.h"

#include <map>

namespace mlir::pkb {

/// The jobs that a block's warps may have, in the order of their roles. A
/// courier signals what the computing warps have stored, and so keeps the slow
/// fence off them. The relay also does the early items of a map.
enum class Job : uint8_t { Load, Compute, Relay, Courier };

inline Job getJob(PhaseOp phase) {
  return phase.getAnchor() == Anchor::Relay ? Job::Relay : Job::Compute;
}

/// Builds one kernel, phase by phase.
class KernelEmitter : public Emitter {
public:
  KernelEmitter(tile::KernelOp kernel, Memory &memory);

  /// Builds an op in front of the roles.
  template <typename Op, typename... Args>
  Op declare(Args... args) {
    InsertionGuard guard(*this);
    moveToDeclarations();
    return Op::create(*this, args...);
  }

  /// Makes the queues that follow those of `phase`, and empty on other ranks.
  /// Without a phase they are all ranks'.
  void startPhase(PhaseOp phase);
  /// Declares a queue for the kernel's next `count` items. They count from 0.
  Value addQueue(int64_t count);

  /// Appends a loop over `queue` to the role that does `job` on `warps` warps.
  void work(Job job, int64_t warps, Value queue, function_ref<void(Int)> body);
  /// The same, carrying `counters` from item to item. They are left as the loop
  /// ends, for a later loop of the role. A null one starts at 0.
  void work(Job job, int64_t warps, Value queue,
            MutableArrayRef<Value> counters,
            function_ref<void(Int, MutableArrayRef<Int>)> body);

  /// Replaces the latest queues, one for each of `phases`, by one in which
  /// their items take turns.
  void interleave(ArrayRef<PhaseOp> phases);

  /// The items of all queues so far.
  int64_t getItems() const { return items; }

  Memory &memory;

private:
  void moveToDeclarations();

  tile::KernelOp kernel;
  PhaseOp current;
  std::map<Job, tile::RoleOp> roles;
  DenseMap<Value, int64_t> queueSizes;
  int64_t items = 0;
};

/// Checks that `function` is fused for `transport`, by decisions that fit
/// together.
LogicalResult checkFused(func::FuncOp function, tile::Transport transport);

/// The warps that compute a phase.
int64_t getWarps(PhaseOp phase);

/// Tells the peers, as the kernel's first item, that they may put.
void emitAnnouncements(KernelEmitter &b, KernelOp kernel);
/// Waits, as its last item, for the peers' accesses that may still go on.
void emitFinalWaits(KernelEmitter &b, KernelOp kernel);
/// Whether `rank` has any item of `kernel` to run over peer memory.
bool takesPart(Memory &memory, KernelOp kernel, int64_t rank);

/// Add a phase's queue and loops to a kernel.
void emitAttentionPhase(KernelEmitter &b, PhaseOp phase);
void emitDotPhase(KernelEmitter &b, PhaseOp phase);
void emitMapPhase(KernelEmitter &b, PhaseOp phase);

class GemmPipeline;

/// Adds those of a kernel's `gemm` phases, which share shared memory.
class GemmPhases {
public:
  explicit GemmPhases(KernelEmitter &b);
  ~GemmPhases();

  void emit(PhaseOp phase);

private:
  KernelEmitter &b;
  std::unique_ptr<GemmPipeline> pipeline;
};

/// Where the items of a phase lie among those of its kernel.
struct PhaseItems {
  PhaseOp phase;
  tile::KernelOp kernel;
  int64_t begin, end;
};

/// Adds the plans that launch `phases` to their program.
void emitPlans(tile::ProgramOp program, ArrayRef<PhaseItems> phases,
               Memory &memory, Declarations &declarations);

/// The report's names for the ops of the graph that `kernel` runs.
SmallVector<StringRef> getOpNames(KernelOp kernel);
/// The report's entry for each collective.
ArrayAttr describeCollectives(func::FuncOp function, tile::Transport transport);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_LOWERING_H
