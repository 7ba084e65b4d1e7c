//===- Code.cpp - Decodes a kernel's ops ----------------------------------===//

#include "Code.h"
#include "OpError.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

void sim::walk(const Code &code,
               function_ref<void(const Instruction &)> visit) {
  for (const Instruction &instruction : code) {
    visit(instruction);
    if (const auto *loop = instruction.getIf<Loop>()) {
      walk(loop->body, visit);
    } else if (const auto *loop = instruction.getIf<While>()) {
      walk(loop->body, visit);
    } else if (const auto *work = instruction.getIf<Work>()) {
      walk(work->body, visit);
    } else if (const auto *branch = instruction.getIf<Branch>()) {
      walk(branch->thenCode, visit);
      walk(branch->elseCode, visit);
    }
  }
}

std::vector<int64_t> Kernel::getScalars(int rank, int64_t begin,
                                        int64_t end) const {
  std::vector<int64_t> scalars = constants;
  scalars[kRank] = rank;
  scalars[kBegin] = begin;
  scalars[kEnd] = end;
  return scalars;
}

static bool isScalar(Type type) { return !isa<TensorType>(type); }

static ArrayRef<int64_t> getShape(Value tile) {
  return cast<ShapedType>(tile.getType()).getShape();
}

static Line getLine(Value tile, tile::Lines lines) {
  auto layout = tile::LayoutAttr::of(tile.getType());
  bool isRow = lines == tile::Lines::Rows;
  int64_t size = getShape(tile)[isRow ? 1 : 0];
  if (size == 1)
    return {isRow};
  if (!isRow)
    return {isRow, size, layout.getWarpRows(), layout.getLaneRows()};
  return {isRow, size, layout.getWarpColumns(), layout.getLaneColumns(),
          layout.getVector()};
}

static PointwiseFunction getCombiner(tile::Combiner combiner, Value tile) {
  // By combiner, for integers and for floats.
  static constexpr std::array<std::array<StringLiteral, 2>, 4> kNames = {
      {{"arith.addi", "arith.addf"},
       {"arith.muli", "arith.mulf"},
       {"arith.minsi", "arith.minimumf"},
       {"arith.maxsi", "arith.maximumf"}}};
  ElementType type = *toElementType(tile.getType());
  return *PointwiseFunction::get(
      kNames[static_cast<size_t>(combiner)][isFloat(type)], {type, type});
}

/// The function of a pointwise op, if the simulator knows it and its types.
static std::optional<PointwiseFunction> getFunction(Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumResults() != 1)
    return std::nullopt;
  std::optional<ElementType> source =
      toElementType(op->getOperand(0).getType());
  std::optional<ElementType> result = toElementType(op->getResult(0).getType());
  if (!source || !result)
    return std::nullopt;
  SmallString<32> name = op->getName().getStringRef();
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    name.append({" ", stringifyEnum(compare.getPredicate())});
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    name.append({" ", stringifyEnum(compare.getPredicate())});
  return PointwiseFunction::get(name, {*source, *result});
}

static Arithmetic::Kind getArithmeticKind(Operation *op) {
  using Kind = Arithmetic::Kind;
  return llvm::StringSwitch<Kind>(op->getName().getStringRef())
      .Cases({"arith.extsi", "arith.trunci"}, Kind::Copy)
      .Case("arith.addi", Kind::Add)
      .Case("arith.subi", Kind::Sub)
      .Case("arith.muli", Kind::Mul)
      .Case("arith.divui", Kind::Div)
      .Case("arith.remui", Kind::Rem)
      .Case("arith.minsi", Kind::Min)
      .Case("arith.maxsi", Kind::Max)
      .Case("arith.andi", Kind::And)
      .Case("arith.ori", Kind::Or)
      .Case("arith.xori", Kind::Xor)
      .Case("arith.cmpi", Kind::Compare)
      .Case("arith.select", Kind::Select)
      .Default(Kind::Other);
}

namespace {

class Decoder {
public:
  explicit Decoder(const SymbolIndices &symbols) : symbols(symbols) {}

  llvm::Expected<Kernel> run(tile::KernelOp op) {
    kernel.op = op;
    while (kernel.constants.size() <= Kernel::kEnd)
      addScalar();
    indices[op.getBody()->getArgument(0)] = Kernel::kBegin;
    indices[op.getBody()->getArgument(1)] = Kernel::kEnd;
    kernel.prologue = decodeBlock(op.getBody());
    if (unsupported)
      return makeError(unsupported, "cannot be simulated");
    return std::move(kernel);
  }

private:
  ScalarRegister addScalar(std::optional<int64_t> constant = std::nullopt) {
    kernel.constants.push_back(constant.value_or(0));
    kernel.isConstant.push_back(constant.has_value());
    return kernel.constants.size() - 1;
  }
  unsigned addRegister(Type type) {
    return isScalar(type) ? addScalar() : kernel.numTiles++;
  }
  /// The register of a value, or the index of a declaration.
  unsigned get(Value value) {
    auto [entry, isNew] = indices.try_emplace(value);
    if (isNew)
      entry->second = addRegister(value.getType());
    return entry->second;
  }
  unsigned get(FlatSymbolRefAttr name) const {
    return symbols.at(name.getAttr());
  }
  void alias(Value value, Value same) {
    unsigned index = get(same);
    indices[value] = index;
  }
  ScalarRegister getOwner(Value peer) {
    return peer ? get(peer) : Kernel::kRank;
  }

  template <typename Action>
  void add(Operation *op, Action action) {
    code.push_back({op, std::move(action)});
  }

  void addMove(Operation *op, Type type, unsigned to, unsigned from) {
    if (isScalar(type))
      add(op, Arithmetic{Arithmetic::Kind::Copy, 64, to, {from, from, from}});
    else
      add(op, TileMove{to, from});
  }

  /// Sets all of `targets` at once, though some may be among `sources`.
  void addMoves(Operation *op, ValueRange targets, ValueRange sources) {
    SmallVector<unsigned> overwritten =
        llvm::map_to_vector(targets, [&](Value target) { return get(target); });
    SmallVector<unsigned> staged;
    for (Value source : sources) {
      staged.push_back(get(source));
      if (!llvm::is_contained(overwritten, get(source)))
        continue;
      staged.back() = addRegister(source.getType());
      addMove(op, source.getType(), staged.back(), get(source));
    }
    for (auto [target, from] : llvm::zip_equal(targets, staged))
      addMove(op, target.getType(), get(target), from);
  }

  /// Decodes a block whose terminator, if it has one, sets `yielded`.
  Code decodeBlock(Block *block, ValueRange yielded = {}) {
    Code outer = std::exchange(code, {});
    for (Operation &op : *block) {
      if (isa<scf::YieldOp, tile::YieldOp>(op))
        addMoves(&op, yielded, op.getOperands());
      else if (auto condition = dyn_cast<scf::ConditionOp>(op))
        addMoves(&op, yielded, condition.getArgs());
      else
        dispatch(&op);
    }
    return std::exchange(code, std::move(outer));
  }

  /// Starts the values that a loop carries, and gives their scalar registers.
  SmallVector<ScalarRegister> carry(Operation *loop, ValueRange inits) {
    ValueRange arguments = loop->getRegion(0).getArguments().drop_front();
    addMoves(loop, arguments, inits);
    SmallVector<ScalarRegister> scalars;
    for (auto [argument, result] : llvm::zip(arguments, loop->getResults())) {
      alias(result, argument);
      if (isScalar(argument.getType()))
        scalars.push_back(get(argument));
    }
    return scalars;
  }

  void dispatch(Operation *op) {
    using namespace tile;
    llvm::TypeSwitch<Operation *>(op)
        .Case<SharedOp, BarriersOp, NotesOp, QueueOp, RoleOp, WorkOp,
              scf::ForOp, scf::WhileOp, scf::IfOp, arith::ConstantOp, RankOp,
              LookupOp, ArriveOp, AwaitOp, ReadNoteOp, WriteNoteOp, FenceOp,
              SignalOp, WaitOp, CloseOp, PaceOp, CheckOp, LoadOp, StoreOp,
              GatherOp, ScatterOp, CopyAsyncOp, MmaOp, MmaSumOp, MmaWaitOp,
              MmaResultOp, SliceOp, RelayoutOp, BroadcastOp, ExtractOp, IotaOp,
              ReduceOp, ScanOp, ArgsortOp>([&](auto known) { decode(known); })
        .Default([&](Operation *) { decodePointwise(op); });
  }

  //===--------------------------------------------------------------------===//
  // Declarations and control flow
  //===--------------------------------------------------------------------===//

  void decode(tile::SharedOp op) {
    ArrayRef<int64_t> shape = op.getType().getShape();
    indices[op] = kernel.shared.size();
    kernel.shared.push_back({shape[0], shape[1], shape[2]});
  }
  void decode(tile::BarriersOp op) {
    indices[op] = kernel.barriers.size();
    kernel.barriers.push_back({op.getSlotsAttr().getInt(),
                               op.getArrivalsAttr().getInt(), op.getPaired()});
  }
  void decode(tile::NotesOp op) {
    indices[op] = kernel.notes.size();
    kernel.notes.push_back(op.getSlotsAttr().getInt());
  }
  void decode(tile::QueueOp op) {
    indices[op] = kernel.queues.size();
    kernel.queues.push_back(
        {op.isClaimed(), op.getPaired(), get(op.getBegin()), get(op.getEnd())});
  }
  void decode(tile::RoleOp op) {
    kernel.roles.push_back(decodeBlock(op.getBody()));
  }
  void decode(tile::WorkOp op) {
    Block *body = op.getBody();
    unsigned queue = get(op.getQueue());
    add(op, Work{queue, kernel.queues[queue].numLoops++,
                 get(body->getArgument(0)), carry(op, op.getInits()),
                 decodeBlock(body, body->getArguments().drop_front())});
  }
  void decode(tile::CloseOp op) {
    add(op, Close{get(op->getParentOfType<tile::WorkOp>().getQueue())});
  }
  void decode(scf::ForOp op) {
    add(op, Loop{get(op.getInductionVar()), get(op.getLowerBound()),
                 get(op.getUpperBound()), get(op.getStep()),
                 carry(op, op.getInitArgs()),
                 decodeBlock(op.getBody(), op.getRegionIterArgs())});
  }
  void decode(scf::WhileOp op) {
    addMoves(op, op.getBeforeArguments(), op.getInits());
    Code test = decodeBlock(op.getBeforeBody(), op.getAfterArguments());
    While loop{get(op.getConditionOp().getCondition()),
               decodeBlock(op.getAfterBody(), op.getBeforeArguments())};
    llvm::append_range(code, test);
    llvm::append_range(loop.body, test);
    add(op, std::move(loop));
    for (auto [result, last] :
         llvm::zip(op.getResults(), op.getAfterArguments()))
      alias(result, last);
  }
  void decode(scf::IfOp op) {
    Branch branch{get(op.getCondition()),
                  decodeBlock(op.thenBlock(), op.getResults())};
    if (op.elseBlock())
      branch.elseCode = decodeBlock(op.elseBlock(), op.getResults());
    add(op, std::move(branch));
  }

  //===--------------------------------------------------------------------===//
  // Values
  //===--------------------------------------------------------------------===//

  void decode(arith::ConstantOp op) {
    Attribute value = op.getValue();
    if (auto splat = dyn_cast<SplatElementsAttr>(value))
      value = splat.getSplatValue<Attribute>();
    std::optional<ElementType> type = toElementType(op.getType());
    if (!type || !isa<IntegerAttr, FloatAttr>(value)) {
      unsupported = op;
      return;
    }
    APInt bits = isFloat(*type)
                     ? cast<FloatAttr>(value).getValue().bitcastToAPInt()
                     : cast<IntegerAttr>(value).getValue();
    ScalarRegister scalar = addScalar(toElement(*type, bits.getZExtValue()));
    if (isScalar(op.getType()))
      indices[op] = scalar;
    else
      add(op, Splat{get(op), scalar});
  }
  void decode(tile::RankOp op) { indices[op] = Kernel::kRank; }
  void decode(tile::LookupOp op) {
    add(op, Lookup{get(op), get(op.getIndex()), op.getTable()});
  }

  void decodeArithmetic(Operation *op, PointwiseFunction function) {
    Value result = op->getResult(0);
    unsigned bits = getInfo(*toElementType(result.getType())).bits;
    Arithmetic arithmetic{getArithmeticKind(op), bits, get(result)};
    arithmetic.operands.fill(get(op->getOperand(0)));
    for (auto [from, to] : llvm::zip(op->getOperands(), arithmetic.operands))
      to = get(from);
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      arithmetic.predicate = compare.getPredicate();
    arithmetic.other = function;
    add(op, arithmetic);
  }

  /// A tile register with `value`, which may be a scalar.
  TileRegister getTile(Operation *user, Value value) {
    if (!isScalar(value.getType()))
      return get(value);
    add(user, Splat{kernel.numTiles, get(value)});
    return kernel.numTiles++;
  }

  void decodePointwise(Operation *op) {
    std::optional<PointwiseFunction> function = getFunction(op);
    if (!function) {
      unsupported = op;
    } else if (isScalar(op->getResult(0).getType())) {
      decodeArithmetic(op, *function);
    } else {
      Pointwise pointwise{*function, get(op->getResult(0))};
      for (Value operand : op->getOperands())
        pointwise.operands.push_back(getTile(op, operand));
      add(op, std::move(pointwise));
    }
  }

  /// A register knows neither its layout nor how far its corner repeats.
  void decode(tile::RelayoutOp op) { alias(op, op.getSource()); }
  void decode(tile::BroadcastOp op) {
    TileRegister source = getTile(op, op.getSource());
    indices[op] = source;
  }
  void decode(tile::ExtractOp op) {
    add(op, Extract{get(op), get(op.getSource())});
  }
  void decode(tile::SliceOp op) {
    add(op, Slice{get(op), get(op.getSource()), op.getColumnAttr().getInt(),
                  getShape(op)[1]});
  }
  void decode(tile::IotaOp op) {
    add(op, Iota{get(op), getShape(op)[0], getShape(op)[1]});
  }
  void decode(tile::ReduceOp op) {
    add(op, Reduce{get(op), get(op.getSource()),
                   getLine(op.getSource(), op.getLines()),
                   getCombiner(op.getCombiner(), op)});
  }
  void decode(tile::ScanOp op) {
    add(op, Scan{get(op), get(op.getSource()), getLine(op, tile::Lines::Rows),
                 getCombiner(tile::Combiner::Sum, op)});
  }
  void decode(tile::ArgsortOp op) {
    add(op, Argsort{get(op), get(op.getKeys()), getShape(op)[1]});
  }
  void decode(tile::CheckOp op) {
    add(op, Check{get(op.getBad()), op.getDescription()});
  }

  //===--------------------------------------------------------------------===//
  // Memory, products and synchronisation
  //===--------------------------------------------------------------------===//

  template <typename AccessOp>
  void decodeAccess(AccessOp op) {
    ArrayRef<int64_t> shape = op.getTile().getType().getShape();
    add(op,
        Access{std::is_same_v<AccessOp, tile::StoreOp>, get(op.getBufferAttr()),
               get(op.getTile()), shape[0], shape[1],
               op.getRowStrideAttr().getInt(),
               op.getColumnStrideAttr().getInt(), op.getVectorAttr().getInt(),
               get(op.getOffset()), get(op.getRowBegin()), get(op.getRowEnd()),
               get(op.getColumnBegin()), get(op.getColumnEnd()),
               getOwner(op.getPeer())});
  }
  void decode(tile::LoadOp op) { decodeAccess(op); }
  void decode(tile::StoreOp op) { decodeAccess(op); }

  template <typename IndexedOp>
  void decodeIndexed(IndexedOp op) {
    add(op, IndexedAccess{std::is_same_v<IndexedOp, tile::ScatterOp>,
                          get(op.getBufferAttr()), get(op.getTile()),
                          get(op.getOffsets()), get(op.getMask()),
                          get(op.getBegin()), get(op.getEnd()),
                          getShape(op.getTile())[0], getShape(op.getTile())[1],
                          op.getVectorAttr().getInt()});
  }
  void decode(tile::GatherOp op) { decodeIndexed(op); }
  void decode(tile::ScatterOp op) { decodeIndexed(op); }

  void decode(tile::CopyAsyncOp op) {
    MemRefType type = op.getShared().getType();
    int64_t rowBytes = type.getDimSize(2) * type.getElementTypeBitWidth() / 8;
    add(op,
        AsyncCopy{tile::countElements(type, 16), op.countRows() * rowBytes,
                  get(op.getBufferAttr()), get(op.getShared()),
                  get(op.getBarriers()), static_cast<int64_t>(op.getOffset()),
                  static_cast<int64_t>(op.getBatches().value_or(1)),
                  static_cast<int64_t>(op.getBatchPitch().value_or(0)),
                  op.getRowsAttr().getInt(), op.getColumnsAttr().getInt(),
                  op.getPitchAttr().getInt(), op.countRows(),
                  op.getBatch() ? get(op.getBatch()) : addScalar(),
                  get(op.getRow()), get(op.getColumn()), get(op.getSlot()),
                  op.getMulticast()});
  }
  void decode(tile::MmaOp op) {
    tile::AccumulatorType type = op.getType();
    add(op,
        Product{get(op.getLhs()), get(op.getRhs()), op.getTransposeLhs(),
                op.getTransposeRhs(),
                op.hasLhsInRegisters() ? toElementType(op.getLhsType())
                                       : std::nullopt,
                type.getRows(), type.getColumns(), get(op), get(op.getSlot()),
                op.getSum() ? std::optional(get(op.getSum())) : std::nullopt,
                llvm::map_to_vector<2>(op.getScales(),
                                       [&](Value tile) { return get(tile); }),
                op.isPacked()});
  }
  void decode(tile::MmaSumOp op) {
    tile::AccumulatorType type = op.getType();
    add(op, ProductSum{get(op), get(op.getTile()), type.getRows(),
                       type.getColumns()});
  }
  void decode(tile::MmaWaitOp op) { add(op, ProductWait{op.getPending()}); }
  void decode(tile::MmaResultOp op) {
    add(op, ProductResult{get(op), get(op.getSum()), op.getPending()});
  }

  void decode(tile::ArriveOp op) {
    add(op, Arrive{get(op.getBarriers()), get(op.getSlot()),
                   op->getParentOfType<tile::RoleOp>().getWarpsAttr().getInt(),
                   static_cast<int64_t>(op.getBytes().value_or(0))});
  }
  void decode(tile::AwaitOp op) {
    add(op,
        Await{get(op.getBarriers()), get(op.getSlot()), get(op.getParity())});
  }
  template <typename NoteOp>
  void decodeNote(NoteOp op) {
    add(op, Note{std::is_same_v<NoteOp, tile::WriteNoteOp>, get(op.getNotes()),
                 get(op.getSlot()),
                 llvm::map_to_vector<4>(
                     op.getWords(), [&](Value word) { return get(word); })});
  }
  void decode(tile::ReadNoteOp op) { decodeNote(op); }
  void decode(tile::WriteNoteOp op) { decodeNote(op); }
  void decode(tile::FenceOp op) { add(op, Fence{op.getKind()}); }
  void decode(tile::SignalOp op) {
    add(op, Signal{get(op.getFlagsAttr()), get(op.getIndex()),
                   getOwner(op.getPeer())});
  }
  void decode(tile::WaitOp op) {
    Wait wait{get(op.getFlagsAttr()), get(op.getFirst()), {}, op.getStrides()};
    for (Value count : op.getCounts())
      wait.counts.push_back(get(count));
    add(op, std::move(wait));
  }
  /// The scheduler can delay a role anywhere, so a pace adds nothing.
  void decode(tile::PaceOp) {}

  const SymbolIndices &symbols;
  Kernel kernel;
  DenseMap<Value, unsigned> indices;
  /// The block that is being decoded.
  Code code;
  Operation *unsupported = nullptr;
};

} // namespace

llvm::Expected<Kernel> sim::decodeKernel(tile::KernelOp op,
                                         const SymbolIndices &symbols) {
  return Decoder(symbols).run(op);
}
