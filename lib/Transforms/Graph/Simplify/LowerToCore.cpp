//===- LowerToCore.cpp - Upstream's many ops into the few core ops --------===//

#include "Simplify.h"

#include "pkb/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_LOWERTOCOREPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// A scalar, or a tensor that is `number` everywhere, of the type of `like`.
static Value constantLike(GraphBuilder &b, Value like, double number) {
  Type element = getElementTypeOrSelf(like);
  TypedAttr value = isa<FloatType>(element)
                        ? TypedAttr(b.getFloatAttr(element, number))
                        : b.getIntegerAttr(element, static_cast<int>(number));
  if (auto tensor = dyn_cast<RankedTensorType>(like.getType()))
    value = DenseElementsAttr::get(tensor, value);
  return arith::ConstantOp::create(b, value);
}

//===----------------------------------------------------------------------===//
// Layouts
//===----------------------------------------------------------------------===//

static Value fill(GraphBuilder &b, Value scalar, ArrayRef<int64_t> shape) {
  Attribute constant;
  if (!matchPattern(scalar, m_Constant(&constant)))
    return b.splat(scalar, shape);
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(RankedTensorType::get(shape, scalar.getType()),
                                constant));
}

static Value lower(GraphBuilder &b, tensor::SplatOp op) {
  return fill(b, op.getInput(), getShape(op));
}

static Value lower(GraphBuilder &b, linalg::FillOp op) {
  return fill(b, op.value(), getShape(op.result()));
}

static Value lower(GraphBuilder &b, linalg::BroadcastOp op) {
  ArrayRef<int64_t> shape = getShape(op.getInit());
  SmallVector<int64_t> kept(shape);
  for (int64_t added : op.getDimensions())
    kept[added] = 1;
  return b.broadcast(b.reshape(op.getInput(), kept), shape);
}

static Value lower(GraphBuilder &b, linalg::TransposeOp op) {
  return b.transpose(op.getInput(), op.getPermutation());
}

static Value lower(GraphBuilder &b, tensor::ExtractSliceOp op) {
  ArrayRef<int64_t> sizes = op.getStaticSizes();
  Value slice = b.view(op.getSource(), sizes, op.getStaticOffsets(),
                       llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes))),
                       op.getStaticStrides());
  return b.reshape(slice, getShape(op));
}

/// Grows `centre`, which lies at `offsets`, to the shape of `outside`, whose
/// elements it takes all around.
static Value surround(GraphBuilder &b, Value centre, ArrayRef<int64_t> offsets,
                      Value outside) {
  SmallVector<Value> bands{outside};
  for (auto [axis, offset, size] : llvm::enumerate(offsets, getShape(centre)))
    bands.push_back(b.slice(bands.back(), axis, offset, size));

  for (int64_t axis : llvm::reverse(llvm::seq(std::ssize(offsets)))) {
    int64_t end = offsets[axis] + getShape(centre)[axis];
    SmallVector<Value> parts;
    if (offsets[axis] > 0)
      parts.push_back(b.slice(bands[axis], axis, 0, offsets[axis]));
    parts.push_back(centre);
    if (int64_t rest = getShape(outside)[axis] - end)
      parts.push_back(b.slice(bands[axis], axis, end, rest));
    centre = b.concat(parts, axis);
  }
  return centre;
}

/// A mask is pointwise, and so unlike a concat can stay in its source's tiles.
static Value fillBox(GraphBuilder &b, tensor::InsertSliceOp op) {
  ArrayRef<int64_t> shape = getShape(op);
  Value result = b.broadcast(
      b.view(op.getSource(), {},
             SmallVector<int64_t>(op.getSourceType().getRank()), {}, {}),
      shape);
  for (auto [axis, length, begin, size] :
       llvm::enumerate(shape, op.getStaticOffsets(), op.getStaticSizes())) {
    Value indices =
        countAlong(b, shape, static_cast<int64_t>(axis), b.getI32Type());
    auto keepIf = [&](arith::CmpIPredicate predicate, int64_t limit) {
      Value isKept = arith::CmpIOp::create(
          b, predicate, indices,
          constantLike(b, indices, static_cast<double>(limit)));
      result = arith::SelectOp::create(b, isKept, op.getDest(), result);
    };
    if (begin > 0)
      keepIf(arith::CmpIPredicate::slt, begin);
    if (begin + size < length)
      keepIf(arith::CmpIPredicate::sge, begin + size);
  }
  return result;
}

static Value lower(GraphBuilder &b, tensor::InsertSliceOp op) {
  Operation *source = op.getSource().getDefiningOp();
  Operation *outside = op.getDest().getDefiningOp();
  if (source && isSplat(source) && outside && isPointwise(outside))
    return fillBox(b, op);
  return surround(b, b.reshape(op.getSource(), op.getStaticSizes()),
                  op.getStaticOffsets(), op.getDest());
}

static Value lower(GraphBuilder &b, tensor::PadOp op) {
  return surround(b, op.getSource(), op.getStaticLow(),
                  fill(b, op.getConstantPaddingValue(), getShape(op)));
}

Value pkb::countAlong(GraphBuilder &b, ArrayRef<int64_t> shape, int64_t axis,
                      Type element) {
  if (shape[axis] == 1)
    return arith::ConstantOp::create(
        b, b.getZeroAttr(RankedTensorType::get(shape, element)));
  SmallVector<int64_t> line(shape.size(), 1);
  line[axis] = shape[axis];
  Value iota =
      IotaOp::create(b, RankedTensorType::get(shape[axis], element), 0);
  return b.broadcast(b.reshape(iota, line), shape);
}

static Value lower(GraphBuilder &b, IotaOp op) {
  return countAlong(b, getShape(op), op.getAxisAttr().getInt(),
                    op.getType().getElementType());
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

Value pkb::widen(GraphBuilder &b, Value tensor) {
  Type element = getElementTypeOrSelf(tensor);
  if (element.getIntOrFloatBitWidth() >= 32)
    return tensor;
  return b.convert(tensor, isa<FloatType>(element) ? Type(b.getF32Type())
                                                   : b.getI32Type());
}

/// The permutation that exchanges two axes, and so undoes itself.
static SmallVector<int64_t> getSwap(int64_t rank, int64_t one, int64_t other) {
  auto permutation = llvm::to_vector(llvm::seq(rank));
  std::swap(permutation[one], permutation[other]);
  return permutation;
}

/// Reduces the neighbouring axes from `first` to before `end` to size 1.
static Value reduceAxes(GraphBuilder &b, Reduction kind, Value source,
                        int64_t first, int64_t end) {
  ArrayRef<int64_t> shape = getShape(source);
  SmallVector<int64_t> merged(shape.take_front(first)), reduced(shape);
  std::fill(reduced.begin() + first, reduced.begin() + end, 1);
  merged.push_back(llvm::product_of(shape.slice(first, end - first)));
  int64_t columns = llvm::product_of(shape.drop_front(end));
  if (columns <= kMaxAxisSize) {
    if (columns > 1)
      merged.push_back(columns);
    // Widening comes second, as the reshape may have to go through memory.
    Value wide = widen(b, b.reshape(source, merged));
    return b.reshape(b.reduce(kind, wide, first), reduced);
  }

  llvm::append_range(merged, shape.drop_front(end));
  int64_t rows = std::ssize(merged) - 2;
  SmallVector<int64_t> swap = getSwap(std::ssize(merged), first, rows);
  Value swapped = widen(b, b.transpose(b.reshape(source, merged), swap));
  return b.reshape(b.transpose(b.reduce(kind, swapped, rows), swap), reduced);
}

Value pkb::combine(GraphBuilder &b, Reduction kind, Value lhs, Value rhs) {
  using namespace arith;
  bool floats = isa<FloatType>(getElementTypeOrSelf(lhs));
  switch (kind) {
  case Reduction::Product:
    return floats ? b.apply<MulFOp>(lhs, rhs) : b.apply<MulIOp>(lhs, rhs);
  case Reduction::Min:
    return floats ? b.apply<MinimumFOp>(lhs, rhs) : b.apply<MinSIOp>(lhs, rhs);
  case Reduction::Max:
    return floats ? b.apply<MaximumFOp>(lhs, rhs) : b.apply<MaxSIOp>(lhs, rhs);
  default:
    return floats ? b.apply<AddFOp>(lhs, rhs) : b.apply<AddIOp>(lhs, rhs);
  }
}

namespace {
/// The neighbouring axes from `first` to before `end`.
struct Run {
  int64_t first, end, size;
};
} // namespace

/// The axes that `op` reduces together, in the order to do so.
static SmallVector<Run> getRuns(linalg::ReduceOp op) {
  constexpr int64_t kWideRow = 512;
  Value input = op.getInputs().front();
  ArrayRef<int64_t> shape = getShape(input), axes = op.getDimensions();
  // Whatever computes wide rows may need them, and then fuses with their
  // reduction, but not with one that runs on into the next row.
  int64_t rank = std::ssize(shape);
  bool rowsGoFirst = llvm::is_contained(axes, rank - 1) &&
                     shape.back() >= kWideRow && !isa<BlockArgument>(input);

  SmallVector<Run> runs;
  for (int64_t axis : axes.drop_back(rowsGoFirst ? 1 : 0)) {
    if (shape[axis] == 1)
      continue;
    if (runs.empty() || runs.back().size * shape[axis] > kMaxAxisSize ||
        llvm::product_of(shape.take_front(axis).drop_front(runs.back().end)) >
            1)
      runs.push_back({axis, axis, 1});
    runs.back().end = axis + 1;
    runs.back().size *= shape[axis];
  }
  // The longest run leaves the least for the others to read.
  llvm::sort(runs, [](Run a, Run b) {
    return std::tie(a.size, a.first) > std::tie(b.size, b.first);
  });
  if (rowsGoFirst)
    runs.insert(runs.begin(), {rank - 1, rank, shape.back()});
  return runs;
}

static Value lower(GraphBuilder &b, linalg::ReduceOp op) {
  Reduction kind = *getReduction(op);
  Value total = op.getInputs().front(), init = op.getInits().front();
  for (Run run : getRuns(op))
    total = reduceAxes(b, kind, total, run.first, run.end);
  total = widen(b, total);

  SplatElementsAttr constant;
  if (!matchPattern(init, m_Constant(&constant)) ||
      constant.getSplatValue<TypedAttr>() !=
          arith::getNeutralElement(&op.getBody()->front()))
    total = combine(b, kind, b.reshape(widen(b, init), getShape(total)), total);
  return b.reshape(b.convert(total, getElementTypeOrSelf(init)),
                   getShape(init));
}

static Value lower(GraphBuilder &b, CumsumOp op) {
  int64_t axis = op.getAxisAttr().getInt(), last = op.getType().getRank() - 1;
  if (getShape(op)[axis] == 1)
    return op.getInput();
  SmallVector<int64_t> swap = getSwap(last + 1, axis, last);
  Value sums =
      CumsumOp::create(b, widen(b, b.transpose(op.getInput(), swap)), last);
  return b.transpose(b.convert(sums, op.getType().getElementType()), swap);
}

//===----------------------------------------------------------------------===//
// Pointwise ops
//===----------------------------------------------------------------------===//

static Value equals(GraphBuilder &b, Value value, int number) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value,
                               constantLike(b, value, number));
}

static Value negate(GraphBuilder &b, Value value) {
  return arith::SubIOp::create(b, constantLike(b, value, 0), value);
}

/// Upstream leaves a division undefined by 0, and of the least integer by -1.
static bool isSafeDivisor(Value divisor) {
  APInt constant;
  return matchPattern(divisor, m_ConstantInt(&constant)) &&
         !constant.isZero() && !constant.isAllOnes();
}

static Value makeSafeDivisor(GraphBuilder &b, Value divisor) {
  if (isSafeDivisor(divisor))
    return divisor;
  Value zero = equals(b, divisor, 0);
  Value unsafe = arith::OrIOp::create(b, zero, equals(b, divisor, -1));
  return arith::SelectOp::create(b, unsafe, constantLike(b, divisor, 1),
                                 divisor);
}

static Value lower(GraphBuilder &b, arith::DivSIOp op) {
  Value divisor = op.getRhs(), safe = makeSafeDivisor(b, divisor);
  Value quotient = arith::DivSIOp::create(b, op.getLhs(), safe);
  if (safe == divisor)
    return quotient;
  // For the divisors 0 and -1, the product is the answer.
  Value kept =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, safe, divisor);
  return arith::SelectOp::create(
      b, kept, quotient, arith::MulIOp::create(b, op.getLhs(), divisor));
}

static Value lower(GraphBuilder &b, arith::RemSIOp op) {
  return arith::RemSIOp::create(b, op.getLhs(),
                                makeSafeDivisor(b, op.getRhs()));
}

template <typename ShiftOp>
static Value lowerShift(GraphBuilder &b, ShiftOp op) {
  unsigned width = getElementTypeOrSelf(op.getType()).getIntOrFloatBitWidth();
  Value amount = op.getRhs();
  APInt constant;
  if (!matchPattern(amount, m_ConstantInt(&constant)) || constant.uge(width))
    amount = arith::AndIOp::create(b, amount, constantLike(b, op, width - 1));
  return ShiftOp::create(b, op.getLhs(), amount);
}

static Value lower(GraphBuilder &b, math::AbsIOp op) {
  return arith::MaxSIOp::create(b, op.getOperand(), negate(b, op.getOperand()));
}

static Value lower(GraphBuilder &b, math::IsNaNOp op) {
  return arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, op.getOperand(),
                               op.getOperand());
}

static Value compareWithInfinity(GraphBuilder &b, Value value,
                                 arith::CmpFPredicate predicate) {
  Value magnitude = math::AbsFOp::create(b, value);
  return arith::CmpFOp::create(b, predicate, magnitude,
                               constantLike(b, value, INFINITY));
}

static Value lower(GraphBuilder &b, math::IsInfOp op) {
  return compareWithInfinity(b, op.getOperand(), arith::CmpFPredicate::OEQ);
}

static Value lower(GraphBuilder &b, math::IsFiniteOp op) {
  return compareWithInfinity(b, op.getOperand(), arith::CmpFPredicate::OLT);
}

static Value lower(GraphBuilder &b, arith::SelectOp op) {
  if (!isa<TensorType>(op.getType()) ||
      isa<TensorType>(op.getCondition().getType()))
    return nullptr;
  return arith::SelectOp::create(b, fill(b, op.getCondition(), getShape(op)),
                                 op.getTrueValue(), op.getFalseValue());
}

/// Flags would let LLVM assume away cases whose results are defined here.
static void clearFlags(Operation *op) {
  MLIRContext *context = op->getContext();
  if (auto floats = dyn_cast<arith::ArithFastMathInterface>(op);
      floats && floats.getFastMathFlagsAttr())
    op->setAttr(
        floats.getFastMathAttrName(),
        arith::FastMathFlagsAttr::get(context, arith::FastMathFlags::none));
  if (auto integers = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(integers.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    context, arith::IntegerOverflowFlags::none));
}

/// Returns what replaces the result of `op`, or null if `op` stays.
static Value lowerOp(Operation *op) {
  auto by = [op](auto rule) {
    return [op, rule](auto known) {
      GraphBuilder b = GraphBuilder::decomposing(op);
      return rule(b, known);
    };
  };
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case<arith::DivSIOp, arith::RemSIOp, arith::SelectOp, CumsumOp, IotaOp,
            linalg::BroadcastOp, linalg::FillOp, linalg::ReduceOp,
            linalg::TransposeOp, math::AbsIOp, math::IsFiniteOp, math::IsInfOp,
            math::IsNaNOp, tensor::ExtractSliceOp, tensor::InsertSliceOp,
            tensor::PadOp, tensor::SplatOp>(
          by([](GraphBuilder &b, auto op) { return lower(b, op); }))
      .Case<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(
          by([](GraphBuilder &b, auto op) { return lowerShift(b, op); }))
      .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp>(
          by([](GraphBuilder &b, auto op) {
            return b.reshape(op->getOperand(0), getShape(op));
          }))
      .Default(Value());
}

static void lowerBlock(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(body)) {
    clearFlags(&op);
    if (auto recurrence = dyn_cast<RecurrenceOp>(op)) {
      lowerBlock(*recurrence.getBody());
    } else if (Value lowered = lowerOp(&op)) {
      op.getResult(0).replaceAllUsesWith(lowered);
      op.erase();
    }
  }
  eraseDeadOps(body);
}

namespace {
struct LowerToCore : pkb::impl::LowerToCorePassBase<LowerToCore> {
  void runOnOperation() override { lowerBlock(getOperation().front()); }
};
} // namespace
