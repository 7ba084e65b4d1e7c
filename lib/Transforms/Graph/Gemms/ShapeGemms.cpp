//===- ShapeGemms.cpp - Puts GEMMs in the forms that run fastest ----------===//

#include "Transpose.h"

#include "pkb/Access.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SHAPEGEMMSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

/// Each term adds a loop to a kernel, and two tensor maps to its parameters.
constexpr size_t kMaxTerms = 8;

/// Where an operand would lie if its base were stored.
static std::optional<Placement> place(Value operand) {
  return Placement::rowMajor(getShape(getBase(operand))).follow(operand);
}

/// Turns round the views whose columns are contiguous, and not their rows.
static void foldTransposes(GemmOp gemm) {
  if (gemm.isScaled())
    return;
  for (int64_t side : {0, 1}) {
    Value operand = gemm->getOperand(side);
    std::optional<Placement> now = place(operand);
    if (operand.getDefiningOp<ViewOp>() && now && now->strides.end()[-2] == 1 &&
        now->strides.back() != 1)
      transposeOperand(gemm, side);
  }
}

/// The transpose of a product is that of the transposes, in the other order.
static void foldTransposedResult(GemmOp gemm) {
  if (!gemm->hasOneUse() || gemm.getPlus() || gemm.groupsRows() ||
      gemm.isScaled())
    return;
  auto view = dyn_cast<ViewOp>(*gemm->user_begin());
  if (!view || !getUntransposed(view))
    return;
  OpBuilder builder(gemm);
  view.replaceAllUsesWith(Value(GemmOp::create(
      builder, gemm.getLoc(), view.getType(), gemm.getRhs(), gemm.getLhs(),
      !gemm.getTransposeRhs(), !gemm.getTransposeLhs(), /*plus=*/nullptr,
      gemm.getEnds(), gemm.getStartsAttr())));
  view.erase();
  gemm.erase();
}

/// Experts often keep the gate's and the up weights in one tensor. As a GEMM
/// for each half, the two meet in the epilogue and not in memory.
static void splitHalves(GemmOp gemm) {
  int64_t half = gemm.getN() / 2;
  auto isHalf = [&](Operation *user) {
    auto view = dyn_cast<ViewOp>(user);
    return view && getShape(view) == ArrayRef{gemm.getM(), half} &&
           view.getOffsets()[0] == 0 && view.getOffsets()[1] % half == 0 &&
           view.getAxes() == ArrayRef<int64_t>{0, 1} &&
           view.getSteps() == ArrayRef<int64_t>{1, 1};
  };
  if (!gemm.groupsRows() || gemm.getPlus() || gemm.isScaled() ||
      !usesTensorCores(gemm) ||
      gemm.getN() % (2 * hopper::kVectorElements) != 0 ||
      !llvm::all_of(gemm->getUsers(), isHalf))
    return;
  GraphBuilder b(gemm.getLoc(), gemm);
  for (Operation *user : llvm::make_early_inc_range(gemm->getUsers())) {
    auto view = cast<ViewOp>(user);
    Value weights = b.slice(gemm.getRhs(), gemm.getTransposeRhs() ? 1 : 2,
                            view.getOffsets()[1], half);
    view.replaceAllUsesWith(Value(GemmOp::create(
        b, view.getType(), gemm.getLhs(), weights, gemm.getTransposeLhs(),
        gemm.getTransposeRhs(), /*plus=*/nullptr, gemm.getEnds())));
    view.erase();
  }
  gemm.erase();
}

/// Has the sum on the right go on from that on the left.
static void chainSums(arith::AddFOp add) {
  auto left = add.getLhs().getDefiningOp<GemmOp>();
  auto right = add.getRhs().getDefiningOp<GemmOp>();
  if (!left || !right || !left->hasOneUse() || !right->hasOneUse() ||
      left.getEnds() != right.getEnds() || left.isScaled() || right.isScaled())
    return;
  SmallVector<GemmOp> terms = getTerms(right);
  if (getTerms(left).size() + terms.size() > kMaxTerms)
    return;
  for (GemmOp term : terms)
    term->moveBefore(add);
  terms.front().setPlus(left);
  add.replaceAllUsesWith(right.getResult());
  add.erase();
}

static void foldBatches(GemmOp last) {
  constexpr int64_t kTileRows = 128;
  RankedTensorType type = last.getType();
  int64_t batches = last.getNumBatches();
  int64_t rows = batches * last.getM();
  if (4 * divideCeilSigned(rows, kTileRows) >
      3 * batches * divideCeilSigned(last.getM(), kTileRows))
    return;
  SmallVector<GemmOp> terms = getTerms(last);
  for (GemmOp term : terms) {
    std::optional<Placement> lhs = place(term.getLhs());
    if (term.isBatched(1) || term.getTransposeLhs() || term.getEnds() ||
        (lhs && !lhs->reshape({rows, term.getK()})))
      return;
  }

  SmallVector<OpOperand *> uses(llvm::make_pointer_range(last->getUses()));
  GraphBuilder b(last.getLoc(), last);
  for (GemmOp term : terms) {
    b.setInsertionPoint(term);
    term.getLhsMutable().set(b.reshape(term.getLhs(), {rows, term.getK()}));
    term.getResult().setType(type.clone({rows, type.getShape().back()}));
  }
  b.setInsertionPointAfter(last);
  Value batched = b.reshape(last, type.getShape());
  for (OpOperand *use : uses)
    use->set(batched);
}

/// TMA can start a group of K at any row of a matrix, but not at any column. It
/// also needs two steps' worth of rows to clip at both ends of one.
static void layGroupsOnRows(GemmOp gemm) {
  constexpr int64_t kLeastRows = 2 * hopper::kSwizzleElements;
  if (!gemm.groupsK() || !usesTensorCores(gemm))
    return;
  int64_t missing = kLeastRows - gemm.getK();
  for (int64_t side : {0, 1}) {
    if (getInnerAxis(gemm, side) == 1)
      transposeOperand(gemm, side);
    if (missing <= 0)
      continue;
    Value operand = gemm->getOperand(side);
    GraphBuilder b(gemm.getLoc(), gemm);
    Value zeros =
        b.broadcast(b.constant(operand, 0), {missing, getShape(operand)[1]});
    gemm->setOperand(side, b.concat({operand, zeros}, 0));
  }
}

/// The axis along which `op` joins an even part from each member of a group.
static std::optional<int64_t> getJoinedAxis(Operation *op) {
  if (auto gather = dyn_cast_if_present<AllGatherOp>(op))
    return gather.getAxis();
  if (auto exchange = dyn_cast_if_present<AllToAllOp>(op))
    if (!exchange.getSizes())
      return exchange.getConcatAxis();
  return std::nullopt;
}

static bool isSameOnGroup(Value operand) {
  Value base = getBase(operand);
  if (auto argument = dyn_cast<BlockArgument>(base))
    return isReplicated(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                        argument.getArgNumber());
  return isa<AllGatherOp, AllReduceOp, pkb::BroadcastOp>(base.getDefiningOp());
}

/// The order of an inner loop shows in the last bits. It is fixed here, from
/// the graph alone, so that no later choice of fusion or transport changes it.
/// `operands` are those that the op multiplies, and `unit` its longest step.
template <typename Op>
static void startOnOwnPart(Op op, ValueRange operands, int64_t unit) {
  if (llvm::all_of(operands, isSameOnGroup))
    return;
  for (int64_t side : {0, 1}) {
    InnerAxis inner(op, side);
    Operation *collective = getBase(inner.operand).getDefiningOp();
    std::optional<int64_t> axis = getJoinedAxis(collective);
    if (!axis || !inner.measure(*axis))
      continue;
    SmallVector<int32_t> starts(getWorldSize(op));
    int64_t size = inner.getSize();
    for (ArrayRef<int64_t> group :
         cast<CollectiveOpInterface>(collective).getRankLists()) {
      for (auto [member, rank] : llvm::enumerate(group)) {
        int64_t start = llvm::alignTo(size * member / group.size(), unit);
        starts[rank] = static_cast<int32_t>(start < size ? start : 0);
      }
    }
    if (*llvm::max_element(starts) > 0)
      op.setStarts(starts);
    return;
  }
}

namespace {
struct ShapeGemms : pkb::impl::ShapeGemmsPassBase<ShapeGemms> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    function.walk(foldTransposes);
    llvm::for_each(getProducts(function.front()), foldTransposedResult);
    llvm::for_each(getProducts(function.front()), splitHalves);
    function.walk(chainSums);
    for (GemmOp last : getProducts(function.front()))
      foldBatches(last);
    function.walk(layGroupsOnRows);
    for (GemmOp gemm : function.getOps<GemmOp>())
      if (!gemm.getEnds() && !gemm.isScaled())
        startOnOwnPart(gemm, {gemm.getLhs(), gemm.getRhs()},
                       hopper::kSwizzleElements);
    for (AttendOp attend : function.getOps<AttendOp>())
      if (!attend.getDiagonal() && !attend.getLengths())
        startOnOwnPart(attend, attend->getOperands().take_front(3),
                       2 * hopper::kSwizzleElements);
  }
};
} // namespace
