//===- ChooseTiles.cpp - Chooses each phase's tile ------------------------===//
//
// These phases are bound by memory, so the aim is to have enough bytes in
// flight on every SM. A kernel that has a product or talks to other ranks runs
// one large block on each, whose threads take as much as their registers hold.
// Any other runs several small blocks, which hide each other's barriers.
//
// The layout fixes the order of a sum, so it never depends on where results go.
//
//===----------------------------------------------------------------------===//

#include "Splitting.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"
#include "pkb/TileGrid.h"
#include "pkb/Traffic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSETILESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;
using tile::kWarpSize;

constexpr int64_t kVectorBytes = 16, kSectorBytes = 32;
constexpr int64_t kSmallBlockWarps = 4, kLargeBlockWarps = 16;
/// The threads that keep an SM busy.
constexpr int64_t kBusyThreads = 1024;
constexpr int64_t kMaxRegisters = 255;
/// With fewer registers than this, the threads that an SM gains are no faster.
constexpr int64_t kMinRegisters = 56;
/// ptxas can do with a few registers fewer than estimated.
constexpr double kRegisterSlack = 1.15;

/// The least power of two of `unit`s that covers `size`, but at most `limit`.
static int64_t cover(int64_t size, int64_t unit, int64_t limit = INT64_MAX) {
  auto units = static_cast<uint64_t>(divideCeilSigned(size, unit));
  return std::min(static_cast<int64_t>(llvm::PowerOf2Ceil(units)), limit);
}

static double log2Ratio(int64_t a, int64_t b) {
  return std::log2(static_cast<double>(a) / static_cast<double>(b));
}

namespace {
using Pair = std::array<int64_t, 2>;

/// The role that runs a phase.
struct Role {
  int64_t getThreads() const { return warps * kWarpSize; }
  /// What a thread may use if an SM is to hold that many `blocks`.
  int64_t getRegisters(int64_t blocks) const {
    return std::min(maxRegisters, hopper::kRegisters /
                                      (getThreads() * (isAlone ? 1 : blocks)));
  }

  int64_t warps = 0;
  /// Whether its block has the SM to itself.
  bool isAlone = false;
  /// Whether each item costs a claim, and perhaps a wait and a fence.
  bool claims = false;
  int64_t maxRegisters = kMaxRegisters;
  /// Whether it only serves exchanges, whose small tensors are bound by
  /// latency.
  bool exchanges = false;
  /// Whether it spends most of its few registers on loads that it only moves.
  bool isDeep = false;
};

/// How a role's threads share a step.
struct Spread {
  /// `across` threads lie side by side, and the others below them.
  Spread(const Role &role, int64_t across, int64_t vector) : vector(vector) {
    lanes[1] = std::min<int64_t>(across, kWarpSize);
    lanes[0] = kWarpSize / lanes[1];
    warps[1] = across / lanes[1];
    warps[0] = role.warps / warps[1];
  }

  int64_t getThreads(int side) const { return warps[side] * lanes[side]; }
  int64_t getElements() const { return repeats[0] * repeats[1] * vector; }
  Pair getStep() const {
    return {getThreads(0) * repeats[0], getThreads(1) * repeats[1] * vector};
  }

  Pair warps, lanes;
  int64_t vector;
  /// The rows of a thread, and its vectors in each.
  Pair repeats{1, 1};
  bool loadsAhead = false, loadsWeightsLate = false;
};

class Chooser {
public:
  Chooser(PhaseOp phase, int64_t sms);

  /// The warps that suit the phase in a kernel of small blocks.
  int64_t wantWarps() const;
  /// Writes the decisions but the tile. Returns how many blocks suit an SM.
  int64_t choose(const Role &role);
  /// Makes the tile larger than a step where that pays.
  void growTile(const Role &role, int64_t blocks);

private:
  bool isCrossed() const { return reducesRows && reducesColumns; }
  /// Whether its time is more that of a few trips to memory than of its bytes.
  bool isSmall() const { return elements < sms * (16 << 10); }
  int64_t countRegisters(const Spread &spread) const;
  bool fits(const Spread &spread, int64_t registers) const {
    return countRegisters(spread) <= std::lround(kRegisterSlack * registers);
  }
  /// Halves a thread's repeats on one side until they fit.
  Spread shrink(Spread spread, int side, int64_t registers) const;
  int64_t countBlocks(const Spread &spread) const;
  bool fillsRegistersOnce(const Role &role) const;
  int64_t wantElements(const Role &role) const;

  double rate(const Spread &spread, const Role &role) const;
  std::optional<Spread> holdRows(const Role &role) const;
  Spread spreadRows(const Role &role) const;
  Spread spreadColumns(const Role &role) const;
  Spread spreadMap(const Role &role) const;
  Spread spreadStates(const Role &role) const;

  PhaseOp phase;
  Anchor anchor;
  int64_t sms;
  Traffic traffic;
  /// What one item may cover: a chunk, or else the domain.
  int64_t rows, columns;
  int64_t elements, vector;
  /// The registers that hold no tile: addresses, counters and such.
  int64_t otherRegisters = 20;
  bool reducesRows, reducesColumns, sorts;
  /// Whether it applies a function such as `exp` to each element.
  bool hasFunctions;
};
} // namespace

Chooser::Chooser(PhaseOp phase, int64_t sms)
    : phase(phase), anchor(phase.getAnchor()), sms(sms), traffic(phase),
      elements(llvm::product_of(phase.getShape())),
      reducesRows(anchor == Anchor::Rows || getChunk(phase, 1)),
      reducesColumns(anchor == Anchor::Columns || getChunk(phase, 0)),
      sorts(!phase.getOps<ArgsortOp>().empty()) {
  Pair size = getRowsAndColumns(phase.getShape());
  rows = std::min(size[0], getChunk(phase, 0).value_or(size[0]));
  columns = std::min(size[1], getChunk(phase, 1).value_or(size[1]));
  if (traffic.widest == 0)
    traffic.widest = traffic.transposed ? traffic.transposed : 4;
  // Where rows are not aligned, neighbouring lanes take neighbouring elements.
  vector = std::gcd(std::gcd(size[1], columns), kVectorBytes / traffic.widest);
  // The sums of a short chunk are much of what its item stores, so each of
  // those stores should fill whole sectors.
  constexpr int64_t kShortChunk = 64;
  if (isCrossed() && rows < kShortChunk)
    vector = std::gcd<int64_t>(vector, kVectorBytes / sizeof(float));

  // Functions in f64 take many temporaries, and a scan holds its terms and
  // sums.
  bool hasLongFunctions = llvm::any_of(phase.getOps(), [](Operation &op) {
    return op.hasAttr(kPreciseAttrName) ||
           ((isa<arith::DivFOp>(op) ||
             isa<math::MathDialect>(op.getDialect())) &&
            getElementTypeOrSelf(op.getResult(0)).isF64());
  });
  hasFunctions = llvm::any_of(phase.getOps(), [&](Operation &op) {
    auto type = isa<math::MathDialect>(op.getDialect())
                    ? dyn_cast<ShapedType>(op.getResult(0).getType())
                    : nullptr;
    return type && type.getShape() == phase.getShape();
  });
  otherRegisters += (reducesColumns ? 16 : 0) + (hasLongFunctions ? 64 : 0);
  if (!phase.getOps<CumsumOp>().empty())
    traffic.held += traffic.widest / 2;
  if (anchor == Anchor::Recurrence) {
    // Each operand is held beside its next value.
    traffic.held += 8 * llvm::count_if(getRecurrence(phase).getOperands(),
                                       [](Value operand) {
                                         return getShape(operand).back() > 1;
                                       });
    otherRegisters += 32;
  }
}

int64_t Chooser::countRegisters(const Spread &spread) const {
  int64_t bytes = traffic.held + (spread.loadsAhead ? traffic.streamed : 0);
  if (spread.loadsWeightsLate)
    bytes -= traffic.shared;
  // An element that is loaded alone fills a register, and a row that takes
  // several steps needs accumulators.
  if (spread.vector * traffic.widest < 4)
    bytes += traffic.streamed;
  if (reducesRows && spread.getStep()[1] < columns)
    bytes += std::max<int64_t>(traffic.widest, 4);
  // Functions of so many elements run in a loop, which holds all their results.
  constexpr int64_t kManyElements = 64;
  if (hasFunctions && spread.getElements() >= kManyElements)
    bytes += std::max<int64_t>(traffic.widest, 4);
  return otherRegisters + (spread.getElements() * bytes / 4);
}

Spread Chooser::shrink(Spread spread, int side, int64_t registers) const {
  while (spread.repeats[side] > 1 && countRegisters(spread) > registers)
    spread.repeats[side] /= 2;
  return spread;
}

/// The blocks that an SM should hold, whatever their registers allow.
int64_t Chooser::countBlocks(const Spread &spread) const {
  // A row that takes several steps is read again, and that should be from L1.
  constexpr int64_t kCachedBytes = 64 << 10;
  if (anchor == Anchor::Rows && spread.getStep()[1] < columns)
    return std::max<int64_t>(
        kCachedBytes / (columns * std::max<int64_t>(traffic.streamed, 1)), 1);
  if (isCrossed())
    return std::min(divideCeilSigned(elements, rows * columns * sms),
                    countCrossedBlocks(columns));
  // Blocks beyond one wave would only take registers from the others.
  if (spread.loadsWeightsLate)
    return std::max(
        divideCeilSigned(elements, llvm::product_of(spread.getStep()) * sms),
        kBusyThreads / (spread.getThreads(0) * spread.getThreads(1)));
  return INT64_MAX;
}

/// Whether the rows of all items can just be in registers at once, if nothing
/// else is. A second wave of blocks would cost another trip to memory.
bool Chooser::fillsRegistersOnce(const Role &role) const {
  int64_t share = elements / (sms * kBusyThreads);
  return anchor == Anchor::Rows && !reducesColumns && !role.isAlone &&
         share >= 8 && share < 32;
}

/// The elements that a thread should handle in one step. Small tensors are done
/// soonest by many threads.
int64_t Chooser::wantElements(const Role &role) const {
  constexpr int64_t kLongChunk = 32;
  if (isCrossed())
    return std::clamp<int64_t>(rows * columns / role.getThreads(), vector,
                               rows < kLongChunk ? 16 : 24);
  int64_t share =
      elements / (sms * (role.isAlone ? role.getThreads() : kBusyThreads));
  if (fillsRegistersOnce(role))
    return cover(share + 1, 1);
  return std::clamp<int64_t>(share, vector, role.isAlone ? 32 : 16);
}

/// How much slower than the best a spread that holds whole rows is likely to
/// be. The weights are fitted to norms on an H100, and only their ratios count.
double Chooser::rate(const Spread &spread, const Role &role) const {
  auto excess = [](double ratio) { return std::max(ratio, 0.0); };
  Pair step = spread.getStep();
  double cost =
      std::pow(log2Ratio(spread.getElements(), wantElements(role)), 2) +
      (4 * log2Ratio(step[1], columns)) + excess(log2Ratio(step[0], rows)) +
      (1.2 * log2Ratio(role.warps, kSmallBlockWarps)) +
      (16 * excess(log2Ratio(countRegisters(spread), role.getRegisters(1)) -
                   std::log2(kRegisterSlack)));
  if (!isCrossed() || role.isAlone)
    return cost;

  // All items should be resident at once, and with enough warps.
  int64_t wanted = countBlocks(spread), blocks = wanted;
  while (blocks > 1 && !fits(spread, role.getRegisters(blocks)))
    --blocks;
  return cost + (2 * log2Ratio(wanted, blocks)) +
         (2 * excess(log2Ratio(2 * kSmallBlockWarps, blocks * role.warps)));
}

/// The best spread that holds whole rows, if any does. If the role has no warps
/// yet, it gets as many as a row needs.
std::optional<Spread> Chooser::holdRows(const Role &role) const {
  std::optional<Spread> best;
  double leastCost = 0;
  int64_t most = role.warps ? role.getThreads() : kLargeBlockWarps * kWarpSize;
  for (int64_t across = most; across > 0; across /= 2) {
    Role own = role;
    if (own.warps == 0)
      own.warps = std::max(kSmallBlockWarps, across / kWarpSize);
    Spread spread(own, across, vector);
    spread.loadsWeightsLate = traffic.shared > 0 && fillsRegistersOnce(own);
    spread.repeats[1] = sorts ? cover(columns, across * vector)
                              : divideCeilSigned(columns, across * vector);
    if (sorts && spread.getStep()[1] > ArgsortOp::kMaxColumns)
      continue;
    if (spread.repeats[1] > 1) {
      if (best && across * vector * traffic.widest < 2 * kSectorBytes)
        break;
      // A second block works while the first waits for its loads or barriers.
      if (!sorts && !reducesColumns && !fits(spread, own.getRegisters(2)))
        continue;
    }
    if (double cost = rate(spread, own); !best || cost <= leastCost) {
      best = spread;
      leastCost = cost;
    }
  }
  return best;
}

Spread Chooser::spreadRows(const Role &role) const {
  if (std::optional<Spread> spread = holdRows(role)) {
    if (sorts)
      return *spread;
    // Each further row of a thread would need accumulators of its own.
    if (reducesColumns) {
      spread->loadsAhead = spread->getStep()[0] < rows;
      spread->loadsAhead &=
          fits(*spread, role.getRegisters(countBlocks(*spread)));
      return *spread;
    }
    spread->repeats[0] =
        cover(rows, spread->getThreads(0),
              floorToPowerOf2(wantElements(role) / spread->getElements()));
    return shrink(*spread, 0, role.getRegisters(2));
  }
  constexpr int64_t kLongRowElements = 32, kMaxLoads = 16;
  Spread spread(role, role.getThreads(), vector);
  spread.repeats[1] =
      floorToPowerOf2(std::min({kLongRowElements / vector, kMaxLoads,
                                columns / (2 * role.getThreads() * vector)}));
  int64_t blocks = role.isAlone ? 1 : std::min<int64_t>(countBlocks(spread), 2);
  spread.loadsAhead = blocks == 1;
  return shrink(spread, 1, role.getRegisters(blocks));
}

/// Wide tiles read the longest runs, but there must be enough of them.
Spread Chooser::spreadColumns(const Role &role) const {
  constexpr int64_t kMaxRows = 10, kRowsInLoop = 8, kBlocks = 4;
  int64_t across = cover(columns, vector, role.getThreads());
  auto countItems = [&] {
    return elements / (rows * columns) *
           divideCeilSigned(columns, across * vector);
  };
  int64_t enough = isSmall() ? sms / 2 : 2 * sms;
  while (across * vector * traffic.widest > 2 * kSectorBytes &&
         role.getThreads() / across < rows && countItems() < enough)
    across /= 2;

  Spread spread(role, across, vector);
  int64_t registers =
      role.getRegisters(std::min(kBlocks, divideCeilSigned(countItems(), sms)));
  spread.repeats[0] = divideCeilSigned(rows, spread.getThreads(0));
  if (spread.repeats[0] <= kMaxRows && fits(spread, registers))
    return spread;
  spread.repeats[0] = kRowsInLoop;
  spread.loadsAhead = true;
  return shrink(spread, 0, registers);
}

Spread Chooser::spreadMap(const Role &role) const {
  int64_t width = vector;
  int64_t vectors = floorToPowerOf2(wantElements(role) / width);
  if (role.isAlone && width * traffic.widest == kVectorBytes) {
    if (traffic.widest == 4)
      width = std::gcd(columns, hopper::kVectorElements);
    bool onlyMoves = llvm::all_of(PhaseOp(phase).getOps(), [&](Operation &op) {
      return isa<ReceiveOp, SendOp, YieldOp>(op) ||
             (isa<ViewOp>(op) && anchor == Anchor::Relay);
    });
    int64_t bytesInFlight =
        role.getRegisters(1) > 128 || (role.isDeep && onlyMoves) ? 256 : 128;
    vectors = floorToPowerOf2(
        std::min(bytesInFlight / (width * std::max<int64_t>(traffic.loaded, 1)),
                 bytesInFlight / (onlyMoves ? kVectorBytes : 64)));
    if (role.exchanges)
      vectors = cover(elements, sms * role.getThreads() * width, vectors);
  }

  // Neighbours down a column then fill a sector of a transposed tensor.
  int64_t laneColumns = cover(columns, width, kWarpSize);
  if (traffic.transposed) {
    int64_t down = std::min<int64_t>(kSectorBytes / traffic.transposed, 16);
    laneColumns = std::min(laneColumns, kWarpSize / cover(rows, 1, down));
  }
  int64_t warpRows = cover(rows, kWarpSize / laneColumns, role.warps);
  Spread spread(role, laneColumns, width);
  spread.warps = {warpRows, role.warps / warpRows};
  spread.repeats[1] = cover(columns, spread.getThreads(1) * width, vectors);
  spread.repeats[0] =
      cover(rows, spread.getThreads(0), vectors / spread.repeats[1]);
  int64_t registers = role.getRegisters(kSmallBlockWarps);
  return shrink(shrink(spread, 0, registers), 1, registers);
}

/// The steps of a recurrence follow each other, so the aim is a short one. A
/// row stays within a warp, which reduces it without a barrier.
Spread Chooser::spreadStates(const Role &role) const {
  constexpr int64_t kVector = 4, kElements = 8;
  Spread spread(role, cover(columns, kElements, kWarpSize),
                std::gcd(columns, kVector));
  spread.repeats[1] =
      divideCeilSigned(columns, spread.getThreads(1) * spread.vector);
  spread.loadsAhead = true;
  return spread;
}

int64_t Chooser::wantWarps() const {
  constexpr int64_t kTallColumn = 128;
  if (!reducesRows) {
    bool isTall = anchor == Anchor::Columns && rows > kTallColumn &&
                  elements / rows < sms * kSmallBlockWarps * kWarpSize * vector;
    return isTall ? 2 * kSmallBlockWarps : kSmallBlockWarps;
  }
  std::optional<Spread> spread = holdRows(Role());
  return spread ? spread->warps[0] * spread->warps[1] : kLargeBlockWarps;
}

int64_t Chooser::choose(const Role &role) {
  Spread spread = anchor == Anchor::Recurrence ? spreadStates(role)
                  : reducesRows                ? spreadRows(role)
                  : reducesColumns             ? spreadColumns(role)
                                               : spreadMap(role);
  phase.setVector(spread.vector);
  phase.setWarps(spread.warps);
  phase.setLanes(spread.lanes);
  phase.setStep(spread.getStep());
  if (spread.loadsAhead || spread.loadsWeightsLate)
    phase.setStages(spread.loadsAhead ? 2 : 1);

  int64_t registers = std::max(countRegisters(spread), kMinRegisters);
  int64_t blocks = hopper::kRegisters / (registers * role.getThreads());
  if (int64_t wanted = isCrossed() ? countBlocks(spread) : 2;
      fits(spread, role.getRegisters(wanted)))
    blocks = std::max(blocks, wanted);
  return std::clamp<int64_t>(blocks, 1, countBlocks(spread));
}

void Chooser::growTile(const Role &role, int64_t blocks) {
  if (anchor == Anchor::Recurrence)
    return phase.setTile(phase.getStep());
  // An item that is claimed costs a round trip and perhaps a fence. Any other
  // costs only the time to check it.
  constexpr int64_t kClaimedBytes = int64_t{384} << 10, kClaimedPerBlock = 2,
                    kMaxItems = 1 << 18;
  int64_t limit = elements / kMaxItems;
  // A second wave of a small exchange's items would double its latency.
  if (role.claims)
    limit =
        std::min(kClaimedBytes / blocks /
                     std::max<int64_t>(traffic.loaded + traffic.stored, 1),
                 role.exchanges ? (2 * elements - 1) / sms
                                : elements / (kClaimedPerBlock * blocks * sms));
  // Under a limit, all but one rank's share of the items is usually empty.
  if (role.claims && findLimit(phase))
    limit =
        std::max(limit, std::min(limit * getWorldSize(phase),
                                 elements / (getWorldSize(phase) *
                                             kClaimedPerBlock * blocks * sms)));

  ArrayRef<int64_t> step = *phase.getStep();
  Pair tile{step[0], step[1]}, size{rows, columns};
  std::array<bool, 2> isReduced{reducesColumns, reducesRows};
  for (int side : {0, 1})
    if (isReduced[side])
      tile[side] =
          getChunk(phase, side)
              .value_or(divideCeilSigned(size[side], step[side]) * step[side]);
  // Each item reads a row of weights again, which L2 may be too small for.
  constexpr int64_t kCachedBytes = 1 << 20, kSharingRows = 16;
  if (!role.isAlone && !reducesColumns &&
      traffic.shared * columns > kCachedBytes)
    tile[0] *= cover(std::min(rows, kSharingRows), tile[0]);
  for (int side : {1, 0})
    while (!isReduced[side] && tile[side] < size[side] &&
           2 * tile[0] * tile[1] <= limit)
      tile[side] *= 2;
  phase.setTile(tile);
}

static void chooseKernelTiles(KernelOp kernel, int64_t sms, bool deepRelay) {
  Role role{.claims = getWorldSize(kernel) > 1};
  SmallVector<Chooser, 0> choosers;
  for (PhaseOp phase : kernel.getOps<PhaseOp>()) {
    auto meet = [&](SendOp send) {
      role.isAlone |= !send.isLocal();
      role.claims |= send->getParentOfType<KernelOp>() == kernel &&
                     send->getParentOp() != phase;
    };
    llvm::for_each(phase.getOps<SendOp>(), meet);
    for (ReceiveOp receive : phase.getOps<ReceiveOp>())
      meet(receive.getSender());

    if (multiplies(phase)) {
      constexpr int64_t kRegistersBesideHelpers = 200;
      role.isAlone = true;
      role.maxRegisters = kRegistersBesideHelpers;
      role.warps = usesTensorCores(phase)
                       ? phase.getTileAttr()[0] / hopper::kRowsPerGemmWarp
                       : llvm::product_of(*phase.getWarps());
    } else if (phase.getAnchor() == Anchor::Relay) {
      Role mover{.warps = kRelayWarps,
                 .isAlone = true,
                 .claims = true,
                 .maxRegisters = 104,
                 .isDeep = deepRelay};
      Chooser relay(phase, sms);
      relay.choose(mover);
      relay.growTile(mover, 1);
    } else {
      choosers.emplace_back(phase, sms);
    }
  }

  if (role.isAlone && role.warps == 0) {
    // Half a block starts and synchronises sooner, if the SMs have room for
    // all.
    auto isTiny = [&](PhaseOp phase) {
      return phase.getAnchor() == Anchor::Map &&
             llvm::product_of(phase.getShape()) <= sms * kLargeBlockWarps / 2 *
                                                       kWarpSize *
                                                       hopper::kVectorElements;
    };
    role.exchanges = true;
    role.warps = llvm::all_of(kernel.getOps<PhaseOp>(), isTiny)
                     ? kLargeBlockWarps / 2
                     : kLargeBlockWarps;
  }
  if (!role.isAlone)
    for (Chooser &chooser : choosers)
      role.warps = std::max(role.warps, chooser.wantWarps());
  role.claims |= role.isAlone;

  int64_t blocks = role.isAlone ? 1 : INT64_MAX;
  for (Chooser &chooser : choosers)
    blocks = std::min(blocks, chooser.choose(role));
  if (blocks > 1)
    kernel.setBlocks(blocks);
  for (Chooser &chooser : choosers)
    chooser.growTile(role, blocks);
}

namespace {
struct ChooseTiles : pkb::impl::ChooseTilesPassBase<ChooseTiles> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    for (KernelOp kernel : getOperation().getOps<KernelOp>())
      chooseKernelTiles(kernel, *sms, deepRelay);
  }
};
} // namespace
