//===- Rings.cpp - Finds the rings of a kernel ----------------------------===//

#include "Rings.h"
#include "OpError.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::BitVector;

/// Finds the parity of each barriers' first await by running every instruction
/// once, in the order of the text.
BitVector sim::findForwardBarriers(const Kernel &kernel) {
  BitVector awaited(kernel.barriers.size());
  BitVector backward(kernel.barriers.size());
  std::vector<int64_t> scalars = kernel.constants;
  auto visit = [&](const Instruction &instruction) {
    if (const auto *arithmetic = instruction.getIf<Arithmetic>()) {
      auto [a, b, c] = arithmetic->operands;
      scalars[arithmetic->result] =
          arithmetic->apply(scalars[a], scalars[b], scalars[c]).value_or(0);
    } else if (const auto *loop = instruction.getIf<Loop>()) {
      scalars[loop->index] = scalars[loop->begin];
    } else if (const auto *await = instruction.getIf<Await>()) {
      if (!awaited[await->barriers] && (scalars[await->parity] & 1))
        backward.set(await->barriers);
      awaited.set(await->barriers);
    } else if (const auto *arrive = instruction.getIf<Arrive>()) {
      // An arrival outside any item puts the rounds ahead of the items.
      if (!instruction.op->getParentOfType<tile::WorkOp>())
        backward.set(arrive->barriers);
    }
  };
  walk(kernel.prologue, visit);
  for (const Code &role : kernel.roles)
    walk(role, visit);
  return awaited.reset(backward);
}

/// A filler awaits an empty slot, and its next arrival makes that one full.
static std::vector<Ring> pairBarriers(const Kernel &kernel) {
  BitVector forward = findForwardBarriers(kernel);
  BitVector taken(kernel.barriers.size());
  std::vector<Ring> rings;
  for (auto [index, role] : llvm::enumerate(kernel.roles)) {
    std::optional<unsigned> empty;
    walk(role, [&, filler = unsigned(index)](const Instruction &instruction) {
      if (const auto *await = instruction.getIf<Await>())
        empty = await->barriers;
      const auto *arrive = instruction.getIf<Arrive>();
      if (!arrive || !empty || forward[*empty] || taken[*empty] ||
          !forward[arrive->barriers] || taken[arrive->barriers])
        return;
      taken.set(*empty).set(arrive->barriers);
      rings.push_back({arrive->barriers, *empty, filler, filler,
                       kernel.barriers[*empty].slots});
    });
  }
  return rings;
}

/// Gives each ring its drainer, and the memory that its filler writes.
static void findUses(const Kernel &kernel, Ring &ring) {
  for (auto [index, role] : llvm::enumerate(kernel.roles)) {
    bool isFilling = false;
    walk(role, [&, index = index](const Instruction &instruction) {
      if (const auto *await = instruction.getIf<Await>()) {
        isFilling = await->barriers == ring.empty;
        if (await->barriers == ring.full)
          ring.drainer = index;
      } else if (const auto *copy = instruction.getIf<AsyncCopy>()) {
        if (copy->barriers == ring.full)
          ring.shared.push_back(copy->shared);
      } else if (const auto *note = instruction.getIf<Note>()) {
        if (note->isWrite && isFilling)
          ring.notes.push_back(note->notes);
      }
    });
  }
}

namespace {

/// Says what is wrong with an instruction of one role, if anything is.
struct Ownership {
  /// Whether one ring `has` what this role uses, with the role at its `end`.
  bool isOwn(unsigned Ring::*end, int64_t slots,
             function_ref<bool(const Ring &)> has) const {
    auto found = llvm::make_filter_range(rings, has);
    return llvm::hasSingleElement(found) && (*found.begin()).*end == role &&
           found.begin()->slots == slots;
  }
  bool isOwnBarriers(unsigned Ring::*end, unsigned Ring::*side,
                     unsigned barriers) const {
    return isOwn(end, kernel.barriers[barriers].slots,
                 [&](const Ring &ring) { return ring.*side == barriers; });
  }
  bool isOwnShared(unsigned Ring::*end, unsigned shared) const {
    return isOwn(end, kernel.shared[shared].slots, [&](const Ring &ring) {
      return llvm::is_contained(ring.shared, shared);
    });
  }

  StringRef operator()(const Await &await) const {
    return isOwnBarriers(&Ring::filler, &Ring::empty, await.barriers) ||
                   isOwnBarriers(&Ring::drainer, &Ring::full, await.barriers)
               ? ""
               : "barriers of a ring between its role and another";
  }
  StringRef operator()(const Arrive &arrive) const {
    if (arrive.warps != kernel.barriers[arrive.barriers].arrivals)
      return "barriers whose arrivals are its role's warps";
    return isOwnBarriers(&Ring::filler, &Ring::full, arrive.barriers) ||
                   isOwnBarriers(&Ring::drainer, &Ring::empty, arrive.barriers)
               ? ""
               : "barriers of a ring between its role and another";
  }
  StringRef operator()(const AsyncCopy &copy) const {
    return isOwnShared(&Ring::filler, copy.shared) &&
                   isOwnBarriers(&Ring::filler, &Ring::full, copy.barriers)
               ? ""
               : "the slots of one ring, which its role fills";
  }
  StringRef operator()(const Product &product) const {
    return isOwnShared(&Ring::drainer, product.rhs) &&
                   (product.lhsInRegisters ||
                    isOwnShared(&Ring::drainer, product.lhs))
               ? ""
               : "the slots of rings that its role drains";
  }
  StringRef operator()(const Note &note) const {
    return isOwn(note.isWrite ? &Ring::filler : &Ring::drainer,
                 kernel.notes[note.notes],
                 [&](const Ring &ring) {
                   return llvm::is_contained(ring.notes, note.notes);
                 })
               ? ""
               : "notes that one ring guards";
  }
  StringRef operator()(const auto &) const { return ""; }

  const Kernel &kernel;
  ArrayRef<Ring> rings;
  size_t role;
};

} // namespace

/// A multicast writes to the other block's slot. So its ring must have both
/// blocks hand that back, and go round only in the items that they pair. What
/// is wrong with an instruction in that respect, if anything is.
static StringRef checkPairing(const Kernel &kernel, ArrayRef<Ring> rings,
                              const Instruction &instruction) {
  const auto *arrive = instruction.getIf<Arrive>();
  const auto *copy = instruction.getIf<AsyncCopy>();
  if (copy && copy->isMulticast && llvm::none_of(rings, [&](const Ring &ring) {
        return ring.full == copy->barriers &&
               kernel.barriers[ring.empty].isPaired;
      }))
    return "a ring whose slots both blocks of a pair hand back";
  if (!arrive || !kernel.barriers[arrive->barriers].isPaired)
    return "";
  auto loop = instruction.op->getParentOfType<tile::WorkOp>();
  auto queue = loop ? loop.getQueue().getDefiningOp<tile::QueueOp>() : nullptr;
  const Ring *ring = llvm::find_if(
      rings, [&](const Ring &each) { return each.empty == arrive->barriers; });
  bool multicasts = false;
  if (ring != rings.end())
    walk(kernel.roles[ring->filler], [&](const Instruction &filling) {
      const auto *fill = filling.getIf<AsyncCopy>();
      multicasts |= fill && fill->isMulticast && fill->barriers == ring->full;
    });
  return queue && queue.getPaired() && multicasts
             ? ""
             : "paired barriers to hand back a multicast's slots, in a paired "
               "queue";
}

llvm::Expected<std::vector<Ring>> sim::findRings(const Kernel &kernel) {
  std::vector<Ring> rings = pairBarriers(kernel);
  for (Ring &ring : rings)
    findUses(kernel, ring);

  std::vector<Remark> problems;
  for (auto [index, role] : llvm::enumerate(kernel.roles)) {
    Ownership ownership{kernel, rings, index};
    walk(role, [&](const Instruction &instruction) {
      StringRef expected = std::visit(ownership, instruction.action);
      if (expected.empty())
        expected = checkPairing(kernel, rings, instruction);
      if (isa<tile::ArriveOp, tile::AwaitOp>(instruction.op) &&
          !instruction.op->getParentOfType<tile::WorkOp>())
        expected = "to be inside a pkb_tile.work";
      if (!expected.empty())
        problems.emplace_back(instruction.op, "expected {0}", expected);
    });
  }
  if (!problems.empty())
    return makeError({problems.front()});

  // The roles then form trees, so only a parent and its child can deadlock.
  for (const Ring &ring : rings)
    for (const Ring &other : rings)
      if (ring.drainer <= ring.filler ||
          (other.drainer == ring.drainer && other.filler != ring.filler))
        return makeError(kernel.op,
                         "expected role {0} to drain the rings of only one "
                         "role, which comes before it",
                         ring.drainer);
  return rings;
}
