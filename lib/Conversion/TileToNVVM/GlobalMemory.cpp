//===- GlobalMemory.cpp - Loads, stores, gathers and scatters -------------===//
//
// Accesses are assembly, for two reasons. LLVM has no predicated access: a
// branch around each would keep loads from being in flight together, and a
// select after each would wait for it on the spot. And LLVM would move a load
// of an argument down to its use or out of its loop, whereas the tile level has
// chosen how early to ask and what to hold in registers.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "pkb/kernel_abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

namespace {
/// The registers in which an instruction moves some bytes.
struct Words {
  explicit Words(int64_t bytes)
      : count(std::max<int64_t>(bytes / 4, 1)),
        bits(std::min<int64_t>(bytes, 4) * 8),
        registerBits(std::max(bits, 16U)) {}

  std::string getConstraint() const { return bits == 32 ? "r" : "h"; }
  /// As in `ld.global.v4.b32`.
  std::string getSuffix() const {
    return (count > 1 ? ".v" + std::to_string(count) : "") +
           (bits == 8 ? ".u" : ".b") + std::to_string(bits);
  }
  /// The first operands of the assembly.
  std::string getList() const {
    auto names = llvm::map_to_vector(
        llvm::seq(count), [](int64_t at) { return "$" + std::to_string(at); });
    return "{" + llvm::join(names, ", ") + "}";
  }
  /// The operands that follow them.
  std::string getAddress() const {
    return "[$" + std::to_string(count) + "+$" + std::to_string(count + 1) +
           "]";
  }
  std::string getGuard() const {
    return "@$" + std::to_string(count + 2) + " ";
  }

  int64_t count;
  unsigned bits, registerBits;
};
} // namespace

/// How many elements of a vector one instruction moves.
static int64_t getPieceElements(BufferOp buffer, int64_t vector) {
  return std::min(vector, kVectorBytes / buffer.getElementBytes());
}

Value KernelLowering::getBuffer(Operation *op, BufferOp buffer, Int rank) {
  if (buffer.getSpace() != Space::Workspace)
    return getParameter(op);
  return advance(
      getPeerPointer(rank, offsetof(::pkb::abi::PeerMemory, workspace)),
      getI8Type(), wrap(getParameter(op)));
}

/// All pieces share one pointer, and all tests of a side one subtraction.
template <typename AccessOp>
SmallVector<KernelLowering::Piece>
KernelLowering::getPieces(AccessOp op, Int rank, Value condition) {
  auto buffer = members.lookup<BufferOp>(op.getBufferAttr());
  RankedTensorType tile = op.getTile().getType();
  int64_t rowStride = op.getRowStrideAttr().getInt();
  int64_t columnStride = op.getColumnStrideAttr().getInt();
  auto [row, column] = getFirstElement(tile);
  Value first = advance(getBuffer(op, buffer, rank), getI8Type(),
                        (getInt(op.getOffset()) + row.widen() * rowStride +
                         column.widen() * columnStride) *
                            buffer.getElementBytes());

  // An edge of the window that provably cuts nothing off costs nothing. `reach`
  // is how far the first element of a thread can be from the tile's.
  auto isWithin = [&](Int own, int64_t reach, Value begin, Value end) {
    Int from = getInt(begin), to = getInt(end);
    return [=, this, skipped = from - own, left = to - own](int64_t relative) {
      Value inside = equal(0, 0);
      if (!from.getConstant() || from.getConstant() > relative)
        inside = less(skipped, relative + 1);
      if (!to.getConstant() || to.getConstant() <= reach + relative)
        inside = both(inside, less(relative, left));
      return inside;
    };
  };
  ThreadElements own(tile);
  auto isInRows =
      isWithin(row, tile.getDimSize(0) - 1 - own.getRow(own.count - 1),
               op.getRowBegin(), op.getRowEnd());
  auto isInColumns =
      isWithin(column, tile.getDimSize(1) - 1 - own.getColumn(own.count - 1),
               op.getColumnBegin(), op.getColumnEnd());

  SmallVector<Piece> pieces;
  int64_t step = getPieceElements(buffer, op.getVectorAttr().getInt());
  for (int64_t index = 0; index < own.count; index += step) {
    int64_t down = own.getRow(index), along = own.getColumn(index);
    Value inRows = both(condition, isInRows(down));
    Piece piece{first,
                (down * rowStride + along * columnStride) *
                    buffer.getElementBytes(),
                both(inRows, isInColumns(along))};
    if (!llvm::isInt<32>(piece.offset))
      piece.pointer =
          advance(first, getI8Type(), std::exchange(piece.offset, 0));
    pieces.push_back(piece);
  }
  return pieces;
}

Value KernelLowering::loadPieces(ArrayRef<Piece> pieces, BufferOp buffer,
                                 int64_t vector) {
  Words words(getPieceElements(buffer, vector) * buffer.getElementBytes());
  Type word = getIntegerType(words.registerBits), result = word;
  if (words.count > 1)
    result = LLVM::LLVMStructType::getLiteral(
        getContext(), SmallVector<Type>(words.count, word));
  // Nobody writes an argument while the call runs. But told so, ptxas saves
  // registers by putting loads off until after stores, and a relay's few warps
  // then wait for memory twice in a step.
  bool isConstant = buffer.getSpace() == Space::Argument &&
                    role.getKind() != RoleKind::Communicate;
  std::string text = (isConstant ? "ld.global.nc" : "ld.global") +
                     words.getSuffix() + " " + words.getList() + ", " +
                     words.getAddress() + ";";

  Value zero = LLVM::ZeroOp::create(*this, word);
  Values loaded;
  for (const Piece &piece : pieces) {
    Values operands{piece.pointer, i32(piece.offset)};
    SmallVector<std::string> constraints(words.count,
                                         "=" + words.getConstraint());
    constraints.append({"l", "n"});
    bool isGuarded = !matchPattern(piece.condition, m_One());
    if (isGuarded) {
      operands.push_back(piece.condition);
      constraints.emplace_back("b");
      for (int64_t at : llvm::seq(words.count)) {
        operands.push_back(zero);
        constraints.push_back(std::to_string(at));
      }
    }
    if (!isConstant)
      constraints.emplace_back("~{memory}");
    Value all =
        assemble(result, operands, (isGuarded ? words.getGuard() : "") + text,
                 constraints);
    for (int64_t at : llvm::seq(words.count))
      loaded.push_back(words.count == 1
                           ? all
                           : LLVM::ExtractValueOp::create(*this, all, at));
  }

  Value tile = pack(loaded);
  if (words.bits < words.registerBits)
    tile = arith::TruncIOp::create(
        *this, VectorType::get(std::ssize(loaded), getI8Type()), tile);
  if (!buffer.getElementType().isInteger(1))
    return reinterpret(tile, convertType(buffer.getElementType()));
  tile = reinterpret(tile, getI8Type());
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::ne, tile,
                               LLVM::ZeroOp::create(*this, tile.getType()));
}

void KernelLowering::storePieces(ArrayRef<Piece> pieces, Value tile) {
  auto type = cast<VectorType>(tile.getType());
  if (type.getElementType().isInteger(1)) {
    type = type.clone(getI8Type());
    tile = arith::ExtUIOp::create(*this, type, tile);
  }
  Words words(type.getNumElements() / std::ssize(pieces) *
              type.getElementTypeBitWidth() / 8);
  tile = reinterpret(tile, getIntegerType(words.bits));
  if (words.bits < words.registerBits)
    tile = arith::ExtUIOp::create(*this, type.clone(getI16Type()), tile);
  std::string text = "st.global" + words.getSuffix() + " " +
                     words.getAddress() + ", " + words.getList() + ";";

  int64_t next = 0;
  for (const Piece &piece : pieces) {
    Values operands;
    while (std::ssize(operands) < words.count)
      operands.push_back(extract(tile, next++));
    operands.append({piece.pointer, i32(piece.offset)});
    SmallVector<std::string> constraints(words.count, words.getConstraint());
    constraints.append({"l", "n"});
    bool isGuarded = !matchPattern(piece.condition, m_One());
    if (isGuarded) {
      operands.push_back(piece.condition);
      constraints.emplace_back("b");
    }
    constraints.emplace_back("~{memory}");
    assemble(Type(), operands, (isGuarded ? words.getGuard() : "") + text,
             constraints);
  }
}

void KernelLowering::lower(LoadOp op) {
  Int rank = op.getPeer() ? getInt(op.getPeer()) : getRank();
  mapping.map(op.getTile(),
              loadPieces(getPieces(op, rank, equal(0, 0)),
                         members.lookup<BufferOp>(op.getBufferAttr()),
                         op.getVectorAttr().getInt()));
}

template <typename IndexedOp>
SmallVector<KernelLowering::Piece>
KernelLowering::getIndexedPieces(IndexedOp op, Value condition) {
  auto buffer = members.lookup<BufferOp>(op.getBufferAttr());
  Value first = getBuffer(op, buffer, getRank());
  int64_t vector = op.getVectorAttr().getInt();
  int64_t bytes = buffer.getElementBytes();
  SmallVector<Piece> pieces;
  for (int64_t run = 0; run < ThreadElements(op.getTile().getType()).count;
       run += vector) {
    Int offset = wrap(extract(get(op.getOffsets()), run)).widen();
    Value pointer = advance(first, getI8Type(), offset * bytes);
    Value mask = both(condition, extract(get(op.getMask()), run));
    for (int64_t at = 0; at < vector; at += getPieceElements(buffer, vector))
      pieces.push_back({pointer, at * bytes, mask});
  }
  return pieces;
}

void KernelLowering::lower(GatherOp op) {
  mapping.map(op.getTile(),
              loadPieces(getIndexedPieces(op, equal(0, 0)),
                         members.lookup<BufferOp>(op.getBufferAttr()),
                         op.getVectorAttr().getInt()));
}

Value KernelLowering::isFirstHolder(RankedTensorType tile) {
  Place place = getPlace(LayoutAttr::of(tile));
  Value isFirst = equal(0, 0);
  if (tile.getDimSize(0) == 1)
    isFirst = equal(place.warpRow + place.laneRow, 0);
  if (tile.getDimSize(1) == 1)
    isFirst = both(isFirst, equal(place.warpColumn + place.laneColumn, 0));
  return isFirst;
}

void KernelLowering::lower(ScatterOp op) {
  storePieces(getIndexedPieces(op, isFirstHolder(op.getTile().getType())),
              get(op.getTile()));
}

void KernelLowering::lower(StoreOp op) {
  Value stores = isFirstHolder(op.getTile().getType());
  Int rank = op.getPeer() ? getInt(op.getPeer()) : getRank();
  SmallVector<Piece> pieces = getPieces(op, rank, stores);
  auto store = [&] { storePieces(pieces, get(op.getTile())); };
  // After a failed wait, the peer may still be reading what a put would
  // replace. If each piece tested that, ptxas would make a branch of each test
  // and move some of the tile's loads behind the first.
  op.getPeer() && interface.hasState() ? when(isHealthy(), store) : store();
}
