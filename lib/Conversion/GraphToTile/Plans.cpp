//===- Plans.cpp - The order of a call's launches and transfers -----------===//
//
// Over peer memory, a plan launches each kernel once.
//
// Over NCCL no kernel waits, so each phase is launched apart, and an exchange
// travels in rounds (see Transfers.h). A GEMM's launch is split wherever its
// tiles start to need another round of a gather:
//
//   launches:   own part | part +1 | part +2 |
//   transfers:  round 1  | round 2 |
//
// and wherever they have finished a piece of a scatter, here two to a part:
//
//   launches:   +1 a | +1 b | +2 a | +2 b | own part
//   transfers:       | 1 a  | 1 b  | 2 a  | 2 b
//
// Ranks may split their launches differently, but all start the same transfers
// in the same order.
//
//===----------------------------------------------------------------------===//

#include "Transfers.h"

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

namespace {
/// The order in which one rank visits a GEMM's tiles, as TileGrid.h draws it.
/// Items count from the phase's first.
class TileOrder {
public:
  TileOrder(PhaseOp phase, int64_t rank)
      : grid(phase), axis(phase.getOrderAxisAttr().getInt()),
        along(grid.counts[axis]), across(grid.getItems() / along),
        start(phase.getOrderStartsAttr()[rank]),
        run(static_cast<int64_t>(phase.getOrderRun().value_or(1))) {}

  int64_t getAxis() const { return axis; }
  /// The first item after the run that holds `item`.
  int64_t getRunEnd(int64_t item) const {
    return getRun(item / across).end * across;
  }
  /// The last round of `gather` that the run which holds `item` reads, or 0.
  int64_t getRoundRead(const Exchange &gather, int64_t item) const;
  /// How many items it takes to write some `rows` of a `member`'s part.
  int64_t countItemsToWrite(SendOp scatter, int64_t member,
                            Interval rows) const;

private:
  /// The run around a position, which counts tiles along the axis from `start`.
  Interval getRun(int64_t position) const {
    int64_t first = position / run * run;
    return {first, std::min(first + run, along)};
  }

  TileGrid grid;
  int64_t axis, along, across, start, run;
};

/// Builds one rank's plan, phase by phase.
class NcclPlanner {
public:
  NcclPlanner(ImplicitLocOpBuilder &b, TransferEmitter &transfers, int64_t rank)
      : b(b), transfers(transfers), rank(rank) {}

  void plan(PhaseItems phaseItems);

private:
  /// Starts the transfers of `send`, each after launching what it carries.
  void startExchange(SendOp send);
  /// Launches what is left of the phase's first `count` items.
  void launchUpTo(int64_t count);
  /// The transfers that the phase's `item`, and all of its run, wait for.
  SmallVector<Value> getNeeds(int64_t item);

  int64_t countItems() const { return items.end - items.begin; }

  ImplicitLocOpBuilder &b;
  TransferEmitter &transfers;
  int64_t rank;

  /// For each exchange, the events that end its rounds, from round 1 on.
  DenseMap<Operation *, SmallVector<Value>> rounds;
  Value lastLaunch;
  /// The latest transfer, until a launch waits for it.
  Value inFlight;

  /// The phase in hand, its order if it is a GEMM that follows an exchange, and
  /// how many of its items are launched.
  PhaseItems items{};
  std::optional<TileOrder> order;
  int64_t launched = 0;
};
} // namespace

int64_t TileOrder::getRoundRead(const Exchange &gather, int64_t item) const {
  int64_t part = SendOp(gather.send).getPartSize(), round = 0;
  auto [first, last] = getRun(item / across);
  for (int64_t position : llvm::seq(first, last)) {
    int64_t begin = (start + position) % along * grid.tile[axis];
    int64_t end = std::min(begin + grid.tile[axis], grid.shape[axis]);
    for (int64_t member = begin / part; member * part < end; ++member)
      round =
          std::max(round, llvm::mod(member - gather.me, gather.getMembers()));
  }
  return round;
}

int64_t TileOrder::countItemsToWrite(SendOp scatter, int64_t member,
                                     Interval rows) const {
  int64_t part = scatter.getPartSize();
  auto [begin, end] = axis == 0 ? rows : Interval{0, part};
  // Padding counts as written with the tensor's last tile.
  auto getTile = [&](int64_t index) {
    return std::min((member * part + index) / grid.tile[axis], along - 1);
  };
  int64_t position = 0;
  for (int64_t tile : llvm::seq_inclusive(getTile(begin), getTile(end - 1)))
    position = std::max(position, llvm::mod(tile - start, along));

  // A run of columns goes down the rows, and need only pass these.
  auto [first, last] = getRun(position);
  int64_t steps = axis == 0 ? across : divideCeilSigned(rows.end, grid.tile[0]);
  return first * across + (last - first) * steps;
}

SmallVector<Value> NcclPlanner::getNeeds(int64_t item) {
  SetVector<Value, SmallVector<Value>> needs;
  for (ReceiveOp receive : items.phase.getOps<ReceiveOp>()) {
    SendOp send = receive.getSender();
    int64_t round = std::ssize(rounds[send]);
    if (order && getArrivalAxis(items.phase, receive) == order->getAxis())
      round = order->getRoundRead(Exchange(send, rank), item);
    if (round > 0)
      needs.insert(rounds[send][round - 1]);
  }
  return needs.takeVector();
}

void NcclPlanner::launchUpTo(int64_t count) {
  while (launched < count) {
    SmallVector<Value> needs = getNeeds(launched);
    int64_t end = launched;
    while (end < count && getNeeds(end) == needs)
      end = order ? std::min(order->getRunEnd(end), count) : count;

    if (llvm::is_contained(needs, inFlight))
      inFlight = nullptr;
    lastLaunch = tile::LaunchOp::create(
        b, items.kernel.getSymName(), items.begin + launched, items.begin + end,
        /*leave_room=*/inFlight != nullptr, needs);
    launched = end;
  }
}

void NcclPlanner::startExchange(SendOp send) {
  Exchange exchange(send, rank);
  bool isStreamed = pkb::getDelivery(send) == Delivery::Scatter && order &&
                    pkb::getAxis(send) == order->getAxis();
  if (!isStreamed)
    launchUpTo(countItems());

  if (pkb::getDelivery(send) == Delivery::All) {
    inFlight = transfers.sendToAll(exchange, lastLaunch);
    rounds[send].push_back(inFlight);
    return;
  }
  for (int64_t round : llvm::seq<int64_t>(1, exchange.getMembers())) {
    if (pkb::getDelivery(send) == Delivery::Gather) {
      inFlight = transfers.gather(exchange, round, lastLaunch);
    } else {
      SmallVector<int64_t> bounds = pkb::getPieceBounds(send);
      for (auto [begin, end] : llvm::zip(bounds, llvm::drop_begin(bounds))) {
        if (isStreamed)
          launchUpTo(order->countItemsToWrite(send, exchange.getMemberAt(round),
                                              {begin, end}));
        inFlight = transfers.scatter(exchange, round, {begin, end}, lastLaunch);
      }
    }
    rounds[send].push_back(inFlight);
  }
}

void NcclPlanner::plan(PhaseItems phaseItems) {
  items = phaseItems;
  launched = 0;
  order.reset();
  if (items.phase.getAnchor() == Anchor::Gemm && items.phase.getOrderStarts())
    order.emplace(items.phase, rank);

  // The tiles' order follows the first scatter, so nothing may hold that up.
  for (SendOp send : items.phase.getOps<SendOp>())
    if (pkb::getDelivery(send) == Delivery::Scatter)
      startExchange(send);
  for (SendOp send : items.phase.getOps<SendOp>())
    if (pkb::getDelivery(send) != Delivery::Scatter && !send.isLocal())
      startExchange(send);
  launchUpTo(countItems());
}

void pkb::emitPlans(tile::ProgramOp program, ArrayRef<PhaseItems> phases,
                    Memory &memory, Declarations &declarations) {
  ImplicitLocOpBuilder b(program.getLoc(), program.getContext());
  auto startPlan = [&](ArrayRef<int64_t> ranks) {
    b.setInsertionPointToEnd(program.getBody());
    b.createBlock(&tile::PlanOp::create(b, ranks).getBodyRegion());
  };
  auto ranks = llvm::to_vector(llvm::seq(program.getWorldSizeAttr().getInt()));

  if (program.getTransport() == tile::Transport::Peer) {
    startPlan(ranks);
    llvm::MapVector<tile::KernelOp, int64_t> ends;
    for (const PhaseItems &items : phases)
      ends[items.kernel] = items.end;
    for (auto [kernel, end] : ends)
      tile::LaunchOp::create(b, kernel.getSymName(), 0, end,
                             /*leave_room=*/false, ValueRange());
    return;
  }

  TransferEmitter transfers(b, memory, declarations);
  for (int64_t rank : ranks) {
    startPlan(rank);
    NcclPlanner planner(b, transfers, rank);
    for (const PhaseItems &items : phases)
      planner.plan(items);
  }
}
