//===- ShardRowWork.cpp - Moves work into the middle of an all-reduce -----===//
//
// Every member of a group would do the same work on the result of an
// all-reduce. If that work treats each row on its own, a member can do it for
// just the rows that it sums, between the all-reduce's two exchanges. A row is
// one index of the first axis.
//
//===----------------------------------------------------------------------===//

#include "Cuts.h"
#include "Simplify.h"

#include "pkb/Links.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SHARDROWWORKPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Which ranks are proven to hold the same bits of a value: those with the same
/// entry. It is empty if nothing is proven.
using Agreement = SmallVector<int16_t, 8>;

/// The ranks outside the groups all get zeros, and so agree too.
static Agreement getAgreement(CollectiveOpInterface op) {
  Agreement agreement(getWorldSize(op), -1);
  for (auto [index, group] : llvm::enumerate(op.getRankLists()))
    for (int64_t rank : group)
      agreement[rank] = static_cast<int16_t>(index);
  return agreement;
}

/// Whether all ranks that agree in `fine` do so in `coarse`.
static bool implies(const Agreement &coarse, const Agreement &fine) {
  llvm::SmallDenseMap<int16_t, int16_t, 8> entries;
  return !coarse.empty() && !fine.empty() &&
         llvm::all_of(llvm::zip_equal(fine, coarse), [&](auto pair) {
           auto [part, whole] = pair;
           return entries.try_emplace(part, whole).first->second == whole;
         });
}

/// Whether `op` gives ranks that agree on its operands the same bits.
static bool ignoresRank(Operation *op) {
  if (auto gemm = dyn_cast<GemmOp>(op))
    return !gemm.getStarts();
  return op->hasTrait<OpTrait::Elementwise>() ||
         isa<arith::ConstantOp, CumsumOp, IotaOp, ReduceAxisOp, ReshapeOp,
             TakeOp, tensor::ConcatOp, tensor::SplatOp, ViewOp>(op);
}

static bool hasRows(Value tensor, int64_t members) {
  return !getShape(tensor).empty() && getShape(tensor).front() % members == 0;
}

/// Whether each member's rows of the result follow from its rows alone.
static bool isRowWise(Operation *op, int64_t members) {
  if (isReshape(op))
    return hasRows(op->getResult(0), members);
  if (auto view = dyn_cast<ViewOp>(op))
    return llvm::count(view.getAxes(), 0) == 1 && view.getAxes().front() == 0 &&
           getShape(view).front() == getShape(view.getSource()).front();
  if (auto reduce = dyn_cast<ReduceAxisOp>(op))
    return reduce.getAxis() != 0;
  if (auto gemm = dyn_cast<GemmOp>(op))
    return gemm.getType().getRank() == 2 && !gemm.getTransposeLhs() &&
           hasRows(gemm, members) && gemm.getExtras().empty() &&
           llvm::all_of(gemm->getUses(), [](OpOperand &use) {
             return !isa<GemmOp>(use.getOwner()) || readsFromMemory(use);
           });
  return isPointwise(op);
}

/// Whether a row-wise op needs all of this operand for each of its rows.
static bool isReadWhole(OpOperand &use) {
  return isa<GemmOp>(use.getOwner()) && use.getOperandNumber() == 1;
}

/// The bytes that a link carries in the time that a member saves by doing only
/// its rows of `op`. Only a GEMM saves enough to pay for a further gather.
static int64_t countSavedBytes(Operation *op, int64_t members) {
  constexpr int64_t kTensorProductsPerByte = 2048, kProductsPerByte = 64;
  auto gemm = dyn_cast<GemmOp>(op);
  if (!gemm)
    return 0;
  return gemm.getM() / members * (members - 1) * gemm.getN() /
         (usesTensorCores(gemm) ? kTensorProductsPerByte : kProductsPerByte) *
         gemm.getK();
}

namespace {
/// An all-reduce, and the row-wise ops for which it is the latest input.
struct Stretch {
  explicit Stretch(AllReduceOp op)
      : ops{op}, groups(op.getRankLists()), members(op.getGroupSize()),
        agreement(getAgreement(op)),
        loc(GraphBuilder::decomposing(op).getLoc()) {}

  SmallVector<Operation *> ops;
  SmallVector<SmallVector<int64_t>> groups;
  int64_t members;
  Agreement agreement;
  /// Tells the report that both halves are the all-reduce.
  Location loc;
};

class Sharder {
public:
  explicit Sharder(func::FuncOp function) : function(function) {}

  void run() {
    Agreement all(getWorldSize(function), 0);
    for (BlockArgument argument : function.getArguments())
      if (unsigned index = argument.getArgNumber();
          isReplicated(function, index) &&
          getArgumentRanks(function, index).size() == all.size())
        agreements[argument] = all;
    for (Operation &op : function.front()) {
      if (op.getNumResults() == 1) {
        findAgreement(&op, all);
        findStretch(&op);
      }
    }
    // What a later stretch reads as rows, an earlier one need not gather. So a
    // residual stream stays sharded from layer to layer.
    for (Stretch &stretch : llvm::reverse(stretches))
      chooseEnd(stretch);
    for (Operation &op : function.front())
      if (const Stretch *stretch = moved.lookup(&op))
        move(&op, *stretch);
  }

private:
  void findAgreement(Operation *op, Agreement agreement) {
    if (isa<AllGatherOp, AllReduceOp, BroadcastOp>(op)) {
      agreement = getAgreement(cast<CollectiveOpInterface>(op));
    } else if (!ignoresRank(op)) {
      return;
    } else {
      for (Value operand : op->getOperands()) {
        Agreement other = agreements.lookup(operand);
        if (implies(agreement, other))
          agreement = other;
        else if (!implies(other, agreement))
          return;
      }
    }
    agreements[op->getResult(0)] = std::move(agreement);
  }

  void findStretch(Operation *op) {
    if (auto reduce = dyn_cast<AllReduceOp>(op)) {
      Stretch stretch(reduce);
      // A rank outside the groups would gather zeros, not the work on zeros.
      if (stretch.members > 1 && !llvm::is_contained(stretch.agreement, -1) &&
          countBytes(reduce) > kOneExchangeBytes &&
          hasRows(reduce, stretch.members)) {
        stretchOf[reduce] = stretches.size();
        stretches.push_back(std::move(stretch));
      }
      return;
    }

    std::optional<size_t> latest;
    for (Value operand : op->getOperands())
      if (auto found = stretchOf.find(operand); found != stretchOf.end())
        latest = std::max(latest, std::optional(found->second));
    if (!latest)
      return;
    Stretch &stretch = stretches[*latest];
    if (isRowWise(op, stretch.members) &&
        implies(agreements.lookup(op->getResult(0)), stretch.agreement)) {
      stretchOf[op->getResult(0)] = *latest;
      stretch.ops.push_back(op);
    }
  }

  /// Whether `use` needs only the rows that a member of `stretch` has.
  bool takesRows(OpOperand &use, const Stretch &stretch) const {
    const Stretch *other = moved.lookup(use.getOwner());
    return other && !isa<AllReduceOp>(use.getOwner()) && !isReadWhole(use) &&
           other->groups == stretch.groups;
  }

  /// Moves the longest of the prefixes that leave the fewest bytes to gather.
  void chooseEnd(const Stretch &stretch) {
    DenseMap<Value, int64_t> usesLeft;
    int64_t whole = countBytes(stretch.ops.front()->getResult(0));
    int64_t bytes = 0, least = whole;
    size_t end = 0;
    // Two members would otherwise need only one exchange, which takes more than
    // pointwise work to outweigh.
    bool savesWork = false;
    for (auto [index, op] : llvm::enumerate(stretch.ops)) {
      for (OpOperand &use : op->getOpOperands())
        if (auto left = usesLeft.find(use.get());
            left != usesLeft.end() && !isReadWhole(use) && --left->second == 0)
          bytes -= countBytes(use.get());
      bytes -= countSavedBytes(op, stretch.members);
      Value result = op->getResult(0);
      usesLeft[result] = llvm::count_if(result.getUses(), [&](OpOperand &use) {
        return !takesRows(use, stretch);
      });
      bytes += usesLeft[result] ? countBytes(result) : 0;
      savesWork |=
          isa<ReduceAxisOp>(op) || (stretch.members > 2 && isPointwise(op));
      if (bytes <= least && (savesWork || bytes < whole)) {
        least = bytes;
        end = index + 1;
      }
    }
    for (Operation *op : ArrayRef(stretch.ops).take_front(end))
      moved[op] = &stretch;
  }

  static RankedTensorType getRowsType(Value tensor, const Stretch &stretch) {
    SmallVector<int64_t> shape(getShape(tensor));
    shape.front() /= stretch.members;
    return cast<RankedTensorType>(tensor.getType()).clone(shape);
  }

  /// This rank's rows of an operand of a moved op.
  Value getRows(GraphBuilder &b, Value operand, const Stretch &stretch) {
    if (Value own = rows.lookup(operand))
      return own;
    if (!isa<TensorType>(operand.getType()))
      return operand;
    RankedTensorType type = getRowsType(operand, stretch);
    if (!variesAlong(operand, 0))
      return b.slice(operand, 0, 0, type.getDimSize(0));

    SmallVector<int32_t> parts(stretch.agreement.size());
    for (ArrayRef<int64_t> group : stretch.groups)
      for (auto [member, rank] : llvm::enumerate(group))
        parts[rank] = static_cast<int32_t>(member);
    return ShardOp::create(b, type, operand, 0, parts);
  }

  Value buildOnRows(Operation *op, const Stretch &stretch) {
    GraphBuilder b(op->getLoc(), op);
    RankedTensorType type = getRowsType(op->getResult(0), stretch);
    if (auto reduce = dyn_cast<AllReduceOp>(op))
      return ReduceScatterOp::create(b, stretch.loc, type, reduce.getInput(), 0,
                                     reduce.getGroupsAttr(),
                                     reduce.getReduction());
    auto operands =
        llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) {
          return isReadWhole(use) ? use.get() : getRows(b, use.get(), stretch);
        });
    if (isReshape(op))
      return b.reshape(operands.front(), type.getShape());
    if (auto view = dyn_cast<ViewOp>(op))
      return b.view(operands.front(), type.getShape(), view.getOffsets(),
                    view.getAxes(), view.getSteps());
    Operation *clone = b.clone(*op);
    clone->setOperands(operands);
    clone->getResult(0).setType(type);
    return clone->getResult(0);
  }

  /// Leaves `op` to the uses that take its rows, with which it dies.
  void move(Operation *op, const Stretch &stretch) {
    Value result = op->getResult(0), own = buildOnRows(op, stretch);
    rows[result] = own;
    OpBuilder b(op);
    Value gathered = AllGatherOp::create(
        b, stretch.loc, result.getType(), own, 0,
        cast<AllReduceOp>(stretch.ops.front()).getGroupsAttr());
    result.replaceUsesWithIf(
        gathered, [&](OpOperand &use) { return !takesRows(use, stretch); });
  }

  func::FuncOp function;
  DenseMap<Value, Agreement> agreements;
  SmallVector<Stretch, 0> stretches;
  DenseMap<Value, size_t> stretchOf;
  DenseMap<Operation *, const Stretch *> moved;
  DenseMap<Value, Value> rows;
};

struct ShardRowWork : pkb::impl::ShardRowWorkPassBase<ShardRowWork> {
  void runOnOperation() override {
    Sharder(getOperation()).run();
    eraseDeadOps(getOperation().front());
  }
};
} // namespace
