//===- Plans.cpp - The order of a call's launches and transfers -----------===//
//
// Over peer memory, a plan launches each kernel in which its rank has a part.
//
// Over NCCL no kernel waits, so each phase is launched apart, and an exchange
// travels in rounds (see Transfers.h). A GEMM's launch is split wherever its
// tiles start to need another round of a joined tensor:
//
//   launches:   own part | part +1 | part +2 |
//   transfers:  round 1  | round 2 |
//
// and wherever they have finished a piece of a split one, here two to a part:
//
//   launches:   +1 a | +1 b | +2 a | +2 b | own part
//   transfers:       | 1 a  | 1 b  | 2 a  | 2 b
//
// Ranks may split their launches differently, but all go through the same
// rounds in the same order.
//
// A mixed plan launches whole kernels, each followed by one transfer of all
// that it sends via NCCL. A kernel that waits for peers follows all transfers
// so far. So no transfer ever needs an SM on which a block spins.
//
//===----------------------------------------------------------------------===//

#include "Transfers.h"

#include "pkb/Access.h"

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
        start(phase.getOrderStarts() ? phase.getOrderStartsAttr()[rank] : 0),
        run(static_cast<int64_t>(phase.getOrderRun().value_or(1))) {}

  int64_t getAxis() const { return axis; }
  /// The first item after the run that holds `item`.
  int64_t getRunEnd(int64_t item) const {
    return getRun(item / across).end * across;
  }
  /// Whether the run which holds `item` reads some `indices` of a tensor's axis
  /// of `size`, which arrives along the order's.
  bool reads(int64_t item, Interval indices, int64_t size) const;
  /// How many items it takes to write some `indices` along the order's axis. If
  /// that is a matrix's second, only its first `rows` count.
  int64_t countItemsToWrite(Interval indices, int64_t rows) const;

private:
  /// The run around a position, which counts tiles along the axis from `start`.
  Interval getRun(int64_t position) const {
    int64_t first = position / run * run;
    return {first, std::min(first + run, along)};
  }

  TileGrid grid;
  int64_t axis, along, across, start, run;
};

/// Builds one rank's plan, phase by phase. Transfers end in order, so they are
/// known by their numbers, from 1 on, and a launch waits only for the latest
/// that it needs.
class NcclPlanner {
public:
  NcclPlanner(ImplicitLocOpBuilder &b, Memory &memory, Packing &packing,
              int64_t rank)
      : b(b), memory(memory), packing(packing), rank(rank) {}

  void plan(PhaseItems phaseItems);
  /// For a mixed plan. `last` is the kernel's last phase.
  void planKernel(PhaseItems last);

private:
  /// A part of a channel that a transfer brings.
  struct Arrival {
    size_t transfer;
    Interval indices;
  };

  /// Whether a send's pieces can leave while the phase goes on.
  bool isStreamed(SendOp send) const;
  /// Starts the transfers of a send, each after launching what it carries.
  void stream(const Rounds &rounds);
  /// Starts one transfer for a round of all `exchanges`.
  void startTransfer(ArrayRef<Rounds> exchanges, int64_t round, Interval piece);
  /// Launches what is left of the phase's first `count` items.
  void launchUpTo(int64_t count);
  /// The transfer that the phase's `item`, and all of its run, wait for.
  size_t getNeed(int64_t item);

  void launch(int64_t begin, int64_t end, size_t need);

  int64_t countItems() const {
    return PhaseOp(items.phase).runsOn(rank) ? items.end - items.begin : 0;
  }

  ImplicitLocOpBuilder &b;
  Memory &memory;
  Packing &packing;
  int64_t rank;

  SmallVector<Value> transfers;
  /// The latest transfer that a launch has waited for, and that the next must.
  size_t awaited = 0, due = 0;
  Value lastLaunch;
  DenseMap<const Channel *, SmallVector<Arrival>> arrivals;
  /// For each kernel, the latest transfer whose buffers are free after it.
  DenseMap<Operation *, size_t> lastUses;

  /// The phase in hand, its order if it is a GEMM, and how many of its items
  /// are launched.
  PhaseItems items{};
  std::optional<TileOrder> order;
  int64_t launched = 0;
  /// What it receives, and whether that arrives along its order's axis.
  SmallVector<std::pair<ReceiveOp, bool>> sources;
};
} // namespace

bool TileOrder::reads(int64_t item, Interval indices, int64_t size) const {
  return llvm::any_of(getRun(item / across).getNumbers(), [&](int64_t place) {
    int64_t begin = (start + place) % along * grid.tile[axis];
    return begin * size < indices.end * grid.shape[axis] &&
           indices.begin * grid.shape[axis] < (begin + grid.tile[axis]) * size;
  });
}

int64_t TileOrder::countItemsToWrite(Interval indices, int64_t rows) const {
  // Padding counts as written with the tensor's last tile.
  auto getTile = [&](int64_t index) {
    return std::min(index / grid.tile[axis], along - 1);
  };
  int64_t position = 0;
  for (int64_t tile = getTile(indices.begin); tile <= getTile(indices.end - 1);
       ++tile)
    position = std::max(position, llvm::mod(tile - start, along));

  // A run of columns goes down the rows, and need only pass these.
  auto [first, last] = getRun(position);
  int64_t steps = across;
  if (axis == 1 && grid.shape.size() == 2 && rows < grid.shape[0])
    steps = divideCeilSigned(rows, grid.tile[0]);
  return first * across + (last - first) * steps;
}

size_t NcclPlanner::getNeed(int64_t item) {
  size_t need = std::max(awaited, due);
  for (auto [receive, isInOrder] : sources) {
    for (auto [transfer, indices] : arrivals[&memory.getChannel(receive)]) {
      if (transfer > need &&
          (!isInOrder || order->reads(item, indices,
                                      receive.getType().getDimSize(
                                          *receive.getSender().getConcat()))))
        need = transfer;
    }
  }
  return need;
}

void NcclPlanner::launch(int64_t begin, int64_t end, size_t need) {
  ValueRange after;
  if (std::exchange(awaited, need) < need)
    after = transfers[need - 1];
  lastLaunch =
      tile::LaunchOp::create(b, items.kernel.getSymName(), begin, end,
                             /*leave_room=*/awaited < transfers.size(), after);
}

void NcclPlanner::launchUpTo(int64_t count) {
  count = std::min(count, countItems());
  while (launched < count) {
    size_t need = getNeed(launched);
    int64_t end = launched;
    while (end < count && getNeed(end) <= need)
      end = order ? std::min(order->getRunEnd(end), count) : count;
    launch(items.begin + launched, items.begin + end, need);
    launched = end;
  }
}

void NcclPlanner::startTransfer(ArrayRef<Rounds> exchanges, int64_t round,
                                Interval piece) {
  Transfer transfer(b, packing, rank);
  bool hasMessages = false;
  size_t number = transfers.size() + 1;
  for (const Rounds &rounds : exchanges) {
    if (round > rounds.size() || !transfer.add(rounds, round, piece))
      continue;
    hasMessages = true;
    lastUses[rounds.channel.getLastKernel()] = number;
    for (int64_t from : rounds.getSources(rank, round))
      arrivals[&rounds.channel].push_back(
          {number, rounds.links.getPlaced(from, rounds.links.getMember(rank))});
  }
  if (hasMessages)
    transfers.push_back(transfer.emit(lastLaunch));
}

bool NcclPlanner::isStreamed(SendOp send) const {
  if (!order || !(send.getSplit() || send.getCuts()))
    return false;
  // Pieces are rows of the sent tensor, which must be rows of the phase too.
  return getDomainAxis(send, send.getSplit().value_or(0)) == order->getAxis() &&
         (!send.getCuts() || getDomainAxis(send, 0) == 0);
}

void NcclPlanner::stream(const Rounds &rounds) {
  const Links &links = rounds.links;
  SendOp send = links.getSend();
  for (int64_t round : llvm::seq<int64_t>(1, std::ssize(rounds) + 1)) {
    for (Interval piece : rounds.getPieces()) {
      for (int64_t to : rounds.getTargets(rank, round)) {
        Interval part = send.getSplit()
                            ? links.getSent(links.getMember(rank), to)
                            : Interval{0, links.getPartShape().front()};
        if (order->getAxis() == 0)
          part = {part.begin + piece.begin,
                  part.begin + std::min(piece.end, part.size())};
        launchUpTo(order->countItemsToWrite(part, piece.end));
      }
      startTransfer(rounds, round, piece);
    }
  }
}

void NcclPlanner::plan(PhaseItems phaseItems) {
  if (items.phase && items.kernel != phaseItems.kernel)
    due = std::max(due, lastUses.lookup(items.phase->getParentOp()));
  items = phaseItems;
  launched = 0;
  order.reset();
  PhaseOp phase = items.phase;
  if (multiplies(phase) &&
      TileGrid(phase).getItems() == items.end - items.begin)
    order.emplace(phase, rank);
  sources.clear();
  for (ReceiveOp receive : phase.getOps<ReceiveOp>())
    sources.emplace_back(receive, order && getArrivalAxis(phase, receive) ==
                                               order->getAxis());

  // What leaves while the phase goes on must not be held up.
  SmallVector<Rounds, 0> rest;
  int64_t mostRounds = 0;
  for (SendOp send : phase.getOps<SendOp>()) {
    if (send.isLocal())
      continue;
    Rounds rounds(send, memory, /*overlaps=*/true);
    if (isStreamed(send)) {
      stream(rounds);
    } else {
      mostRounds = std::max(mostRounds, rounds.size());
      rest.push_back(rounds);
    }
  }
  launchUpTo(countItems());
  for (int64_t round = 1; round <= mostRounds; ++round)
    startTransfer(rest, round, {0, INT64_MAX});
}

static bool waitsForPeers(tile::KernelOp kernel) {
  auto check = [](tile::WaitOp wait) {
    return tile::lookupMember<tile::FlagsOp>(wait, wait.getFlagsAttr())
                   .getGroups()
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return kernel.walk(check).wasInterrupted();
}

void NcclPlanner::planKernel(PhaseItems last) {
  if (items.phase)
    due = std::max(due, lastUses.lookup(items.phase->getParentOp()));
  items = last;
  auto kernel = items.phase->getParentOfType<KernelOp>();
  sources.clear();
  kernel.walk([&](ReceiveOp receive) { sources.emplace_back(receive, false); });
  if (takesPart(memory, kernel, rank))
    launch(0, items.end,
           waitsForPeers(items.kernel) ? transfers.size() : getNeed(0));

  SmallVector<Rounds, 0> exchanges;
  kernel.walk([&](SendOp send) {
    if (send.getRoute() == Route::Nccl)
      exchanges.emplace_back(send, memory, /*overlaps=*/false);
  });
  startTransfer(exchanges, 1, {0, INT64_MAX});
}

void pkb::emitPlans(tile::ProgramOp program, ArrayRef<PhaseItems> phases,
                    Memory &memory, Declarations &declarations) {
  ImplicitLocOpBuilder b(program.getLoc(), program.getContext());
  auto startPlan = [&](ArrayRef<int64_t> ranks) {
    b.setInsertionPointToEnd(program.getBody());
    b.createBlock(&tile::PlanOp::create(b, ranks).getBodyRegion());
  };
  auto ranks = llvm::seq(program.getWorldSizeAttr().getInt());

  // A kernel's last phase stands for it.
  llvm::MapVector<tile::KernelOp, PhaseItems> kernels;
  for (const PhaseItems &items : phases)
    kernels[items.kernel] = items;

  if (program.getTransport() != tile::Transport::Peer) {
    Packing packing(declarations);
    for (int64_t rank : ranks) {
      startPlan(rank);
      NcclPlanner planner(b, memory, packing, rank);
      if (program.getTransport() == tile::Transport::Mixed)
        for (const PhaseItems &items : llvm::make_second_range(kernels))
          planner.planKernel(items);
      else
        for (const PhaseItems &items : phases)
          planner.plan(items);
    }
    return;
  }

  // Ranks with the same launches share a plan.
  llvm::MapVector<SmallVector<size_t>, SmallVector<int64_t>> plans;
  for (int64_t rank : ranks) {
    SmallVector<size_t> launches;
    for (auto [index, items] :
         llvm::enumerate(llvm::make_second_range(kernels)))
      if (takesPart(memory, items.phase->getParentOfType<KernelOp>(), rank))
        launches.push_back(index);
    plans[launches].push_back(rank);
  }
  for (const auto &[launches, sharers] : plans) {
    startPlan(sharers);
    for (size_t index : launches) {
      PhaseItems items = kernels.begin()[index].second;
      tile::LaunchOp::create(b, items.kernel.getSymName(), 0, items.end,
                             /*leave_room=*/false, ValueRange());
    }
  }
}
