//===- Code.h - A kernel's ops, decoded for running -------------*- C++ -*-===//
//
// Instructions name values by register and symbols by index, so that running
// one looks nothing up. Each role has two files of registers: a scalar holds
// one Element, and a tile many.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_CODE_H
#define PKB_SIMULATOR_CODE_H

#include "Lines.h"

#include "Tile/TileOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

#include <optional>
#include <variant>
#include <vector>

namespace mlir::pkb::sim {

using ScalarRegister = uint32_t;
using TileRegister = uint32_t;

struct Instruction;
using Code = std::vector<Instruction>;

//===----------------------------------------------------------------------===//
// Scalars and control flow
//===----------------------------------------------------------------------===//

struct Arithmetic {
  enum class Kind : uint8_t {
    Copy,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Compare,
    Select,
    /// The proof follows only the kinds above through many steps at once.
    Other,
  };

  /// Gives nothing for a division by zero.
  std::optional<int64_t> apply(int64_t a, int64_t b, int64_t c) const;

  Kind kind;
  unsigned bits;
  ScalarRegister result;
  /// Operands that `kind` does not have repeat the first.
  std::array<ScalarRegister, 3> operands;
  arith::CmpIPredicate predicate = {};
  PointwiseFunction other;
};

LLVM_ATTRIBUTE_ALWAYS_INLINE std::optional<int64_t>
Arithmetic::apply(int64_t a, int64_t b, int64_t c) const {
  uint64_t mask = llvm::maskTrailingOnes<uint64_t>(bits);
  uint64_t x = a & mask;
  uint64_t y = b & mask;
  auto wrap = [&](uint64_t value) { return llvm::SignExtend64(value, bits); };
  switch (kind) {
  case Kind::Copy:
    return wrap(x);
  case Kind::Add:
    return wrap(x + y);
  case Kind::Sub:
    return wrap(x - y);
  case Kind::Mul:
    return wrap(x * y);
  case Kind::Div:
    return y ? std::optional(wrap(x / y)) : std::nullopt;
  case Kind::Rem:
    return y ? std::optional(wrap(x % y)) : std::nullopt;
  case Kind::Min:
    return std::min(a, b);
  case Kind::Max:
    return std::max(a, b);
  case Kind::And:
    return a & b;
  case Kind::Or:
    return a | b;
  case Kind::Xor:
    return a ^ b;
  case Kind::Compare:
    // Sign extension keeps both the signed and the unsigned order.
    return wrap(
        arith::applyCmpPredicate(predicate, APInt(64, a), APInt(64, b)));
  case Kind::Select:
    return a ? b : c;
  case Kind::Other:
    return other(a, b, c);
  }
  llvm_unreachable("unknown arithmetic");
}

struct Lookup {
  ScalarRegister result, index;
  ArrayRef<int32_t> table;
};

/// Carried values are registers, which moves set before the loop and at the end
/// of its body.
struct Loop {
  ScalarRegister index, begin, end, step;
  SmallVector<ScalarRegister> carried;
  Code body;
};

/// The code that sets the condition comes before the loop, and ends its body.
struct While {
  ScalarRegister condition;
  Code body;
};

struct Branch {
  ScalarRegister condition;
  Code thenCode, elseCode;
};

struct Work {
  unsigned queue;
  /// The place among the queue's loops. Loop 0 claims the items.
  unsigned position;
  ScalarRegister item;
  SmallVector<ScalarRegister> carried;
  Code body;
};

//===----------------------------------------------------------------------===//
// Tiles in registers
//===----------------------------------------------------------------------===//

struct Splat {
  TileRegister result;
  ScalarRegister source;
};

struct Extract {
  ScalarRegister result;
  TileRegister source;
};

struct TileMove {
  TileRegister result, source;
};

struct Pointwise {
  PointwiseFunction function;
  TileRegister result;
  SmallVector<TileRegister, 3> operands;
};

struct Slice {
  TileRegister result, source;
  int64_t first, columns;
};

struct Iota {
  TileRegister result;
  int64_t rows, columns;
};

struct Reduce {
  TileRegister result, source;
  Line line;
  PointwiseFunction combine;
};

struct Scan {
  TileRegister result, source;
  Line line;
  PointwiseFunction add;
};

struct Argsort {
  TileRegister result, keys;
  int64_t columns;
};

struct Check {
  TileRegister bad;
  StringRef description;
};

//===----------------------------------------------------------------------===//
// Memory and products
//===----------------------------------------------------------------------===//

/// A load or a store, in the memory of this rank or of a peer.
struct Access {
  bool isWrite;
  unsigned buffer;
  TileRegister tile;
  int64_t rows, columns, rowStride, columnStride, vector;
  ScalarRegister offset, rowBegin, rowEnd, columnBegin, columnEnd;
  /// The rank whose memory it touches.
  ScalarRegister owner;
  /// In an outline, whether data decides where in its buffer a load is.
  bool isAnywhere = false;
};

/// A gather, or a scatter if it `isWrite`.
struct IndexedAccess {
  bool isWrite;
  unsigned buffer;
  TileRegister tile, offsets, mask;
  ScalarRegister begin, end;
  int64_t rows, columns, vector;
};

struct AsyncCopy {
  /// What the column must be a multiple of.
  int64_t alignment;
  /// What it counts for at its barrier.
  int64_t bytes;
  unsigned buffer, shared, barriers;
  int64_t offset, batches, batchPitch, rows, columns, pitch, height;
  ScalarRegister batch, row, column, slot;
  bool isMulticast;
  /// In an outline: as for a load, and whether its barriers have been left out.
  bool isAnywhere = false, endsWithItem = false;
};

/// An accumulator's register holds a handle to sums that products update in
/// place, as the tensor cores do.
struct Product {
  unsigned lhs, rhs;
  bool transposeLhs, transposeRhs;
  /// If `lhs` is a tile register and not shared memory, its type.
  std::optional<ElementType> lhsInRegisters;
  int64_t rows, columns;
  ScalarRegister result, slot;
  std::optional<ScalarRegister> sum;
  /// For the left and the right operand, or none.
  SmallVector<TileRegister, 2> scales;
  bool isPacked;
};

struct ProductSum {
  ScalarRegister result;
  TileRegister source;
  int64_t rows, columns;
};

struct ProductWait {
  size_t pending;
};

struct ProductResult {
  TileRegister result;
  ScalarRegister sum;
  size_t pending;
};

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

struct Arrive {
  unsigned barriers;
  ScalarRegister slot;
  int64_t warps, bytesPerWarp;
};

struct Await {
  unsigned barriers;
  ScalarRegister slot, parity;
};

/// Writes a slot of notes, or reads it.
struct Note {
  bool isWrite;
  unsigned notes;
  ScalarRegister slot;
  SmallVector<ScalarRegister, 4> words;
};

struct Fence {
  tile::FenceKind kind;
};

struct Close {
  unsigned queue;
};

struct Signal {
  unsigned flags;
  ScalarRegister index, owner;
};

struct Wait {
  unsigned flags;
  ScalarRegister first;
  SmallVector<ScalarRegister, 3> counts;
  ArrayRef<int32_t> strides;
};

struct Instruction {
  template <typename Kind>
  const Kind *getIf() const {
    return std::get_if<Kind>(&action);
  }

  Operation *op;
  std::variant<Arithmetic, Lookup, Loop, While, Branch, Work, Close, Splat,
               Extract, TileMove, Pointwise, Slice, Iota, Reduce, Scan, Argsort,
               Check, Access, IndexedAccess, AsyncCopy, Product, ProductSum,
               ProductWait, ProductResult, Arrive, Await, Note, Fence, Signal,
               Wait>
      action;
};

/// Visits `code` and the code inside it, in the order of the text.
void walk(const Code &code, function_ref<void(const Instruction &)> visit);

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

struct Kernel {
  /// The registers that a launch sets.
  static constexpr ScalarRegister kRank = 0, kBegin = 1, kEnd = 2;

  struct Shared {
    int64_t slots, rows, columns;
  };
  struct Barriers {
    int64_t slots, arrivals;
    bool isPaired;
  };
  struct Queue {
    bool isClaimed, isPaired;
    ScalarRegister begin, end;
    unsigned numLoops = 0;
  };

  /// The scalar registers at the start of a role.
  std::vector<int64_t> getScalars(int rank, int64_t begin, int64_t end) const;

  tile::KernelOp op;
  std::vector<Shared> shared;
  std::vector<Barriers> barriers;
  /// The number of slots of each.
  std::vector<int64_t> notes;
  std::vector<Queue> queues;
  /// What every role runs first.
  Code prologue;
  std::vector<Code> roles;
  /// An entry for each scalar register, which is zero unless it is a constant.
  std::vector<int64_t> constants;
  std::vector<bool> isConstant;
  unsigned numTiles = 0;
};

/// The index of each buffer, flags and kernel among those of its kind.
using SymbolIndices = DenseMap<StringAttr, unsigned>;

llvm::Expected<Kernel> decodeKernel(tile::KernelOp op,
                                    const SymbolIndices &symbols);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_CODE_H
