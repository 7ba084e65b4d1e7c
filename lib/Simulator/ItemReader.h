//===- ItemReader.h - What each work item does, without values --*- C++ -*-===//
//
// Runs a kernel's outline to list the accesses and the synchronisation of each
// item of a launch.
//
// A simple loop is not run step by step. Its body runs on scalars of the form
// `base + slope * t`, for the steps t = 0, 1, ... that remain, and an op whose
// result would leave that form cuts the run of steps short. For example, in
//
//   for k = 0 to 1000 step 64: load(offset = k, columns = min(1000 - k, 64))
//
// the minimum is 64 for 15 steps, which give one access of 960 columns. The
// body then runs once more, for the last step. The summary is always exact.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_ITEMREADER_H
#define PKB_SIMULATOR_ITEMREADER_H

#include "Outline.h"
#include "Program.h"

namespace mlir::pkb::sim {

/// An access to the workspace or a result.
struct Touched {
  unsigned buffer;
  int owner;
  bool isWrite;
  /// The barriers at which it completes, if it is asynchronous.
  std::optional<unsigned> barriers;
  Rectangle bytes;
  /// Whether it is only known to be complete once all the item's roles are.
  bool endsWithItem = false;
};

struct Arrived {
  unsigned barriers;
  int64_t warps, times;
};

struct Awaited {
  unsigned barriers;
  int64_t times;
};

struct Signalled {
  unsigned flags;
  int owner;
  int64_t index;
};

struct Waited {
  const Wait *wait;
  /// The first flag and then the counts.
  SmallVector<int64_t, 4> box;
};

/// For timing, these take the place of `Touched`. They include arguments.
struct Moved {
  unsigned buffer;
  int owner;
  int64_t bytes, times;
};

/// For timing: an op on tiles.
struct Computed {
  int64_t times;
};

struct Event {
  template <typename Kind>
  const Kind *getIf() const {
    return std::get_if<Kind>(&action);
  }

  Operation *op;
  std::variant<Touched, Arrived, Awaited, Fence, Signalled, Waited, Moved,
               Computed>
      action;
};

/// What one role does in one item.
using Strand = std::vector<Event>;

/// What the two items of a pair must do alike: an arrival, or a multicast with
/// its batch, row and column.
struct JointStep {
  bool operator==(const JointStep &) const = default;

  Operation *op;
  std::array<int64_t, 3> corner;
};

struct Item {
  size_t queue;
  int64_t number;
  std::vector<Strand> strands;
  /// The bytes of each access to another rank, after the rank that gets them.
  SmallVector<std::pair<int, int64_t>> crossings;
  /// Empty unless its queue is paired.
  std::vector<JointStep> jointSteps;
};

/// Gives the items of a launch on one rank, queue after queue.
class ItemReader {
public:
  ItemReader(const Program &program, const Outline &outline,
             const Launch &launch, int rank);

  /// Fills `item` with the next item, if there is one.
  llvm::Expected<bool> read(Item &item);

private:
  struct Affine {
    Affine operator+(Affine b) const {
      return {base + b.base, slope + b.slope};
    }
    Affine operator-(Affine b) const {
      return {base - b.base, slope - b.slope};
    }
    Affine operator-() const { return {-base, -slope}; }
    Affine operator*(int64_t b) const { return {base * b, slope * b}; }

    int64_t base;
    int64_t slope = 0;
  };

  /// An access whose number of steps is not known yet.
  struct OpenAccess {
    Operation *op;
    Access access;
    const AsyncCopy *copy;
    int owner;
    Window window;
    int64_t offsetSlope;
  };

  void limitSteps(int64_t most) { steps = std::min(steps, most); }
  /// Each of these cuts the steps to those in which its result is affine.
  int64_t getConstant(Affine value);
  Affine getMinimum(Affine a, Affine b);
  Affine getMaximum(Affine a, Affine b) { return -getMinimum(-a, -b); }
  void keepSign(Affine value);
  int64_t getSlope(const Arithmetic &arithmetic, Affine a, Affine b, Affine c);
  /// The same, for a result that starts at `base` and must not wrap.
  int64_t getSafeSlope(const Arithmetic &arithmetic, Affine a, Affine b,
                       Affine c, int64_t base);

  llvm::Error run(const Code &code);
  llvm::Error execute(Operation *op, const Arithmetic &arithmetic);
  llvm::Error execute(Operation *op, const Lookup &lookup);
  llvm::Error execute(Operation *op, const Loop &loop);
  llvm::Error execute(Operation *op, const Branch &branch);
  llvm::Error execute(Operation *op, const Access &access);
  llvm::Error execute(Operation *op, const IndexedAccess &access);
  llvm::Error execute(Operation *op, const AsyncCopy &copy);
  llvm::Error execute(Operation *op, const Arrive &arrive);
  llvm::Error execute(Operation *op, const Await &await);
  llvm::Error execute(Operation *op, const Fence &fence);
  llvm::Error execute(Operation *op, const Signal &signal);
  llvm::Error execute(Operation *op, const Wait &wait);
  template <typename OnTiles>
  llvm::Error execute(Operation *op, const OnTiles &) {
    opened.emplace_back(Event{op, Computed{}});
    return llvm::Error::success();
  }

  bool isTiming() const { return outline.purpose == Outline::Purpose::Timing; }
  /// For timing, an access whose place is data moves its whole tile.
  llvm::Error addMoved(Operation *op, unsigned buffer, int64_t elements);

  /// Opens an access to the rows and columns between `bounds`.
  llvm::Error open(OpenAccess &&open, Affine offset,
                   std::array<Affine, 4> bounds);
  /// Opens an access to the elements from `begin` up to `end`.
  llvm::Error openRange(Operation *op, bool isWrite, unsigned buffer,
                        Affine begin, Affine end,
                        const AsyncCopy *copy = nullptr);
  void openJointStep(Operation *op, std::array<Affine, 3> corner);
  /// Adds an event that cannot stand for several steps.
  llvm::Error addSingle(Event event);
  /// Adds all that is open to the strand, now that `steps` is final.
  llvm::Error close();
  llvm::Error close(const OpenAccess &open);
  void addTouched(Operation *op, const Touched &touched);

  const Program &program;
  const Kernel &kernel;
  const Outline &outline;
  int rank;
  std::vector<Affine> scalars;
  bool hasStarted = false;
  size_t queue = 0;
  int64_t numRead = 0;

  Item *current = nullptr;
  Strand *strand = nullptr;
  /// How many steps of the innermost loop the scalars stand for.
  int64_t steps = 1;
  std::vector<std::variant<OpenAccess, Event>> opened;
  std::vector<std::pair<Operation *, std::array<Affine, 3>>> openedJointSteps;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_ITEMREADER_H
