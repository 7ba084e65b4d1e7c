//===- DataOps.cpp - Ops that move and multiply tiles ---------------------===//

#include "Verifiers.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::pkb::tile;

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

static FailureOr<BufferOp> resolveBuffer(SymbolTableCollection &symbols,
                                         Operation *op, FlatSymbolRefAttr name,
                                         ShapedType tile) {
  FailureOr<BufferOp> buffer = resolveMember<BufferOp>(symbols, op, name);
  if (failed(buffer) ||
      failed(verifyType(op, tile.getElementType(), buffer->getElementType())))
    return failure();
  return buffer;
}

static LogicalResult verifyVector(Operation *op, RankedTensorType tile,
                                  int64_t vector) {
  if (LayoutAttr::of(tile).getVector() % vector != 0)
    return op->emitOpError("expected a vector that divides the layout's ")
           << LayoutAttr::of(tile).getVector() << ", found " << vector;
  if (vector > 1 && tile.getDimSize(1) == 1)
    return op->emitOpError("expected a vector of 1 for one column, found ")
           << vector;
  return success();
}

template <typename AccessOp>
static FailureOr<BufferOp> verifyAccess(SymbolTableCollection &symbols,
                                        AccessOp op) {
  int64_t vector = op.getVector();
  RankedTensorType type = op.getTile().getType();
  if (failed(verifyVector(op, type, vector)))
    return failure();
  bool rowsAlign = type.getDimSize(0) == 1 || op.getRowStride() % vector == 0;
  if (vector > 1 && (op.getColumnStride() != 1 || !rowsAlign))
    return op.emitOpError("expected strides that allow vectors of ") << vector;
  return resolveBuffer(symbols, op, op.getBufferAttr(), type);
}

LogicalResult LoadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<BufferOp> buffer = verifyAccess(symbols, *this);
  if (failed(buffer))
    return failure();
  if (getPeer() && buffer->getSpace() != Space::Workspace)
    return emitOpError("expected to read a peer's workspace");
  return success();
}

LogicalResult StoreOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<BufferOp> buffer = verifyAccess(symbols, *this);
  if (failed(buffer))
    return failure();
  if (buffer->getSpace() == Space::Argument)
    return emitOpError("expected a result or workspace, found an argument");
  if (getPeer() && buffer->getSpace() != Space::Workspace)
    return emitOpError("expected a put to go to the workspace");
  return success();
}

void GatherOp::build(OpBuilder &builder, OperationState &state, BufferOp buffer,
                     Value offsets, Value begin, Value end, int64_t vector,
                     Value mask) {
  build(builder, state,
        cast<ShapedType>(offsets.getType()).clone(buffer.getElementType()),
        buffer.getSymName(), offsets, begin, end, vector, mask);
}

template <typename IndexedOp>
static LogicalResult verifyIndexed(IndexedOp op) {
  RankedTensorType tile = op.getTile().getType();
  if (failed(verifyVector(op, tile, op.getVectorAttr().getInt())))
    return failure();
  return verifyType(op, tile,
                    op.getOffsets().getType().clone(tile.getElementType()));
}

LogicalResult GatherOp::verify() { return verifyIndexed(*this); }

LogicalResult ScatterOp::verify() { return verifyIndexed(*this); }

LogicalResult ScatterOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<BufferOp> buffer =
      resolveBuffer(symbols, *this, getBufferAttr(), getTile().getType());
  if (succeeded(buffer) && buffer->getSpace() != Space::Result)
    return emitOpError("expected to write to a result");
  return buffer;
}

LogicalResult GatherOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return resolveBuffer(symbols, *this, getBufferAttr(), getType());
}

void CopyAsyncOp::build(OpBuilder &builder, OperationState &state,
                        StringRef buffer, Value row, Value column, int64_t rows,
                        int64_t columns, int64_t pitch, Value shared,
                        Value slot, Value barriers, int64_t offset, Value batch,
                        int64_t batches, int64_t batchPitch) {
  auto ifBatched = [&](int64_t number) {
    return batch ? builder.getI64IntegerAttr(number) : IntegerAttr();
  };
  build(builder, state, TypeRange(), buffer, row, column, rows, columns, pitch,
        shared, slot, barriers, offset, batch, ifBatched(batches),
        ifBatched(batchPitch), /*height=*/IntegerAttr());
}

int64_t CopyAsyncOp::countRows() {
  return getHeight() ? getHeightAttr().getInt()
                     : getShared().getType().getDimSize(1);
}

LogicalResult CopyAsyncOp::verify() {
  if (getMulticast() && (getHeight() || countRows() % 16 != 0))
    return emitOpError("expected a multicast to fill its slot, with rows in "
                       "sixteens");
  return success();
}

LogicalResult CopyAsyncOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<BufferOp> buffer =
      resolveBuffer(symbols, *this, getBufferAttr(), getShared().getType());
  if (failed(buffer))
    return failure();
  if (int64_t rows = getShared().getType().getDimSize(1); countRows() > rows)
    return emitOpError("expected a height of at most the slot's ")
           << rows << " rows, found " << countRows();
  uint64_t unit = countElements(getShared().getType(), 16);
  if (getPitch() % unit != 0 || getPitch() < getColumns())
    return emitOpError(
               "expected a pitch that holds a row and is a multiple of ")
           << unit << ", found " << getPitch();
  if (getBatch() ? getBatches().value_or(0) == 0 || !getBatchPitch()
                 : getBatches() || getBatchPitch())
    return emitOpError("expected a batch, batches and their pitch, or none");
  uint64_t batchPitch = getBatchPitch().value_or(0);
  if (getOffset() % unit != 0 || batchPitch % unit != 0)
    return emitOpError("expected an offset and a batch pitch that are "
                       "multiples of ")
           << unit << ", found " << getOffset() << " and " << batchPitch;
  uint64_t size = buffer->getType().getNumElements();
  uint64_t last = getOffset() + (getBatches().value_or(1) - 1) * batchPitch;
  if (getOffset() > size ||
      last + (getRows() - 1) * getPitch() + getColumns() > size)
    return emitOpError("expected a matrix within the buffer's ")
           << size << " elements";
  return success();
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// Checks that `tile` has the layout in which the role of `op` holds products.
static LogicalResult verifyAccumulatorLayout(Operation *op, Type tile,
                                             ArrayRef<int64_t> shape,
                                             Type element) {
  return verifyType(
      op, tile,
      RankedTensorType::get(
          shape, element,
          LayoutAttr::getAccumulator(op->getContext(), getRoleWarps(op))));
}

static LogicalResult verifyScales(MmaOp op) {
  MLIRContext *context = op.getContext();
  bool isPacked = op.getRhs().getType().getElementType().isInteger();
  if (!op.isScaled() && !op.getScratch() && !isPacked)
    return success();
  if (op.getScales().size() != 2 || !op.getScratch())
    return op.emitOpError("expected scales for both operands, and scratch");
  if (op.getLhsType().getElementTypeBitWidth() != 8 || op.getK() != 128 ||
      op.getType().getRows() != MmaOp::kScaledRows)
    return op.emitOpError("expected scales only for 128 rows of 128 bytes");
  Type element = isPacked ? Type(Float8E4M3FNType::get(context))
                          : Float8E8M0FNUType::get(context);
  std::array lines{op.getType().getRows(), op.getType().getColumns()};
  for (auto [tile, count] : llvm::zip_equal(op.getScales().getTypes(), lines)) {
    int64_t rows =
        llvm::divideCeilSigned(count, MmaOp::kScaledRows) * MmaOp::kScaledRows;
    if (failed(
            verifyType(op, tile,
                       RankedTensorType::get({rows, isPacked ? 16 : 4}, element,
                                             LayoutAttr::of(tile)))))
      return failure();
  }
  return verifyType(op, op.getScratch().getType(),
                    MmaOp::getScratchType(context));
}

LogicalResult MmaOp::verify() {
  ShapedType lhs = getLhsType(), rhs = getRhs().getType();
  int64_t rows = lhs.getShape().take_back(2)[getTransposeLhs()];
  int64_t columns = rhs.getDimSize(getTransposeRhs() ? 1 : 2);
  int64_t unit = countElements(rhs, 128);
  if (getK() % unit != 0 || rhs.getDimSize(getTransposeRhs() ? 2 : 1) != getK())
    return emitOpError("expected both operands to have one K, a multiple of ")
           << unit;
  if (hasLhsInRegisters() &&
      (getTransposeLhs() || rhs.getElementTypeBitWidth() != 16))
    return emitOpError("expected only 16-bit elements in registers, and not "
                       "transposed");
  if (hasLhsInRegisters() &&
      failed(verifyAccumulatorLayout(*this, lhs, lhs.getShape(),
                                     rhs.getElementType())))
    return failure();
  bool isNarrow =
      lhs.getElementType().isFloat(8) && rhs.getElementType().isFloat(8);
  if ((isNarrow || isPacked()) && (getTransposeLhs() || !getTransposeRhs()))
    return emitOpError("expected 8-bit operands that have K along their rows");
  if (rows != 16 * getRoleWarps(*this) || rows % 64 != 0 || columns > 256)
    return emitOpError("expected 16 rows for each warp, in whole warpgroups, "
                       "and up to 256 columns, found ")
           << rows << "x" << columns;
  return success((isNarrow || succeeded(verifyType(*this, rhs.getElementType(),
                                                   lhs.getElementType()))) &&
                 succeeded(verifyType(
                     *this, getType(),
                     AccumulatorType::get(getContext(), rows, columns))) &&
                 succeeded(verifyScales(*this)));
}

template <typename Op>
static LogicalResult verifyTileOfSum(Op op) {
  AccumulatorType sum = op.getSum().getType();
  return verifyAccumulatorLayout(op, op.getTile().getType(),
                                 {sum.getRows(), sum.getColumns()},
                                 Float32Type::get(op.getContext()));
}

LogicalResult MmaSumOp::verify() { return verifyTileOfSum(*this); }

LogicalResult MmaResultOp::verify() { return verifyTileOfSum(*this); }

//===----------------------------------------------------------------------===//
// In registers
//===----------------------------------------------------------------------===//

/// `tile` with another number of columns.
static RankedTensorType withColumns(RankedTensorType tile, int64_t columns) {
  return RankedTensorType::Builder(tile).setShape(
      {tile.getDimSize(0), columns});
}

LogicalResult SliceOp::verify() {
  RankedTensorType source = getSource().getType();
  int64_t first = getColumn(), columns = getType().getDimSize(1);
  int64_t pattern = LayoutAttr::of(source).getPatternColumns();
  if (first % pattern || columns % pattern ||
      first + columns > source.getDimSize(1))
    return emitOpError("expected columns of its source in whole runs of ")
           << pattern;
  return verifyType(*this, getType(), withColumns(source, columns));
}

LogicalResult RelayoutOp::verify() {
  int64_t warps = getRoleWarps(*this);
  Type element = getType().getElementType();
  auto tileWith = [&](LayoutAttr layout) {
    return RankedTensorType::get({16 * warps, 64}, element, layout);
  };
  if (element.getIntOrFloatBitWidth() == 8)
    return emitOpError("expected 16-bit elements");
  return success(
      succeeded(verifyType(
          *this, getSource().getType(),
          tileWith(LayoutAttr::getAccumulator(getContext(), warps)))) &&
      succeeded(verifyType(
          *this, getType(),
          tileWith(LayoutAttr::getCoalesced(getContext(), warps)))) &&
      succeeded(verifyType(*this, getScratch().getType(),
                           MemRefType::get({1, 16 * warps, 64}, element))));
}

LogicalResult BroadcastOp::verify() {
  auto source = dyn_cast<RankedTensorType>(getSource().getType());
  if (!source)
    return verifyType(*this, getSource().getType(), getType().getElementType());
  auto side = [&](unsigned axis) {
    return source.getDimSize(axis) == 1 ? 1 : getType().getDimSize(axis);
  };
  return verifyType(*this, source, getType().clone({side(0), side(1)}));
}

LogicalResult ExtractOp::verify() {
  RankedTensorType source = getSource().getType();
  return verifyType(*this, source, source.clone({1, 1}));
}
