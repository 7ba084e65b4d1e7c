//===- InterleavePhases.cpp - Lets large phases take turns ----------------===//
//
// Each phase is cut along its first axis into as many rounds as the others. If
// that axis holds a part for each member of a group, a round takes its share of
// every part. Three phases with lags of 1 then run in the order
//
//   a0 | a1 b0 | a2 b1 c0 | a3 b2 c1 | b3 c2 | c3
//
// Round n reads only from round n of earlier phases, on any rank, so each item
// still waits only for earlier ones.
//
//===----------------------------------------------------------------------===//

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"
#include "pkb/TileGrid.h"

#include <numeric>

namespace mlir::pkb {
#define GEN_PASS_DEF_INTERLEAVEPHASESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether each share of the first axis of the user's result reads only the
/// same share of the first axis of `use`.
static bool keepsShares(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto view = dyn_cast<ViewOp>(user))
    return view.isReshape() ||
           (llvm::count(view.getAxes(), 0) == 1 && view.getAxes()[0] == 0 &&
            getShape(view)[0] == getShape(use.get())[0]);
  if (auto reduce = dyn_cast<ReduceAxisOp>(user))
    return reduce.getAxis() != 0;
  return isa<ReshapeOp>(user) || user->hasTrait<OpTrait::Elementwise>();
}

/// A number that the count of shares must divide if a phase is to read what
/// `receive` gives share by share. It is 1 if the phase cannot.
static int64_t countShares(ReceiveOp receive) {
  auto phase = receive->getParentOfType<PhaseOp>();
  SetVector<Value> values;
  values.insert(receive);
  int64_t shares = 0;
  for (size_t next = 0; next < values.size(); ++next) {
    if (getShape(values[next]).empty())
      return 1;
    shares = std::gcd(shares, getShape(values[next])[0]);
    for (OpOperand &use : values[next].getUses()) {
      if (isa<SendOp, YieldOp>(use.getOwner()))
        continue;
      if (!keepsShares(use))
        return 1;
      values.insert(use.getOwner()->getResult(0));
    }
  }
  for (unsigned result : llvm::seq(phase.getNumResults()))
    if (values.contains(phase.getRoot(result)) &&
        phase.getFrame(result)[0] != 0)
      return 1;
  return shares;
}

/// The parts on the first axis of a phase's domain.
static int64_t countParts(PhaseOp phase) {
  for (SendOp send : phase.getOps<SendOp>())
    if (send.getSplit())
      return send.getGroupSize();
  for (ReceiveOp receive : phase.getOps<ReceiveOp>())
    if (receive.getSender().getConcat())
      return receive.getSender().getGroupSize();
  return 1;
}

/// Whether `send` takes each share of a part to the same share of a part.
static bool keepsShares(SendOp send, ReceiveOp receive) {
  auto from = send->getParentOfType<PhaseOp>();
  ArrayRef<int64_t> sent = getShape(send.getInput());
  if (sent.empty() || send.getSizes() || send.getSplit().value_or(0) != 0 ||
      send.getConcat().value_or(0) != 0 || from.getFrame(send)[0] != 0 ||
      sent[0] != from.getShape()[0])
    return false;
  int64_t before = countParts(from);
  int64_t after = countParts(receive->getParentOfType<PhaseOp>());
  if (!send.getSplit() && !send.getConcat())
    return before == after;
  auto expect = [&](bool hasParts) {
    return hasParts ? send.getGroupSize() : 1;
  };
  return before == expect(send.getSplit().has_value()) &&
         after == expect(send.getConcat().has_value()) &&
         sent[0] * after == getShape(receive)[0] * before;
}

/// A number that the count of rounds must divide.
static int64_t countRounds(PhaseOp phase) {
  TileGrid grid(phase);
  int64_t parts = countParts(phase);
  if (multiplies(phase) || phase.getRanks() || phase.getOrderAxis() != 0U ||
      grid.shape[0] % (parts * grid.tile[0]) != 0)
    return 1;
  int64_t rounds = grid.counts[0] / parts;
  if (llvm::any_of(phase.getOrderStarts().value_or(ArrayRef<int32_t>()),
                   [&](int32_t start) { return start % rounds != 0; }))
    return 1;

  for (ReceiveOp receive : phase.getOps<ReceiveOp>()) {
    for (SendOp send : receive.getSenders()) {
      if (!phase->getParentOp()->isAncestor(send))
        continue;
      int64_t shares = keepsShares(send, receive) ? countShares(receive) : 1;
      rounds = shares % parts == 0 ? std::gcd(rounds, shares / parts) : 1;
    }
  }
  return rounds;
}

/// How many heads, or else batches, a relay sends to each member one after
/// another. It is 1 if its items are not in that order.
static int64_t countHeads(PhaseOp relay) {
  SendOp send = *relay.getOps<SendOp>().begin();
  TileGrid grid(relay);
  int64_t members = send.getSplit() ? send.getGroupSize() : 1;
  int64_t outer = std::min<int64_t>(send.getConcat().value_or(0),
                                    std::ssize(grid.shape) - 2);
  if (outer <= 0 || relay.getRanks() || relay.getOrderAxis() != 0U ||
      send.getSizes() || send.getSplit().value_or(0) != 0 ||
      grid.shape[0] % members != 0)
    return 1;
  return llvm::product_of(ArrayRef(grid.shape).take_front(outer)) / members;
}

/// Attention starts on one head, and needs all ranks' keys and values for it.
static void relayByHeads(PhaseOp attention) {
  SmallVector<PhaseOp> relays;
  int64_t rounds = 0;
  for (auto relay = dyn_cast_if_present<PhaseOp>(attention->getPrevNode());
       relay && relay.getAnchor() == Anchor::Relay;
       relay = dyn_cast_if_present<PhaseOp>(relay->getPrevNode())) {
    relays.push_back(relay);
    rounds = std::gcd(rounds, countHeads(relay));
  }
  if (relays.size() < 2 || rounds < 2)
    return;
  for (PhaseOp relay : relays) {
    SendOp send = *relay.getOps<SendOp>().begin();
    int64_t inPart = TileGrid(relay).getItems() /
                     (send.getSplit() ? send.getGroupSize() : 1);
    relay.setRound(ArrayRef{inPart / rounds, inPart});
    if (relay != relays.back())
      relay.setLag(0);
  }
}

static void interleave(KernelOp kernel, int64_t sms) {
  // Below this, a rank's share of L2 holds a phase's tensors as it is.
  constexpr int64_t kCachedElementsPerSM = 48 << 10, kLeastRounds = 4;
  auto phases = llvm::to_vector(kernel.getOps<PhaseOp>());
  int64_t rounds = 0, items = 0, elements = 0;
  for (PhaseOp phase : phases) {
    if (phase.getAnchor() == Anchor::Attention)
      return relayByHeads(phase);
    rounds = std::gcd(rounds, countRounds(phase));
    items += TileGrid(phase).getItems();
    elements = std::max(elements, llvm::product_of(phase.getShape()));
  }
  if (phases.size() < 2 || rounds < kLeastRounds ||
      elements < kCachedElementsPerSM * sms)
    return;

  // An item has ended by the time that each block has claimed another.
  auto blocks = sms * static_cast<int64_t>(kernel.getBlocks().value_or(1));
  int64_t lag = llvm::divideCeilSigned(blocks, items / rounds);
  for (PhaseOp phase : phases) {
    int64_t inPart = TileGrid(phase).getItems() / countParts(phase);
    phase.setRound(ArrayRef{inPart / rounds, inPart});
    if (phase != phases.front())
      phase.setLag(lag);
  }
}

namespace {
struct InterleavePhases
    : pkb::impl::InterleavePhasesPassBase<InterleavePhases> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    if (transport != tile::Transport::Nccl)
      for (KernelOp kernel : getOperation().getOps<KernelOp>())
        interleave(kernel, *sms);
  }
};
} // namespace
