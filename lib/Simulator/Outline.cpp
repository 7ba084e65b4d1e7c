//===- Outline.cpp - The part of a kernel that the proof runs -------------===//

#include "Outline.h"
#include "Flattener.h"
#include "OpError.h"
#include "Rings.h"

#include "llvm/ADT/BitVector.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::BitVector;

namespace {

/// Drops the instructions that the proof does not depend on.
class Pruner {
public:
  Pruner(const Kernel &kernel, Outline::Purpose purpose)
      : keepsWork(purpose == Outline::Purpose::Timing),
        needed(kernel.constants.size()),
        forward(keepsWork ? BitVector(kernel.barriers.size())
                          : findForwardBarriers(kernel)) {
    for (const Kernel::Queue &queue : kernel.queues)
      need({queue.begin, queue.end});
  }

  /// Prunes until loops have brought no more registers into need.
  Code run(const Code &code) {
    while (true) {
      size_t count = needed.count();
      Code kept = prune(code);
      if (needed.count() == count)
        return kept;
    }
  }

  bool needsAny(ArrayRef<ScalarRegister> scalars) const {
    return llvm::any_of(scalars, [&](ScalarRegister r) { return needed[r]; });
  }

private:
  static bool isWork(const Instruction &instruction) {
    return (instruction.getIf<Pointwise>() ||
            isa<tile::ArgsortOp, tile::MmaOp, tile::ReduceOp, tile::ScanOp>(
                instruction.op)) &&
           instruction.op->getParentOfType<tile::WorkOp>();
  }

  /// Whether `instruction` is a read of anywhere in a buffer, and so is another
  /// that follows with no synchronisation in between. `later` is in reverse.
  static bool isCovered(const Instruction &instruction, const Code &later) {
    const auto *read = instruction.getIf<Access>();
    if (!read || !read->isAnywhere)
      return false;
    for (const Instruction &next : llvm::reverse(later)) {
      const auto *other = next.getIf<Access>();
      if (other && other->isAnywhere && other->buffer == read->buffer)
        return true;
      if (!other && !next.getIf<Arithmetic>())
        break;
    }
    return false;
  }

  Code prune(const Code &code) {
    Code kept;
    for (Instruction instruction : llvm::reverse(code)) {
      if (!keepsWork && isCovered(instruction, kept))
        continue;
      if ((keepsWork && isWork(instruction)) ||
          std::visit([&](auto &action) { return keep(action); },
                     instruction.action))
        kept.push_back(std::move(instruction));
    }
    std::ranges::reverse(kept);
    return kept;
  }

  bool need(ArrayRef<ScalarRegister> scalars) {
    for (ScalarRegister scalar : scalars)
      needed.set(scalar);
    return true;
  }

  bool keep(Arithmetic &arithmetic) {
    return needed[arithmetic.result] && need(arithmetic.operands);
  }
  bool keep(Lookup &lookup) {
    return needed[lookup.result] && need(lookup.index);
  }
  bool keep(Extract &extract) { return needed[extract.result]; }
  bool keep(Loop &loop) {
    loop.body = prune(loop.body);
    return !loop.body.empty() && need({loop.begin, loop.end, loop.step});
  }
  bool keep(Branch &branch) {
    branch.thenCode = prune(branch.thenCode);
    branch.elseCode = prune(branch.elseCode);
    return !(branch.thenCode.empty() && branch.elseCode.empty()) &&
           need(branch.condition);
  }
  bool keep(Work &work) {
    work.body = prune(work.body);
    return true;
  }
  bool keep(Access &access) {
    return access.isAnywhere ||
           need({access.offset, access.rowBegin, access.rowEnd,
                 access.columnBegin, access.columnEnd, access.owner});
  }
  bool keep(IndexedAccess &access) { return need({access.begin, access.end}); }
  bool keep(AsyncCopy &copy) {
    return copy.isAnywhere || need({copy.batch, copy.row, copy.column});
  }
  bool keep(Arrive &arrive) { return forward[arrive.barriers]; }
  bool keep(Await &await) { return forward[await.barriers]; }
  static bool keep(Fence &) { return true; }
  bool keep(Signal &signal) { return need({signal.index, signal.owner}); }
  bool keep(Wait &wait) { return need(wait.first) && need(wait.counts); }
  template <typename OnValues>
  static bool keep(OnValues &) {
    return false;
  }

  bool keepsWork;
  BitVector needed, forward;
};

} // namespace

template <typename Kind>
static bool holds(const Code &code) {
  bool found = false;
  walk(code, [&](const Instruction &instruction) {
    found |= instruction.getIf<Kind>() != nullptr;
  });
  return found;
}

/// The reason why the proof cannot follow an instruction that it needs, if any.
static const char *findObstacle(const Instruction &instruction,
                                const Pruner &pruner) {
  if (instruction.getIf<Extract>())
    return "decides an address, a flag or a rank from data";
  if (const auto *work = instruction.getIf<Work>())
    return pruner.needsAny(work->carried)
               ? "carries a value that decides an address, a flag or a rank"
               : nullptr;
  if (instruction.getIf<Arithmetic>() || instruction.getIf<Lookup>() ||
      instruction.getIf<Loop>() || instruction.getIf<Branch>() ||
      instruction.op->getParentOfType<tile::WorkOp>())
    return nullptr;
  return "expected to be inside a pkb_tile.work";
}

llvm::Expected<Outline> Outline::create(const Kernel &kernel, Purpose purpose) {
  // No two roles share a register, so they can be pruned and run as one.
  Code code = kernel.prologue;
  for (const Code &role : kernel.roles) {
    std::optional<unsigned> latest;
    for (const Instruction &instruction : role) {
      const auto *work = instruction.getIf<Work>();
      if (work && std::exchange(latest, work->queue) >= work->queue)
        return makeError(instruction.op, "expected its role to visit queues "
                                         "once, in the order of their ops");
    }
    llvm::append_range(code, role);
  }
  if (llvm::Error error = flatten(kernel, code).moveInto(code))
    return error;
  Pruner pruner(kernel, purpose);
  code = pruner.run(code);

  Outline outline;
  outline.purpose = purpose;
  std::vector<Remark> obstacles;
  walk(code, [&](const Instruction &instruction) {
    if (const char *obstacle = findObstacle(instruction, pruner))
      obstacles.emplace_back(instruction.op, obstacle);
    const auto *loop = instruction.getIf<Loop>();
    if (!loop || holds<Loop>(loop->body) || pruner.needsAny(loop->carried))
      return;
    std::array kinds = {holds<Access>(loop->body) ||
                            holds<IndexedAccess>(loop->body),
                        holds<Arrive>(loop->body), holds<Await>(loop->body)};
    if (llvm::count(kinds, true) <= 1)
      outline.simpleLoops.insert(instruction.op);
  });
  if (!obstacles.empty())
    return makeError({obstacles.front()});

  outline.loops.resize(kernel.queues.size());
  for (Instruction &instruction : code) {
    const auto *work = instruction.getIf<Work>();
    (work ? outline.loops[work->queue] : outline.prologue)
        .push_back(std::move(instruction));
  }
  return outline;
}
