//===- Turns.cpp - Checks how roles go round their rings ------------------===//

#include "OpError.h"
#include "Paths.h"
#include "Rings.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;

static Error expect(Operation *op, StringRef what, ScalarRegister scalar,
                    int64_t expected, const KnownScalars &known) {
  if (!known.contains(scalar))
    return makeError(op,
                     "expected {0} {1}, but it does not follow from its role's "
                     "place in the ring",
                     what, expected);
  if (known.at(scalar) != expected)
    return makeError(op, "expected {0} {1}, but found {2}", what, expected,
                     known.at(scalar));
  return Error::success();
}

/// Checks the await of `turn`, which counts twice round the ring, and moves on.
static Error takeTurn(Operation *op, const Await &await, const Ring &ring,
                      int64_t &turn, const KnownScalars &known) {
  if (Error error = expect(op, "slot", await.slot, turn % ring.slots, known))
    return error;
  bool parity = (turn >= ring.slots) != (await.barriers == ring.empty);
  turn = (turn + 1) % (2 * ring.slots);
  return expect(op, "parity", await.parity, parity, known);
}

namespace {

/// Watches the role that fills a ring.
struct Filler {
  struct State {
    auto operator<=>(const State &) const = default;

    int64_t turn = 0;
    /// Whether it has awaited a slot, and not yet arrived.
    bool holdsSlot = false;
    /// What it has announced, and not yet started to copy.
    int64_t missingBytes = 0;
  };

  bool select(const Instruction &instruction,
              SmallVector<ScalarRegister> &needed) const {
    if (const auto *await = instruction.getIf<Await>()) {
      if (await->barriers == ring.empty)
        needed.append({await->slot, await->parity});
      return true;
    }
    std::optional<ScalarRegister> slot = getSlot(instruction);
    if (slot)
      needed.push_back(*slot);
    return slot.has_value();
  }

  std::optional<ScalarRegister> getSlot(const Instruction &instruction) const {
    if (const auto *arrive = instruction.getIf<Arrive>())
      if (arrive->barriers == ring.full)
        return arrive->slot;
    if (const auto *copy = instruction.getIf<AsyncCopy>())
      if (copy->barriers == ring.full)
        return copy->slot;
    if (const auto *note = instruction.getIf<Note>())
      if (llvm::is_contained(ring.notes, note->notes))
        return note->slot;
    return std::nullopt;
  }

  static Error checkFilled(Operation *op, StringRef verb, const State &state) {
    if (state.holdsSlot)
      return makeError(op, "{0} before its role has arrived at the last slot",
                       verb);
    if (state.missingBytes != 0)
      return makeError(op, "{0} while a slot lacks {1} of its announced bytes",
                       verb, state.missingBytes);
    return Error::success();
  }

  Error step(const Instruction &instruction, State &state,
             const KnownScalars &known) const {
    Operation *op = instruction.op;
    if (const auto *await = instruction.getIf<Await>()) {
      if (Error error = checkFilled(op, "may block", state))
        return error;
      state.holdsSlot = await->barriers == ring.empty;
      return state.holdsSlot ? takeTurn(op, *await, ring, state.turn, known)
                             : Error::success();
    }
    if (const auto *copy = instruction.getIf<AsyncCopy>()) {
      state.missingBytes -= copy->bytes;
      if (state.missingBytes < 0)
        return makeError(op, "copies {0} bytes that no arrival has announced",
                         -state.missingBytes);
    } else if (!state.holdsSlot) {
      return makeError(op, "fills a slot that its role does not hold");
    } else if (const auto *arrive = instruction.getIf<Arrive>()) {
      state = {state.turn, false, arrive->warps * arrive->bytesPerWarp};
    }
    return expect(op, "slot", *getSlot(instruction),
                  (state.turn + ring.slots - 1) % ring.slots, known);
  }

  static Error endItem(Operation *work, const State &state) {
    return checkFilled(work, "may end an item", state);
  }

  const Ring &ring;
};

/// Watches the role that drains a ring.
struct Drainer {
  static constexpr size_t kMostProducts = 64;

  struct State {
    auto operator<=>(const State &) const = default;

    int64_t turn = 0;
    /// The slots that it has awaited and not handed back, the oldest first. If
    /// a product may still read one: how many have started after that.
    std::vector<std::optional<size_t>> held;
  };

  bool reads(const Product &product) const {
    return llvm::is_contained(ring.shared, product.rhs) ||
           (!product.lhsInRegisters &&
            llvm::is_contained(ring.shared, product.lhs));
  }

  bool select(const Instruction &instruction,
              SmallVector<ScalarRegister> &needed) const {
    size_t before = needed.size();
    if (const auto *await = instruction.getIf<Await>()) {
      if (await->barriers == ring.full)
        needed.append({await->slot, await->parity});
    } else if (const auto *arrive = instruction.getIf<Arrive>()) {
      if (arrive->barriers == ring.empty)
        needed.push_back(arrive->slot);
    } else if (const auto *note = instruction.getIf<Note>()) {
      if (llvm::is_contained(ring.notes, note->notes))
        needed.push_back(note->slot);
    } else if (const auto *product = instruction.getIf<Product>()) {
      if (reads(*product) && ring.slots > 1)
        needed.push_back(product->slot);
    }
    return needed.size() > before ||
           (!ring.shared.empty() &&
            isa<tile::MmaOp, tile::MmaResultOp, tile::MmaWaitOp>(
                instruction.op));
  }

  int64_t getOldestSlot(const State &state) const {
    return (state.turn + ring.slots - std::ssize(state.held)) % ring.slots;
  }

  /// Where a slot that `op` reads is among those that the role holds.
  llvm::Expected<size_t> findHeld(Operation *op, ScalarRegister slot,
                                  const State &state,
                                  const KnownScalars &known) const {
    int64_t read =
        ring.slots == 1 && isa<tile::MmaOp>(op) ? 0 : known.lookup_or(slot, -1);
    for (int64_t place : llvm::seq(std::ssize(state.held)))
      if (read == (getOldestSlot(state) + place) % ring.slots)
        return place;
    return makeError(op, "may read a slot that its role does not hold");
  }

  Error startProduct(Operation *op, const Product &product, State &state,
                     const KnownScalars &known) const {
    for (std::optional<size_t> &later : state.held)
      if (later)
        later = std::min(*later + 1, kMostProducts);
    if (!reads(product))
      return Error::success();
    llvm::Expected<size_t> place = findHeld(op, product.slot, state, known);
    if (place)
      state.held[*place] = 0;
    return place.takeError();
  }

  Error handBack(Operation *op, const Arrive &arrive, State &state,
                 const KnownScalars &known) const {
    if (state.held.empty())
      return makeError(op, "hands back a slot that its role does not hold");
    if (state.held.front())
      return makeError(op, "hands back a slot that a product may still read");
    if (arrive.bytesPerWarp != 0)
      return makeError(op, "announces bytes that no copy delivers");
    int64_t oldest = getOldestSlot(state);
    state.held.erase(state.held.begin());
    return expect(op, "slot", arrive.slot, oldest, known);
  }

  Error step(const Instruction &instruction, State &state,
             const KnownScalars &known) const {
    Operation *op = instruction.op;
    if (const auto *await = instruction.getIf<Await>()) {
      if (std::ssize(state.held) == ring.slots)
        return makeError(op, "may wait forever, since its role holds all the "
                             "ring's slots");
      state.held.emplace_back();
      return takeTurn(op, *await, ring, state.turn, known);
    }
    if (const auto *arrive = instruction.getIf<Arrive>())
      return handBack(op, *arrive, state, known);
    if (const auto *note = instruction.getIf<Note>())
      return findHeld(op, note->slot, state, known).takeError();
    if (const auto *product = instruction.getIf<Product>())
      return startProduct(op, *product, state, known);

    const auto *wait = instruction.getIf<ProductWait>();
    size_t pending =
        wait ? wait->pending : instruction.getIf<ProductResult>()->pending;
    for (std::optional<size_t> &later : state.held)
      if (later >= pending)
        later.reset();
    return Error::success();
  }

  static Error endItem(Operation *work, const State &state) {
    return state.held.empty()
               ? Error::success()
               : makeError(work, "may end an item and still hold a slot");
  }

  const Ring &ring;
};

/// Watches both ends of the rings that one role drains. If in a queue's items
/// each ring is always followed by the same one, both take their turns in one
/// order.
struct Order {
  /// The latest ring of the item.
  using State = const Ring *;

  const Ring *find(const Instruction &instruction) const {
    const auto *await = instruction.getIf<Await>();
    for (const Ring &ring : rings) {
      // Notes alone tell the drainer how many turns of other rings follow.
      bool isNotes = ring.shared.empty() && !ring.notes.empty();
      if (await && ring.drainer == drainer && !isNotes &&
          (await->barriers == ring.full || await->barriers == ring.empty))
        return &ring;
    }
    return nullptr;
  }

  bool select(const Instruction &instruction,
              SmallVector<ScalarRegister> &) const {
    return find(instruction);
  }

  Error step(const Instruction &instruction, State &latest,
             const KnownScalars &) {
    const Ring *ring = find(instruction);
    Operation *queue = instruction.op->getParentOfType<tile::WorkOp>()
                           .getQueue()
                           .getDefiningOp();
    auto [next, op] = successors
                          .try_emplace({queue, std::exchange(latest, ring)},
                                       ring, instruction.op)
                          .first->second;
    if (next == ring)
      return Error::success();
    return makeError({{instruction.op, "takes rings in another order than an "
                                       "earlier await, and may wait forever"},
                      {op, "is that await"}});
  }

  static Error endItem(Operation *, State &latest) {
    latest = nullptr;
    return Error::success();
  }

  ArrayRef<Ring> rings;
  unsigned drainer;
  /// By queue and ring: the next ring, and an await of it.
  std::map<std::pair<Operation *, const Ring *>,
           std::pair<const Ring *, Operation *>>
      successors;
};

} // namespace

template <typename Watcher>
static Error watch(const Kernel &kernel, unsigned role, Watcher &watcher) {
  Excerpt excerpt(kernel, kernel.roles[role],
                  [&](const Instruction &instruction, auto &needed) {
                    return watcher.select(instruction, needed);
                  });
  return Paths<Watcher>::follow(excerpt, watcher);
}

Error sim::checkTurns(const Kernel &kernel, ArrayRef<Ring> rings) {
  DenseSet<unsigned> drainers;
  for (const Ring &ring : rings) {
    Filler filler{ring};
    if (Error error = watch(kernel, ring.filler, filler))
      return error;
    Drainer drainer{ring};
    if (Error error = watch(kernel, ring.drainer, drainer))
      return error;
    Order order{rings, ring.drainer};
    if (drainers.insert(ring.drainer).second)
      for (unsigned role : {ring.filler, ring.drainer})
        if (Error error = watch(kernel, role, order))
          return error;
  }
  return Error::success();
}
