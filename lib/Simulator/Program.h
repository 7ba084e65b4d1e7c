//===- Program.h - A tile program, decoded for running ----------*- C++ -*-===//
//
// The form that the simulator and the protocol check both run, and the rules on
// addresses and flags that both enforce.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_PROGRAM_H
#define PKB_SIMULATOR_PROGRAM_H

#include "Code.h"
#include "OpError.h"
#include "Rectangle.h"

#include "pkb/HostTensor.h"

namespace mlir::pkb::sim {

struct Buffer {
  int64_t getElementBytes() const { return getByteWidth(type); }
  /// Its first byte in the workspace, or in the tensor that it is.
  int64_t getStart() const {
    return space == tile::Space::Workspace ? position : 0;
  }
  int64_t getEnd() const { return getStart() + (size * getElementBytes()); }
  bool overlaps(const Buffer &other) const {
    if (space != other.space)
      return false;
    if (space != tile::Space::Workspace)
      return position == other.position;
    return position < other.getEnd() && other.position < getEnd();
  }

  StringRef name;
  tile::Space space;
  int64_t position;
  ElementType type;
  int64_t size;
  /// For an argument or result, its place among those of each rank, or -1.
  std::vector<int> places;
  /// The buffer that a result starts from.
  std::optional<unsigned> updates;
};

struct Flags {
  int getSender(int owner, int64_t index) const {
    ArrayRef<int64_t> group = senders[owner];
    return static_cast<int>(group[group.size() > 1 ? index / perSender : 0]);
  }

  StringRef name, description;
  /// Where these lie among all the program's flags on one rank.
  int64_t first, count;
  int64_t perSender;
  std::vector<SmallVector<int64_t>> senders;
};

struct Launch {
  unsigned kernel;
  int64_t begin, end;
};

struct Message {
  int peer;
  unsigned buffer;
  Rectangle bytes;
};

struct Transfer {
  std::vector<Message> sends, receives;
};

struct Copy {
  unsigned sourceBuffer, targetBuffer;
  Rectangle source, target;
};

/// Launches are on stream 0, and transfers and copies on stream 1.
constexpr int kNumStreams = 2;

struct Step {
  Operation *op;
  std::variant<Launch, Transfer, Copy> action;
  /// How many steps of each stream must have ended before this one starts.
  std::array<size_t, kNumStreams> after = {};
};

using Plan = std::array<std::vector<Step>, kNumStreams>;

/// The elements that an access touches, clipped to its tile. `offset` is that
/// of the tile's corner, which need not be among them.
struct Window {
  /// Clips the rows and columns from `begin` up to `end` to a tile.
  static Window clip(int64_t offset, int64_t rowBegin, int64_t rowEnd,
                     int64_t rows, int64_t columnBegin, int64_t columnEnd,
                     int64_t columns);

  bool isEmpty() const { return rows <= 0 || columns <= 0; }

  int64_t offset, firstRow, rows, firstColumn, columns;
};

/// Why an agent cannot go on.
struct Stall {
  Remark remark;
  /// The rank that it waits for, if it is at a flag or a transfer.
  std::optional<int> peer;
};

struct Program {
  static llvm::Expected<Program> decode(tile::ProgramOp op);

  /// Checks that `rank` can reach the memory of `owner`.
  llvm::Error checkOwner(Operation *op, int rank, int64_t owner) const;

  /// The same, and that `owner` has the buffer.
  llvm::Error checkBuffer(Operation *op, unsigned buffer, int rank,
                          int64_t owner) const;

  /// Checks that a buffer has the elements `low` and `high`.
  llvm::Error checkRange(Operation *op, unsigned buffer, int64_t low,
                         int64_t high) const;

  /// Checks that a window that is not empty lies in its buffer, and is aligned
  /// as its op promises.
  llvm::Error checkWindow(Operation *op, const Access &access,
                          const Window &window) const;

  /// Checks that flag `index` of `owner` is one that `rank` may signal.
  llvm::Error checkSignal(Operation *op, const Signal &signal, int rank,
                          int64_t owner, int64_t index) const;

  /// The indices of the flags that a wait names.
  llvm::Expected<SmallVector<int64_t>>
  getAwaited(Operation *op, const Wait &wait, int64_t first,
             ArrayRef<int64_t> counts) const;

  /// Says that `rank` is at a wait, and for whom.
  Stall describeWait(Operation *op, const Wait &wait, int rank,
                     int64_t index) const;

  tile::ProgramOp op;
  int worldSize;
  int64_t mappedRanks;
  int64_t workspaceBytes;
  int64_t numFlags = 0;
  std::vector<Buffer> buffers;
  std::vector<Flags> flags;
  std::vector<Kernel> kernels;
  /// One for each rank.
  std::vector<Plan> plans;
  std::vector<std::vector<TensorSpec>> argumentSpecs, resultSpecs;
};

/// Check what an op requires of one operand.
llvm::Error checkLookup(Operation *op, const Lookup &lookup, int64_t index);
llvm::Error checkLoopStep(Operation *op, int64_t step);
llvm::Error checkCopyColumn(Operation *op, const AsyncCopy &copy,
                            int64_t column);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_PROGRAM_H
