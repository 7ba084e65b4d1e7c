//===- KernelOps.cpp - Verifiers of the ops inside a kernel ---------------===//

#include "Tile/TileOps.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::pkb::tile;

static int64_t getRoleWarps(Operation *op) {
  return op->getParentOfType<RoleOp>().getWarps();
}

LogicalResult mlir::pkb::tile::verifyInRole(Operation *op) {
  if (!op->getParentOfType<RoleOp>())
    return op->emitOpError("expected to be inside a pkb_tile.role");
  for (Type type : op->getResultTypes())
    if (isRegisterTile(type) &&
        LayoutAttr::of(type).getWarps() != getRoleWarps(op))
      return op->emitOpError("expected a layout over its role's ")
             << getRoleWarps(op) << " warps, found "
             << LayoutAttr::of(type).getWarps();
  return success();
}

/// Checks that an op's result has the only type that its operands allow.
static LogicalResult verifyType(Operation *op, Type found, Type expected) {
  if (found == expected)
    return success();
  return op->emitOpError("expected ") << expected << ", found " << found;
}

//===----------------------------------------------------------------------===//
// Declarations and work
//===----------------------------------------------------------------------===//

LogicalResult SharedOp::verify() {
  int64_t columns = countElements(getType(), 128);
  if (getType().getDimSize(1) % 8 != 0 ||
      getType().getDimSize(2) % columns != 0)
    return emitOpError("expected rows in eights and columns in ")
           << columns << "s, found " << getType();
  return success();
}

SmallVector<WorkOp, 4> QueueOp::getLoops() {
  SmallVector<WorkOp, 4> loops;
  for (RoleOp role : getParentOp().getOps<RoleOp>())
    for (WorkOp loop : role.getOps<WorkOp>())
      if (loop.getQueue() == getResult())
        loops.push_back(loop);
  return loops;
}

LogicalResult QueueOp::verify() {
  if (!getPaired())
    return success();
  if (llvm::count_if(getParentOp().getOps<QueueOp>(),
                     std::mem_fn(&QueueOp::getPaired)) > 1)
    return emitOpError("expected to be its kernel's only paired queue");
  SmallVector<WorkOp, 4> loops = getLoops();
  if (loops.size() < 2 || loops.front().getParentOp().getWarps() != 1)
    return emitOpError("expected one warp to take its pairs, and another role "
                       "to work on them");
  auto refuse = [](CloseOp) { return WalkResult::interrupt(); };
  if (loops.front().walk(refuse).wasInterrupted())
    return emitOpError("expected a paired queue not to be closed");
  return success();
}

LogicalResult WorkOp::verifyRegions() {
  size_t carried = getInits().size();
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getNumOperands() != carried || getNumResults() != carried)
    return emitOpError("expected to yield and return its ")
           << carried << " carried values";
  SmallVector<Type> arguments(carried + 1, IntegerType::get(getContext(), 32));
  if (!llvm::equal(getBody()->getArgumentTypes(), arguments))
    return emitOpError("expected i32 arguments for the item and ")
           << carried << " carried values";
  return success();
}

LogicalResult CloseOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto work = (*this)->getParentOfType<WorkOp>();
  auto queue = work ? work.getQueue().getDefiningOp<QueueOp>() : nullptr;
  if (!queue || queue.getLoops().front() != work)
    return emitOpError("expected to be in the first loop over a queue");
  auto check = [&](Operation *op) -> WalkResult {
    if (auto wait = dyn_cast<WaitOp>(op)) {
      auto flags = resolveMember<FlagsOp>(symbols, op, wait.getFlagsAttr());
      if (failed(flags) || !flags->getGroups())
        return LogicalResult(flags);
    } else if (!isa<SignalOp>(op)) {
      return success();
    }
    InFlightDiagnostic error = emitOpError(
        "expected items that neither signal nor wait for another rank");
    error.attachNote(op->getLoc()) << "but they run this";
    return error;
  };
  return failure(llvm::any_of(queue.getLoops(), [&](WorkOp loop) {
    return loop.walk(check).wasInterrupted();
  }));
}

//===----------------------------------------------------------------------===//
// Flags
//===----------------------------------------------------------------------===//

LogicalResult SignalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FlagsOp> flags =
      resolveMember<FlagsOp>(symbols, *this, getFlagsAttr());
  if (failed(flags))
    return failure();
  if (getPeer() && !flags->getGroups())
    return emitOpError("expected flags with groups, since it names a peer");
  return success();
}

LogicalResult WaitOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return resolveMember<FlagsOp>(symbols, *this, getFlagsAttr());
}

LogicalResult StampOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<BufferOp> buffer =
      resolveMember<BufferOp>(symbols, *this, getBufferAttr());
  if (failed(buffer))
    return failure();
  if (buffer->getSpace() != Space::Result ||
      !buffer->getElementType().isInteger(64))
    return emitOpError("expected a result of i64");
  return success();
}

static LogicalResult verifyNote(Operation *op, size_t words) {
  auto notes = op->getOperand(0).getDefiningOp<NotesOp>();
  if (!notes || notes.getWords() != words)
    return op->emitOpError("expected as many integers as its notes have");
  return success();
}

LogicalResult WriteNoteOp::verify() {
  return verifyNote(*this, getWords().size());
}

LogicalResult ReadNoteOp::verify() {
  return verifyNote(*this, getNumResults());
}

LogicalResult WaitOp::verify() {
  if (getCounts().size() != getStrides().size())
    return emitOpError("expected a stride for each of ")
           << getCounts().size() << " counts, found " << getStrides().size();
  return success();
}

LogicalResult PaceOp::verify() {
  if (!(*this)->getParentOfType<ProgramOp>().getPace())
    return emitOpError("expected its program to have a pace");
  return success();
}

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

//===----------------------------------------------------------------------===//
// Along rows and columns
//===----------------------------------------------------------------------===//

/// The tile that has a value for each of the `lines` of `tile`.
static RankedTensorType onePerLine(RankedTensorType tile, Lines lines) {
  return lines == Lines::Rows ? tile.clone({tile.getDimSize(0), 1})
                              : tile.clone({1, tile.getDimSize(1)});
}

void IotaOp::build(OpBuilder &builder, OperationState &state, Lines lines,
                   int64_t count, LayoutAttr layout) {
  auto square =
      RankedTensorType::get({count, count}, builder.getI32Type(), layout);
  build(builder, state, onePerLine(square, lines), lines);
}

LogicalResult IotaOp::verify() {
  return verifyType(*this, getType(), onePerLine(getType(), getLines()));
}

void ReduceOp::build(OpBuilder &builder, OperationState &state,
                     Combiner combiner, Lines lines, Value source) {
  build(builder, state,
        onePerLine(cast<RankedTensorType>(source.getType()), lines), combiner,
        lines, source);
}

LogicalResult ReduceOp::verify() {
  return verifyType(*this, getType(),
                    onePerLine(getSource().getType(), getLines()));
}

void ArgsortOp::build(OpBuilder &builder, OperationState &state, Value keys) {
  build(builder, state,
        cast<ShapedType>(keys.getType()).clone(builder.getI32Type()), keys);
}

LogicalResult ArgsortOp::verify() {
  RankedTensorType keys = getKeys().getType();
  int64_t columns = keys.getDimSize(1);
  if (!llvm::isPowerOf2_64(columns) || columns > kMaxColumns)
    return emitOpError("expected columns that are a power of two up to ")
           << kMaxColumns << ", found " << columns;
  return verifyType(*this, getType(),
                    keys.clone(IntegerType::get(getContext(), 32)));
}
