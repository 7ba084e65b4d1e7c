//===- Ring.h - How the roles of a block hand work on -----------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_RING_H
#define PKB_CONVERSION_GRAPHTOTILE_RING_H

#include "Lowering.h"

namespace mlir::pkb {

/// Slots that one role fills and another drains, in turn. Each keeps a turn,
/// which counts twice round the ring and so gives both the slot and the parity.
class Ring {
public:
  Ring(KernelEmitter &b, int64_t slots, int64_t fillers, int64_t drainers)
      : b(b), slots(slots),
        full(b.declare<tile::BarriersOp>(slots, fillers, IntegerAttr())),
        empty(b.declare<tile::BarriersOp>(slots, drainers, IntegerAttr())) {}

  Int next(Int turn) const {
    return b.select(b.equal(turn, 2 * slots - 1), 0, turn + 1);
  }
  Value getSlot(Int turn) const {
    return b.i32(b.select(b.less(turn, slots), turn, turn - slots));
  }
  Value getFull() const { return full; }
  /// Has a slot be empty only once it is so in both blocks of a pair.
  void share() const {
    empty.getDefiningOp<tile::BarriersOp>().setPaired(true);
  }

  void awaitEmpty(Int turn) const { await(empty, turn, 1); }
  void awaitFull(Int turn) const { await(full, turn, 0); }
  void markEmpty(Int turn) const {
    tile::ArriveOp::create(b, empty, getSlot(turn), IntegerAttr());
  }
  /// The slot is full once `bytes` have landed too.
  void markFull(Int turn, int64_t bytes = 0) const {
    tile::ArriveOp::create(b, full, getSlot(turn),
                           bytes ? b.getI64IntegerAttr(bytes) : nullptr);
  }

private:
  void await(Value barriers, Int turn, int64_t firstParity) const {
    Int parity = b.select(b.less(turn, slots), firstParity, 1 - firstParity);
    tile::AwaitOp::create(b, barriers, getSlot(turn), b.i32(parity));
  }

  KernelEmitter &b;
  int64_t slots;
  Value full, empty;
};

/// The role that fences and signals what the compute role has stored of a phase
/// on the tensor cores, which a fence of their own would stall.
class Courier {
public:
  /// Nothing if the phase has nothing to signal.
  static std::optional<Courier> hire(KernelEmitter &b, PhaseOp phase);

  /// Ends an item of the compute role, and advances its `turn`.
  void handOver(Int &turn) const;
  void emit(Value queue) const;

private:
  Courier(KernelEmitter &b, PhaseOp phase)
      : b(b), phase(phase), stored(b, 2, getWarps(phase), 1) {}

  KernelEmitter &b;
  PhaseOp phase;
  Ring stored;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_RING_H
