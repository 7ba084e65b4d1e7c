//===- OrderTiles.cpp - Fixes the order of each rank's tiles --------------===//

#include "pkb/Access.h"
#include "pkb/Arrival.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"
#include "pkb/TileGrid.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_ORDERTILESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

static int64_t roundUp(int64_t value, int64_t unit) {
  return divideCeilSigned(value, unit) * unit;
}

namespace {
/// An exchange whose parts lie along an `axis` of a phase's domain.
struct Guide {
  SendOp send;
  int64_t axis;
  bool isSent;
};
} // namespace

/// The exchange that a phase's order follows. One that it splits comes first:
/// every receiver waits for its last chunk.
static std::optional<Guide> findGuide(PhaseOp phase) {
  for (SendOp send : phase.getOps<SendOp>())
    if (std::optional<int64_t> axis = getDomainAxis(send, send.getSplit()))
      return Guide{send, *axis, true};
  for (ReceiveOp receive : phase.getOps<ReceiveOp>())
    if (std::optional<int64_t> axis = getArrivalAxis(phase, receive))
      return Guide{receive.getSender(), *axis, false};
  return std::nullopt;
}

/// The tile at which each rank starts. One that spans two parts is sent as
/// early, and read as late, as can be.
static SmallVector<int32_t> getStarts(Guide guide, const TileGrid &grid) {
  Links links(guide.send);
  int64_t tile = grid.tile[guide.axis], size = grid.shape[guide.axis];
  return llvm::map_to_vector(llvm::seq(links.getRanks()), [&](int64_t rank) {
    int64_t me = links.getMember(rank), start = 0;
    if (guide.isSent) {
      start = links.getSent(me, (me + 1) % links.getMembers()).begin / tile;
    } else {
      int64_t joined =
          guide.send.getType().getTensor().getDimSize(*guide.send.getConcat());
      start =
          divideCeilSigned(links.getPlaced(me, me).begin * size, joined * tile);
    }
    return static_cast<int32_t>(start % grid.counts[guide.axis]);
  });
}

/// The run that makes the tiles of one wave of `sms` blocks nearly a square,
/// which reads the least, and that divides `tiles` if one does.
/// A wave needs all its run's rows, so a run that `awaits` them is never the
/// longer side.
static int64_t chooseRun(PhaseOp phase, int64_t tiles, int64_t sms,
                         bool awaits = false) {
  ArrayRef<int64_t> tile = *phase.getTile();
  int64_t axis =
      phase.getOrderAxisAttr().getInt() + 2 - std::ssize(phase.getShape());
  // Batches need not share anything, and attention's tiles share all they
  // stream.
  if (axis < 0 || phase.getAnchor() == Anchor::Attention)
    return 1;
  int64_t tileAlong = tile[axis], tileAcross = tile[1 - axis];
  if (axis == 0)
    tileAcross *= std::ssize(getProducts(*phase.getBody()));
  int64_t ideal = std::lround(std::sqrt(sms * tileAcross / tileAlong));
  // A run that spans groups reads all their matrices, and they may be uneven.
  if (GemmOp gemm = *phase.getOps<GemmOp>().begin();
      axis == 0 && gemm.groupsRows()) {
    constexpr int64_t kRunsInGroup = 4, kShortest = 2, kLongest = 4;
    int64_t inGroup = tiles / getShape(gemm.getEnds()).front();
    ideal = std::min(ideal,
                     std::clamp(inGroup / kRunsInGroup, kShortest, kLongest));
  }
  for (int64_t run = std::min(tiles, awaits ? ideal : ideal * 4 / 3);
       run > ideal / 2; --run)
    if (tiles % run == 0)
      return run;
  return std::clamp<int64_t>(ideal, 1, tiles);
}

/// Cuts the parts that a GEMM phase sends over NCCL into ranges of rows, and
/// fits the phase's run to them, so that every rank has a piece to send before
/// a quarter of its tiles are done. Changes nothing if no cut achieves that.
static void cutParts(PhaseOp phase, SendOp send, int64_t sms) {
  constexpr int64_t kPiecesInAll = 8;
  TileGrid grid(phase);
  // A tensor that is not split is one part.
  int64_t axis = phase.getOrderAxisAttr().getInt();
  int64_t members = send.getSplit() ? send.getGroupSize() : 1;
  SmallVector<int64_t> shape = Links(send).getPartShape();
  int64_t part = shape[axis], tile = grid.tile[axis];
  auto isEarly = [&](int64_t items) { return 4 * items < grid.getItems(); };

  // A part may start `skew` into a tile, and so touch `span` tiles.
  int64_t skew = 0;
  for (int64_t member : llvm::seq(members))
    skew = std::max(skew, member * part % tile);
  int64_t span = divideCeilSigned(skew + part, tile);
  int64_t rows = shape[0];
  int64_t tileRows = divideCeilSigned(rows, grid.tile[0]);

  // Only the quarter justifies a launch that leaves many SMs idle.
  int64_t waves = (grid.getItems() / members + sms / 2) / sms;
  int64_t wanted = (kPiecesInAll + members / 2) / members;
  int64_t pieces = std::clamp<int64_t>(std::min(waves, wanted), 1, tileRows);
  int64_t run = phase.getOrderRunAttr().getInt();
  if (pieces == 1 && isEarly(roundUp(span, run) * grid.counts[1 - axis]))
    return;

  for (; pieces <= tileRows; ++pieces) {
    int64_t height = divideCeilSigned(tileRows, pieces);
    if (axis == 0) {
      run = chooseRun(phase, height, sms);
      height = roundUp(height, run);
    } else {
      // A part's rows finish in turn only if one run holds all its columns.
      run = span;
    }
    if (!isEarly(height * (axis == 0 ? grid.counts[1] : span)))
      continue;

    // Cut where the rank with the most skew has got to. That takes one cut even
    // if `height` is a part's.
    SmallVector<int64_t> cuts;
    for (int64_t piece : llvm::seq<int64_t>(1, std::max<int64_t>(pieces, 2)))
      if (int64_t cut = piece * height * grid.tile[0] - (axis == 0 ? skew : 0);
          cut < rows)
        cuts.push_back(cut);
    if (!cuts.empty())
      send.setCuts(cuts);
    phase.setOrderRun(run);
    return;
  }
}

/// The send over NCCL that can leave in pieces while a GEMM phase goes on. A
/// reduction that is not split is too small for that.
static SendOp findSendToCut(PhaseOp phase, std::optional<Guide> guide) {
  if (phase.getShape().size() != 2)
    return nullptr;
  for (SendOp send : phase.getOps<SendOp>()) {
    bool leadsOrder = guide ? guide->isSent && guide->send == send
                            : !send.getSplit() && !send.sums();
    if (leadsOrder && send.getRoute() == Route::Nccl && !send.getSizes() &&
        send.getInput().getType().getRank() == 2 &&
        getDomainAxis(send, 0) == 0 && getDomainAxis(send, 1) == 1)
      return send;
  }
  return nullptr;
}

/// Whether the items of `phase` alternate with another's, in their plain order.
static bool alternates(PhaseOp phase) {
  auto next = dyn_cast<PhaseOp>(phase->getNextNode());
  return phase.getLag() || (next && next.getLag());
}

/// Whether `phase` is attention that has several heads, and awaits some keys.
/// It does better to finish one head after another, as the next ones arrive.
static bool goesByHeads(PhaseOp phase) {
  return phase.getAnchor() == Anchor::Attention &&
         llvm::product_of(phase.getShape().take_front(AttendOp::kTokenAxis)) >
             1 &&
         llvm::any_of(phase->getBlock()->getOps<PhaseOp>(), [](PhaseOp other) {
           return other.getAnchor() == Anchor::Relay;
         });
}

/// Whether a GEMM that goes through its tiles in such runs would wait for
/// memory: each run reads the other operand again, which L2 cannot hold, and a
/// wave does too little with it.
static bool outrunsMemory(PhaseOp phase, int64_t run, const Machine &machine) {
  constexpr double kMostLoad = 0.67;
  if (phase.getAnchor() != Anchor::Gemm || phase.getShape().size() != 2)
    return false;
  TileGrid grid(phase);
  int64_t along = phase.getOrderAxisAttr().getInt(), across = 1 - along;
  int64_t ranks = getWorldSize(phase), bytes = 0;
  for (GemmOp gemm : phase.getOps<GemmOp>())
    bytes += countBytes((across ? gemm.getRhs() : gemm.getLhs()).getType());
  // A product takes two operations for each line, and two bytes of the operand.
  int64_t lines =
      grid.tile[along] *
      std::max(run, machine.getSMsPerRank(ranks) / grid.counts[across]);
  return bytes * (machine.sharesGpu ? ranks : 1) > hopper::kCachedBytes &&
         machine.flopRate / static_cast<double>(lines) >
             kMostLoad * machine.memoryRate;
}

static void orderTiles(PhaseOp phase, const Machine &machine,
                       int64_t fineness) {
  TileGrid grid(phase);
  if (grid.shape.empty())
    return;
  std::optional<Guide> guide =
      alternates(phase) || goesByHeads(phase) ? std::nullopt : findGuide(phase);
  int64_t axis = guide ? guide->axis : phase.getOrderAxis().value_or(0);
  phase.setOrderAxis(axis);
  // A relay goes to each member's part by itself.
  if (guide && phase.getAnchor() != Anchor::Relay)
    phase.setOrderStarts(getStarts(*guide, grid));
  if (!multiplies(phase))
    return;

  int64_t sms = machine.getSMsPerRank(getWorldSize(phase));
  int64_t parts = guide ? guide->send.getGroupSize() * fineness : 1;
  int64_t run = chooseRun(
      phase, divideCeilSigned(grid.shape[axis], parts * grid.tile[axis]), sms,
      guide && !guide->isSent);
  // A run that spans parts sends to several peers at once, and so loses only
  // the ending on the rank's own part.
  if (guide && guide->isSent && guide->send.getRoute() == Route::Peer &&
      outrunsMemory(phase, run, machine))
    run = chooseRun(phase, grid.counts[axis], sms);
  phase.setOrderRun(run);
  if (SendOp send = findSendToCut(phase, guide))
    cutParts(phase, send, sms);
}

namespace {
struct OrderTiles : pkb::impl::OrderTilesPassBase<OrderTiles> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    getOperation().walk([&](PhaseOp phase) {
      if (phase.getTile())
        orderTiles(phase, *found, std::max<int64_t>(fineness, 1));
    });
  }
};
} // namespace
