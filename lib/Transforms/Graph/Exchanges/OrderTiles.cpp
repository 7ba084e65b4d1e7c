//===- OrderTiles.cpp - Fixes the order of each rank's tiles --------------===//

#include "pkb/Arrival.h"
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

/// The exchange that a phase's order follows, and the root's axis that its
/// parts lie along. A scatter comes first: every receiver waits for its last
/// chunk.
static std::optional<std::pair<SendOp, int64_t>> findExchange(PhaseOp phase) {
  for (SendOp send : phase.getOps<SendOp>())
    if (pkb::getDelivery(send) == Delivery::Scatter)
      return std::pair(send, *getAxis(send));
  for (ReceiveOp receive : phase.getOps<ReceiveOp>())
    if (std::optional<int64_t> axis = getArrivalAxis(phase, receive))
      return std::pair(receive.getSender(), *axis);
  return std::nullopt;
}

/// The run that makes the tiles of one wave of `sms` blocks nearly a square,
/// which reads the least, and that divides `tiles` if one does.
static int64_t chooseRun(PhaseOp phase, int64_t tiles, int64_t sms) {
  ArrayRef<int64_t> tile = *phase.getTile();
  int64_t axis = phase.getOrderAxisAttr().getInt();
  int64_t tileAlong = tile[axis], tileAcross = tile[1 - axis];
  if (axis == 0)
    tileAcross *= llvm::range_size(phase.getOps<GemmOp>());
  int64_t ideal = std::lround(std::sqrt(sms * tileAcross / tileAlong));
  for (int64_t run = std::min(tiles, ideal * 3 / 2); run > ideal / 2; --run)
    if (tiles % run == 0)
      return run;
  return std::clamp<int64_t>(ideal, 1, tiles);
}

/// Cuts the parts that a GEMM phase scatters over NCCL into ranges of rows, and
/// fits the phase's run to them, so that every rank has a piece to send before
/// a quarter of its tiles are done. Changes nothing if no cut achieves that.
static void cutParts(PhaseOp phase, SendOp send, int64_t sms) {
  constexpr int64_t kPiecesInAll = 8;
  TileGrid grid(phase);
  int64_t axis = *getAxis(send), members = send.getGroupSize();
  int64_t part = send.getPartSize(), tile = grid.tile[axis];
  auto isEarly = [&](int64_t items) { return 4 * items < grid.getItems(); };

  // A part may start `skew` into a tile, and so touch `span` tiles.
  int64_t skew = 0;
  for (int64_t member : llvm::seq(members))
    skew = std::max(skew, member * part % tile);
  int64_t span = divideCeilSigned(skew + part, tile);
  int64_t rows = send.getType().getTensor().getDimSize(0);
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

static void orderTiles(PhaseOp phase, int64_t sms) {
  TileGrid grid(phase);
  if (grid.shape.empty())
    return;
  int64_t axis = 0, tilesPerPart = grid.counts[0];
  auto exchange = findExchange(phase);
  if (exchange) {
    SendOp send = exchange->first;
    axis = exchange->second;
    int64_t part = send.getPartSize(), tile = grid.tile[axis];
    tilesPerPart = divideCeilSigned(part, tile);
    // A tile that spans two parts is sent as early, and read as late, as can
    // be.
    auto getStart = [&](int64_t member) {
      int64_t start = pkb::getDelivery(send) == Delivery::Scatter
                          ? (member + 1) % send.getGroupSize() * part / tile
                          : divideCeilSigned(member * part, tile);
      return static_cast<int32_t>(start % grid.counts[axis]);
    };
    phase.setOrderStarts(llvm::map_to_vector(pkb::getMembers(send), getStart));
  }
  phase.setOrderAxis(axis);
  if (phase.getAnchor() != Anchor::Gemm)
    return;
  phase.setOrderRun(chooseRun(phase, tilesPerPart, sms));
  if (exchange && pkb::getDelivery(exchange->first) == Delivery::Scatter &&
      exchange->first.getRoute() == Route::Nccl)
    cutParts(phase, exchange->first, sms);
}

namespace {
struct OrderTiles : pkb::impl::OrderTilesPassBase<OrderTiles> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    getOperation().walk([&](PhaseOp phase) {
      if (phase.getTile())
        orderTiles(phase, *sms);
    });
  }
};
} // namespace
