//===- SkipPadding.cpp - Makes the time follow the count ------------------===//

#include "Padding.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SKIPPADDINGPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// A tensor's facts, or those of the tensor that a send delivers.
using Facts = DenseMap<Value, Paddings>;

static bool isZero(Value tensor) {
  return matchPattern(getBase(tensor), m_AnyZeroFloat()) ||
         matchPattern(getBase(tensor), m_Zero());
}

/// Takes `index` back through an `Op` with a constant, which it returns.
template <typename Op>
static std::optional<int64_t> peel(Value &index) {
  APInt constant;
  auto op = index.getDefiningOp<Op>();
  if (!op || !matchPattern(getBase(op.getRhs()), m_ConstantInt(&constant)) ||
      !constant.isStrictlyPositive())
    return std::nullopt;
  index = op.getLhs();
  return constant.getSExtValue();
}

namespace {
class Skipper {
public:
  Skipper(func::FuncOp function, BlockArgument count)
      : function(function), count(count), capacity(getCapacity(count)),
        map(capacity) {}

  void run();

private:
  Paddings findMask(arith::CmpIOp compare) const;
  Paddings findMoved(Operation *op, const Facts &facts) const;
  Paddings findZeros(Operation *op) const;
  void noteUse(Value tensor, const Paddings &skipped);
  void noteUses(Operation *op);

  std::optional<int64_t> findZeroRuns(Value operand, int64_t axis) const;
  void skipSteps(PhaseOp phase);
  bool canClip(PhaseOp phase, const Padding &padding) const;
  void skipItems(PhaseOp phase);

  func::FuncOp function;
  BlockArgument count;
  int64_t capacity;
  PaddingMap map;
  /// The paddings in which a condition is true, in which a tensor is zero, and
  /// in which nothing reads it beyond the last granule.
  Facts masks, zeros, unread;
};
} // namespace

//===----------------------------------------------------------------------===//
// What padding holds
//===----------------------------------------------------------------------===//

/// Knows `iota / unit % capacity >= count`, with or without either operation.
Paddings Skipper::findMask(arith::CmpIOp compare) const {
  if (compare.getPredicate() != arith::CmpIPredicate::sge ||
      getBase(compare.getRhs()) != count)
    return {};
  Value index = compare.getLhs();
  std::optional<int64_t> period = peel<arith::RemSIOp>(index);
  int64_t unit = peel<arith::DivSIOp>(index).value_or(1);
  auto iota = index.getDefiningOp<IotaOp>();
  if (!iota || period.value_or(capacity) != capacity)
    return {};
  return {{iota.getAxisAttr().getInt(), unit}};
}

/// What holds for an op's result if that only moves or combines elements.
Paddings Skipper::findMoved(Operation *op, const Facts &facts) const {
  SmallVector<Paddings> each;
  if (auto receive = dyn_cast<ReceiveOp>(op))
    for (SendOp send : receive.getSenders())
      each.push_back(facts.lookup(send));
  if (isa<tensor::ConcatOp, ReduceAxisOp, ReshapeOp, SendOp, ShardOp, ViewOp>(
          op))
    for (OpOperand &use : op->getOpOperands())
      each.push_back(map.forward(use, facts.lookup(use.get())));
  return each.empty() ? Paddings()
                      : std::accumulate(each.begin(), each.end(), each.front(),
                                        intersect);
}

Paddings Skipper::findZeros(Operation *op) const {
  auto of = [&](unsigned operand) {
    OpOperand &use = op->getOpOperand(operand);
    return map.forward(use, zeros.lookup(use.get()));
  };
  return llvm::TypeSwitch<Operation *, Paddings>(op)
      .Case([&](arith::SelectOp select) {
        if (!isZero(select.getTrueValue()))
          return intersect(of(1), of(2));
        return unite(masks.lookup(select.getCondition()), of(2));
      })
      .Case<arith::ExtFOp, arith::NegFOp, arith::TruncFOp>(
          [&](auto) { return of(0); })
      .Case<arith::AddFOp, arith::SubFOp>(
          [&](auto) { return intersect(of(0), of(1)); })
      .Case([&](arith::MulFOp) { return unite(of(0), of(1)); })
      .Case([&](GemmOp gemm) {
        Paddings product = unite(of(0), of(1));
        return gemm.getPlus() ? intersect(product, of(2)) : product;
      })
      .Default([&](Operation *) { return findMoved(op, zeros); });
}

//===----------------------------------------------------------------------===//
// What is read
//===----------------------------------------------------------------------===//

void Skipper::noteUse(Value tensor, const Paddings &skipped) {
  auto [entry, isFirst] = unread.try_emplace(tensor, skipped);
  if (!isFirst)
    entry->second = intersect(entry->second, skipped);
}

/// Expects that all uses of the op's results have been noted.
void Skipper::noteUses(Operation *op) {
  Paddings own;
  if (op->getNumResults() == 1)
    own = unread.lookup(op->getResult(0));
  if (auto receive = dyn_cast<ReceiveOp>(op)) {
    for (SendOp send : receive.getSenders())
      noteUse(send, own);
    if (Value part = receive.getOwn())
      noteUse(part, {});
    return;
  }
  for (OpOperand &use : op->getOpOperands()) {
    Paddings skipped = map.backward(use, own);
    if (isa<func::ReturnOp>(op))
      skipped =
          map.read(use.get(), function.getResultAttrOfType<DenseI64ArrayAttr>(
                                  use.getOperandNumber(), kPaddedAttrName));
    if (auto select = dyn_cast<arith::SelectOp>(op);
        select && &use == &select.getFalseValueMutable())
      skipped = unite(skipped, masks.lookup(select.getCondition()));
    if (isFactor(use))
      if (IntegerAttr unit =
              op->getParentOfType<PhaseOp>().getPaddedStepsAttr())
        skipped.push_back(
            {getInnerAxis(cast<GemmOp>(op), use.getOperandNumber()),
             unit.getInt()});
    noteUse(getYieldedValue(use.get()), skipped);
  }
}

//===----------------------------------------------------------------------===//
// Decisions
//===----------------------------------------------------------------------===//

/// The unit in which `axis` has whole runs whose padding is zero.
std::optional<int64_t> Skipper::findZeroRuns(Value operand,
                                             int64_t axis) const {
  for (const Padding &padding : zeros.lookup(operand))
    if (padding.axis == axis && padding.starts.empty() &&
        map.hasWholeRuns(getShape(operand)[axis], padding.unit))
      return padding.unit;
  return std::nullopt;
}

void Skipper::skipSteps(PhaseOp phase) {
  SmallVector<std::optional<int64_t>> units;
  for (GemmOp gemm : phase.getOps<GemmOp>()) {
    std::optional<int64_t> unit;
    for (int64_t side : {0, 1})
      if (!unit)
        unit = findZeroRuns(gemm->getOperand(side), getInnerAxis(gemm, side));
    bool fits = !gemm.isScaled() && kCountGranule % getStepAlongK(gemm) == 0;
    units.push_back(fits ? unit : std::nullopt);
  }
  for (AttendOp attend : phase.getOps<AttendOp>()) {
    if (!attend.holdsKeys())
      return;
    units.push_back(findZeroRuns(attend.getMeans(), AttendOp::kTokenAxis));
    units.push_back(findZeroRuns(attend.getGiven()[0], AttendOp::kTokenAxis));
    // Its loop can only end early.
    if (attend.getStreamedTokens() != units.back().value_or(0) * capacity)
      return;
  }
  if (units.empty() || !units.front() || !llvm::all_equal(units))
    return;
  phase.setPaddedSteps(units.front());
  for (GemmOp gemm : phase.getOps<GemmOp>())
    gemm.removeStartsAttr();
  for (AttendOp attend : phase.getOps<AttendOp>())
    attend.removeStartsAttr();
}

/// Whether items give all that is needed without this `padding` of the domain.
bool Skipper::canClip(PhaseOp phase, const Padding &padding) const {
  ArrayRef<int64_t> domain = phase.getShape();
  if (padding.axis + 1 == std::ssize(domain) &&
      llvm::any_of(phase.getOps(),
                   [](Operation &op) { return needsWholeRows(&op); }))
    return false;
  for (ReduceAxisOp op : phase.getOps<ReduceAxisOp>())
    if (op.getAxisAttr().getInt() == padding.axis &&
        (op.getKind() != Reduction::Sum ||
         !llvm::is_contained(zeros.lookup(op.getSource()), padding)))
      return false;
  return llvm::all_of(llvm::seq(phase.getNumResults()), [&](unsigned result) {
    std::optional<int64_t> axis = findInRoot(phase, result, padding.axis);
    return !axis ||
           llvm::is_contained(unread.lookup(phase.getRoot(result)),
                              Padding{*axis, padding.unit, padding.starts});
  });
}

void Skipper::skipItems(PhaseOp phase) {
  Paddings found;
  if (multiplies(phase)) {
    SmallVector<Value> sums;
    llvm::append_range(sums, getProducts(*phase.getBody()));
    for (AttendOp attend : phase.getOps<AttendOp>())
      llvm::copy_if(attend.getResults(), std::back_inserter(sums),
                    [](Value result) { return !result.use_empty(); });
    found = unread.lookup(sums.front());
    for (Value sum : sums)
      found = intersect(found, unread.lookup(sum));
  } else if (phase.getAnchor() != Anchor::Recurrence) {
    for (unsigned result : llvm::seq(phase.getNumResults()))
      for (Padding padding : unread.lookup(phase.getRoot(result)))
        if (padding.axis = phase.getFrame(result)[padding.axis];
            padding.axis >= 0)
          found.push_back(padding);
    for (ReduceAxisOp op : phase.getOps<ReduceAxisOp>())
      llvm::append_range(found, zeros.lookup(op.getSource()));
    llvm::erase_if(found, [&](auto &each) { return !canClip(phase, each); });
  }
  llvm::erase_if(found, [&](const Padding &each) {
    return !llvm::isInt<31>(each.unit * capacity);
  });
  if (found.empty())
    return;
  const Padding &padding = found.front();
  phase.setPaddedAxis(ArrayRef{padding.axis, padding.unit});
  if (!padding.starts.empty())
    phase.setPaddedStarts(ArrayRef(padding.starts));
  phase.setFillsPadding(!canClip(phase, padding));
}

void Skipper::run() {
  for (BlockArgument argument : function.getArguments())
    zeros[argument] =
        map.read(argument, function.getArgAttrOfType<DenseI64ArrayAttr>(
                               argument.getArgNumber(), kPaddedAttrName));

  SmallVector<Operation *> ops;
  SmallVector<PhaseOp> phases;
  function.walk([&](Operation *op) {
    if (auto phase = dyn_cast<PhaseOp>(op)) {
      if (!hasBands(phase) && !findLimit(phase))
        phases.push_back(phase);
    } else if (!isa<func::FuncOp, KernelOp, YieldOp>(op)) {
      ops.push_back(op);
    }
  });

  for (Operation *op : ops) {
    if (op->getNumResults() != 1)
      continue;
    auto compare = dyn_cast<arith::CmpIOp>(op);
    Paddings mask = compare ? findMask(compare) : findMoved(op, masks);
    Paddings zero = findZeros(op);
    masks[op->getResult(0)] = std::move(mask);
    zeros[op->getResult(0)] = std::move(zero);
  }
  for (PhaseOp phase : phases)
    skipSteps(phase);
  for (Operation *op : llvm::reverse(ops))
    noteUses(op);
  for (PhaseOp phase : phases)
    skipItems(phase);
}

namespace {
struct SkipPadding : pkb::impl::SkipPaddingPassBase<SkipPadding> {
  void runOnOperation() override {
    BlockArgument count = findCount(getOperation());
    if (count && getCapacity(count) % kCountGranule == 0)
      Skipper(getOperation(), count).run();
  }
};
} // namespace
