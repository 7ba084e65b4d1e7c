//===- Role.h - Runs one role of a block, with values -----------*- C++ -*-===//
//
// The interpreter of a role's code, and what it shares with the other roles of
// its block.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_ROLE_H
#define PKB_SIMULATOR_ROLE_H

#include "Grid.h"
#include "Matrix.h"

namespace mlir::pkb::sim {

struct Slot {
  Operation *getWriter() const { return writers[0] ? writers[0] : writers[1]; }

  Matrix matrix;
  /// For each half of the rows, the copy that has not landed yet.
  std::array<Operation *, 2> writers = {};
  /// Products that their role has not seen finish.
  int readers = 0;
};

struct Barrier {
  void endRoundIfComplete() {
    if (missingWarps != 0 || missingBytes != 0)
      return;
    missingWarps = arrivals;
    ++round;
  }

  int64_t arrivals, missingWarps;
  int64_t missingBytes = 0, round = 0;
};

struct PendingCopy {
  const AsyncCopy *copy;
  Window window;
  Slot *slot;
  Barrier *barrier;
  /// The one half of the rows that it fills, if not both.
  std::optional<int> half;
};

struct BlockQueue {
  /// The block's items so far. The last may be past the queue's end.
  std::vector<int64_t> items;
  /// How many of them each loop has taken.
  std::vector<size_t> taken;
};

struct BlockState {
  Grid &grid;
  int64_t index;
  std::vector<std::vector<Slot>> shared;
  std::vector<std::vector<Barrier>> barriers;
  std::vector<std::vector<SmallVector<int64_t, 4>>> notes;
  std::vector<BlockQueue> queues;
  /// Those into this block, whichever block started them.
  std::vector<PendingCopy> copies;

  /// The other block of a pair, of which the one with the even index claims.
  BlockState *partner = nullptr;
  /// The odd item of a claim from a paired queue, until this block takes it.
  std::optional<int64_t> oddItem;
};

class Role {
public:
  Role(BlockState &block, const Code &code)
      : block(block), grid(block.grid), world(grid.world),
        program(*grid.call.program),
        scalars(grid.kernel.getScalars(grid.rank, grid.launch.begin,
                                       grid.launch.end)),
        tiles(grid.kernel.numTiles), frames{{code}, {grid.kernel.prologue}} {}

  bool isDone() const { return frames.empty(); }

  /// Runs up to and including one instruction that other agents can observe.
  bool step();

  /// Computes the oldest product that has only been started.
  bool stepProduct();

  void addStall(std::vector<Stall> &stalls) const;

private:
  enum class Outcome : uint8_t { Private, Observable, Blocked };

  /// Code that remains to be run. A loop stays at the front of its frame for as
  /// long as it repeats.
  struct Frame {
    ArrayRef<Instruction> rest;
    bool isRepeating = false;
  };

  struct Sums {
    Matrix matrix;
    /// The handle that the latest product on them gave.
    int64_t handle = 0;
  };

  struct PendingProduct {
    const Product *product;
    Slot *lhs, *rhs;
    Sums *sums;
    /// Holds an operand that came from registers.
    std::unique_ptr<Slot> own;
    /// The scales as they were when it started.
    std::vector<Tile> scales;
  };

  Outcome fail(llvm::Error error) {
    world.check(std::move(error));
    return Outcome::Blocked;
  }

  /// Runs `body` and then the current instruction again.
  Outcome repeat(const Code &body) {
    frames.back().isRepeating = true;
    entered = &body;
    return Outcome::Private;
  }
  Outcome leaveLoop() {
    frames.back().isRepeating = false;
    return Outcome::Private;
  }

  template <typename Entry>
  Entry *getSlot(std::vector<Entry> &entries, ScalarRegister slot) {
    if (scalars[slot] >= 0 && scalars[slot] < std::ssize(entries))
      return &entries[scalars[slot]];
    fail(makeError(op, "expected a slot below {0}, found {1}", entries.size(),
                   scalars[slot]));
    return nullptr;
  }

  Outcome execute(const Arithmetic &arithmetic);
  Outcome execute(const Lookup &lookup);
  Outcome execute(const Loop &loop);
  Outcome execute(const While &loop);
  Outcome execute(const Branch &branch);
  Outcome execute(const Splat &splat);
  Outcome execute(const Extract &extract);
  Outcome execute(const TileMove &move);
  Outcome execute(const Pointwise &pointwise);
  Outcome execute(const Slice &slice);
  Outcome execute(const Iota &iota);
  Outcome execute(const Reduce &reduce);
  Outcome execute(const Scan &scan);
  Outcome execute(const Argsort &sort);
  Outcome execute(const Check &check);

  /// Writes are seen at once here. Only the protocol check misses a fence.
  static Outcome execute(const Fence &) { return Outcome::Private; }

  Outcome execute(const Work &work);
  Outcome execute(const Close &close);
  Outcome execute(const Access &access);
  Outcome execute(const IndexedAccess &access);
  Outcome execute(const AsyncCopy &copy);
  Outcome execute(const Product &product);
  Outcome execute(const ProductSum &sum);
  Outcome execute(const ProductWait &wait);
  Outcome execute(const ProductResult &result);
  Outcome execute(const Arrive &arrive);
  Outcome execute(const Await &await);
  Outcome execute(const Note &note);
  Outcome execute(const Signal &signal);
  Outcome execute(const Wait &wait);

  /// Nothing while the other block of a pair is behind.
  std::optional<int64_t> claim(unsigned queue);
  bool startCopy(const AsyncCopy &copy, const Window &window,
                 BlockState &target, std::optional<int> half);
  bool arriveAt(const Arrive &arrive, BlockState &target);

  Sums *getSums(ScalarRegister handle);
  /// The sums that the running op starts, each time in the same place.
  Sums *getOwnSums(int64_t rows, int64_t columns);
  Slot *getOperand(unsigned shared, ScalarRegister slot);

  BlockState &block;
  Grid &grid;
  World &world;
  LoadedProgram &program;
  std::vector<int64_t> scalars;
  std::vector<Tile> tiles;
  /// Copies of operands whose corners are too small for their instruction.
  std::array<Tile, 3> widened;

  std::vector<Frame> frames;
  /// The op that is running, and the code that it enters.
  Operation *op = nullptr;
  const Code *entered = nullptr;
  std::optional<int64_t> item;
  /// The flags that the current wait has not seen yet.
  SmallVector<int64_t> missingFlags;

  /// By the op that starts them.
  DenseMap<Operation *, std::unique_ptr<Sums>> sums;
  int64_t latestHandle = 0;
  /// The products that no wait has seen, of which the first are computed.
  std::deque<PendingProduct> products;
  size_t numComputed = 0;
  std::array<Matrix, 2> scaled, transposed;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_ROLE_H
