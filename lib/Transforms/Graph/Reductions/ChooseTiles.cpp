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

#include "pkb/Passes.h"
#include "pkb/TileGrid.h"
#include "pkb/Traffic.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSETILESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;
using tile::kWarpSize;

constexpr int64_t kVectorBytes = 16, kSectorBytes = 32, kLineBytes = 128;
/// The registers of a thread that hold no tile: addresses, counters and such.
constexpr int64_t kScalarRegisters = 28;
constexpr int64_t kMaxRegisters = 232, kMaxBlocks = 16, kWarpsPerSM = 64;
constexpr int64_t kLargeBlockWarps = 16;

static int64_t floorToPowerOf2(int64_t number) {
  return static_cast<int64_t>(
      llvm::bit_floor<uint64_t>(std::max<int64_t>(number, 1)));
}

/// The least power of two of `unit`s that covers `size`, but at most `limit`.
static int64_t cover(int64_t size, int64_t unit, int64_t limit = INT64_MAX) {
  auto units = static_cast<uint64_t>(divideCeilSigned(size, unit));
  return std::min(static_cast<int64_t>(llvm::PowerOf2Ceil(units)), limit);
}

namespace {
using Pair = std::array<int64_t, 2>;

/// The role that runs a phase.
struct Role {
  int64_t getThreads() const { return warps * kWarpSize; }

  int64_t warps, registers;
  /// Whether its block has the SM to itself.
  bool isAlone;
  /// Whether each item costs a claim, and perhaps a wait and a fence.
  bool claims;
};

/// How a role's threads share a step.
struct Spread {
  /// `across` threads lie side by side, and the others below them.
  Spread(const Role &role, int64_t across) {
    lanes[1] = std::min<int64_t>(across, kWarpSize);
    lanes[0] = kWarpSize / lanes[1];
    warps[1] = across / lanes[1];
    warps[0] = role.warps / warps[1];
  }

  int64_t getThreads(int side) const { return warps[side] * lanes[side]; }

  Pair warps, lanes;
  /// The rows of a thread, and its vectors in each.
  Pair repeats{1, 1};
};

class Chooser {
public:
  Chooser(PhaseOp phase, int64_t sms);

  /// The warps that suit the phase in a kernel of small blocks.
  int64_t wantWarps() const;
  /// Writes the decisions. Returns the registers that a thread then needs.
  int64_t choose(const Role &role);
  /// Makes the tile larger than a step where that pays.
  void growTile(const Role &role, int64_t blocks);

private:
  int64_t countFitting(int64_t registers) const {
    return std::max(vector, 4 * (registers - kScalarRegisters) / held);
  }
  int64_t wantElements(const Role &role) const;
  std::optional<Spread> holdRows(const Role &role) const;
  Spread spreadRows(const Role &role) const;
  Spread spreadColumns(const Role &role) const;
  Spread spreadMap(const Role &role) const;

  PhaseOp phase;
  int64_t sms;
  Traffic traffic;
  /// What one item may cover: a chunk, or else the domain.
  int64_t rows, columns;
  int64_t elements, vector, held;
  bool reducesRows, reducesColumns, sorts;
};
} // namespace

Chooser::Chooser(PhaseOp phase, int64_t sms)
    : phase(phase), sms(sms), traffic(phase),
      elements(llvm::product_of(phase.getShape())),
      held(std::max<int64_t>(traffic.held, 1)),
      reducesRows(phase.getAnchor() == Anchor::Rows || getChunk(phase, 1)),
      reducesColumns(phase.getAnchor() == Anchor::Columns ||
                     getChunk(phase, 0)),
      sorts(!phase.getOps<ArgsortOp>().empty()) {
  Pair size = getRowsAndColumns(phase.getShape());
  rows = std::min(size[0], getChunk(phase, 0).value_or(size[0]));
  columns = std::min(size[1], getChunk(phase, 1).value_or(size[1]));
  // Where rows are not aligned, neighbouring lanes take neighbouring elements.
  if (traffic.widest == 0)
    traffic.widest = 4;
  vector = std::gcd(std::gcd(size[1], columns), kVectorBytes / traffic.widest);
}

/// The elements that a thread should handle in one step.
int64_t Chooser::wantElements(const Role &role) const {
  constexpr int64_t kSmallBlockRegisters = 80, kMaxElements = 32,
                    kBusyThreads = 512;
  int64_t share =
      elements / (sms * (role.isAlone ? role.getThreads() : kBusyThreads));
  int64_t fitting = countFitting(
      role.isAlone ? role.registers
                   : std::min(role.registers, kSmallBlockRegisters));
  // An element on its own needs an address and a mask of its own.
  return std::max(vector, std::min({share, fitting, kMaxElements,
                                    vector * kMaxElements / 2}));
}

/// The spread that holds whole rows with the fewest idle lanes, if any does.
std::optional<Spread> Chooser::holdRows(const Role &role) const {
  constexpr double kIdleCost = 4;
  bool mustHold = sorts || reducesColumns;
  auto wanted = static_cast<double>(wantElements(role));
  std::optional<Spread> best;
  double leastCost = 0;
  for (int64_t across = role.getThreads(); across > 0; across /= 2) {
    int64_t vectors = sorts ? cover(columns, across * vector)
                            : divideCeilSigned(columns, across * vector);
    bool isScattered =
        vectors > 1 && across * vector * traffic.widest < kLineBytes / 2;
    if ((best || !mustHold) &&
        (isScattered || vectors * vector > countFitting(role.registers)))
      break;
    auto own = static_cast<double>(vectors * vector);
    double cost = std::abs(std::log2(own / wanted)) +
                  kIdleCost * std::log2(own * static_cast<double>(across) /
                                        static_cast<double>(columns));
    // Rows that the role spans need not be there.
    cost +=
        std::log2(static_cast<double>(cover(role.getThreads() / across, rows)));
    if (!best || cost < leastCost) {
      best = Spread(role, across);
      best->repeats[1] = vectors;
      leastCost = cost;
    }
  }
  return best;
}

Spread Chooser::spreadRows(const Role &role) const {
  int64_t wanted = wantElements(role);
  if (std::optional<Spread> spread = holdRows(role)) {
    // Each further row would need accumulators of its own.
    if (!reducesColumns && !sorts)
      spread->repeats[0] =
          cover(rows, spread->getThreads(0),
                floorToPowerOf2(wanted / (spread->repeats[1] * vector)));
    return *spread;
  }
  Spread spread(role, role.getThreads());
  spread.repeats[1] = floorToPowerOf2(wanted / vector);
  return spread;
}

/// Wide tiles read the longest runs, but there must be enough of them.
Spread Chooser::spreadColumns(const Role &role) const {
  constexpr int64_t kItemsPerSM = 2;
  int64_t across = cover(columns, vector, role.getThreads());
  auto countItems = [&] {
    return elements / (rows * columns) *
           divideCeilSigned(columns, across * vector);
  };
  while (across * vector * traffic.widest > kSectorBytes &&
         role.getThreads() / across < rows && countItems() < kItemsPerSM * sms)
    across /= 2;
  Spread spread(role, across);
  spread.repeats[0] =
      cover(rows, spread.getThreads(0),
            floorToPowerOf2(std::min(countFitting(role.registers / 2) / vector,
                                     kLineBytes / kVectorBytes)));
  return spread;
}

Spread Chooser::spreadMap(const Role &role) const {
  int64_t vectors = floorToPowerOf2(wantElements(role) / vector);
  if (role.isAlone && vector >= hopper::kVectorElements) {
    bool hasManyRegisters = role.registers > 128;
    int64_t bytesInFlight = hasManyRegisters ? 256 : 128;
    bool onlyMoves = llvm::all_of(PhaseOp(phase).getOps(), [](Operation &op) {
      return isa<ReceiveOp, SendOp, YieldOp>(op);
    });
    vectors = floorToPowerOf2(std::min(
        {bytesInFlight / (vector * std::max<int64_t>(traffic.loaded, 2)),
         onlyMoves ? 8 : bytesInFlight / 64,
         countFitting(role.registers) / vector}));
  }

  // Neighbours down a column then fill a sector of a transposed tensor.
  int64_t laneColumns = cover(columns, vector, kWarpSize);
  if (traffic.transposed)
    laneColumns = std::min(
        laneColumns,
        kWarpSize /
            cover(rows, 1,
                  std::min<int64_t>(kSectorBytes / traffic.transposed, 16)));
  int64_t warpRows = cover(rows, kWarpSize / laneColumns, role.warps);
  Spread spread(role, laneColumns);
  spread.warps = {warpRows, role.warps / warpRows};
  spread.repeats[1] = cover(columns, spread.getThreads(1) * vector, vectors);
  spread.repeats[0] =
      cover(rows, spread.getThreads(0), vectors / spread.repeats[1]);
  return spread;
}

int64_t Chooser::wantWarps() const {
  constexpr int64_t kSmallBlockWarps = 4, kColumnWarps = 8;
  if (!reducesRows)
    return reducesColumns ? kColumnWarps : kSmallBlockWarps;
  Role role{kLargeBlockWarps, hopper::kRegisters / kLargeBlockWarps / kWarpSize,
            false, false};
  std::optional<Spread> spread = holdRows(role);
  return std::max(spread ? spread->warps[1] : role.warps,
                  reducesColumns ? kColumnWarps : kSmallBlockWarps);
}

int64_t Chooser::choose(const Role &role) {
  // Lone collectives and maps beside a GEMM are tuned with this many.
  if (role.isAlone && !reducesRows && !reducesColumns && traffic.widest == 4)
    vector = std::gcd(columns, hopper::kVectorElements);
  Spread spread = reducesRows      ? spreadRows(role)
                  : reducesColumns ? spreadColumns(role)
                                   : spreadMap(role);
  Pair step{spread.getThreads(0) * spread.repeats[0],
            spread.getThreads(1) * spread.repeats[1] * vector};
  phase.setVector(vector);
  phase.setWarps(spread.warps);
  phase.setLanes(spread.lanes);
  phase.setStep(step);
  return kScalarRegisters +
         (spread.repeats[0] * spread.repeats[1] * vector * held / 4);
}

void Chooser::growTile(const Role &role, int64_t blocks) {
  // An item that is claimed costs a round trip and perhaps a fence. Any other
  // costs only the time to check it.
  constexpr int64_t kClaimedBytes = int64_t{384} << 10, kClaimedPerBlock = 2,
                    kMaxItems = 1 << 16;
  int64_t limit = elements / kMaxItems;
  if (role.claims)
    limit = std::min(kClaimedBytes / blocks /
                         std::max<int64_t>(traffic.loaded + traffic.stored, 1),
                     elements / (kClaimedPerBlock * blocks * sms));

  ArrayRef<int64_t> step = *phase.getStep();
  Pair tile{step[0], step[1]}, size{rows, columns};
  std::array<bool, 2> isReduced{reducesColumns, reducesRows};
  for (int side : {0, 1})
    if (isReduced[side])
      tile[side] =
          getChunk(phase, side)
              .value_or(divideCeilSigned(size[side], step[side]) * step[side]);
  for (int side : {1, 0})
    while (!isReduced[side] && tile[side] < size[side] &&
           2 * tile[0] * tile[1] <= limit)
      tile[side] *= 2;
  phase.setTile(tile);
}

static bool multiplies(PhaseOp phase) {
  return phase.getAnchor() == Anchor::Gemm || phase.getAnchor() == Anchor::Dot;
}

static void chooseKernelTiles(KernelOp kernel, int64_t sms) {
  Role role{0, 0, false, getWorldSize(kernel) > 1};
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
      role.isAlone = true;
      role.warps = phase.getAnchor() == Anchor::Gemm
                       ? phase.getTileAttr()[0] / hopper::kRowsPerGemmWarp
                       : llvm::product_of(*phase.getWarps());
    } else if (phase.getAnchor() == Anchor::Relay) {
      constexpr Role kRelay{kRelayWarps, 104, true, true};
      Chooser relay(phase, sms);
      relay.choose(kRelay);
      relay.growTile(kRelay, 1);
    } else {
      choosers.emplace_back(phase, sms);
    }
  }

  if (role.isAlone && role.warps == 0)
    role.warps = kLargeBlockWarps;
  if (!role.isAlone)
    for (Chooser &chooser : choosers)
      role.warps = std::max(role.warps, chooser.wantWarps());
  role.claims |= role.isAlone;
  role.registers =
      std::min(kMaxRegisters, hopper::kRegisters / role.getThreads());

  int64_t registers = 0;
  for (Chooser &chooser : choosers)
    registers = std::max(registers, chooser.choose(role));
  int64_t blocks = 1;
  if (!role.isAlone) {
    registers = divideCeilSigned(registers, 8) * 8;
    blocks = std::clamp<int64_t>(
        hopper::kRegisters / (registers * role.getThreads()), 1,
        std::min(kMaxBlocks, kWarpsPerSM / role.warps));
  }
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
      chooseKernelTiles(kernel, *sms);
  }
};
} // namespace
