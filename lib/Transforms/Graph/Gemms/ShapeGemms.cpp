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
  if (!gemm->hasOneUse() || gemm.getPlus())
    return;
  auto view = dyn_cast<ViewOp>(*gemm->user_begin());
  if (!view || !getUntransposed(view))
    return;
  OpBuilder builder(gemm);
  view.replaceAllUsesWith(Value(GemmOp::create(
      builder, gemm.getLoc(), view.getType(), gemm.getRhs(), gemm.getLhs(),
      /*plus=*/nullptr, !gemm.getTransposeRhs(), !gemm.getTransposeLhs(),
      gemm.getStartsAttr())));
  view.erase();
  gemm.erase();
}

/// Has the sum on the right go on from that on the left.
static void chainSums(arith::AddFOp add) {
  auto left = add.getLhs().getDefiningOp<GemmOp>();
  auto right = add.getRhs().getDefiningOp<GemmOp>();
  if (!left || !right || !left->hasOneUse() || !right->hasOneUse())
    return;
  SmallVector<GemmOp> terms = getTerms(right);
  if (getTerms(left).size() + terms.size() > kMaxTerms)
    return;
  for (GemmOp term : terms)
    term->moveBefore(add);
  terms.front().getPlusMutable().assign(left);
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
    if (term.isBatched(1) || term.getTransposeLhs() ||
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

/// The order along K shows in the last bits. It is fixed here, from the graph
/// alone, so that no later choice of fusion or transport changes it.
static void startOnOwnPart(GemmOp gemm) {
  if (isSameOnGroup(gemm.getLhs()) && isSameOnGroup(gemm.getRhs()))
    return;
  for (int64_t side : {0, 1}) {
    Operation *collective = getBase(gemm->getOperand(side)).getDefiningOp();
    std::optional<int64_t> axis = getJoinedAxis(collective);
    if (!axis || !measureAlongK(gemm, side, *axis))
      continue;
    SmallVector<int32_t> starts(getWorldSize(gemm));
    for (ArrayRef<int64_t> group :
         cast<CollectiveOpInterface>(collective).getRankLists()) {
      for (auto [member, rank] : llvm::enumerate(group)) {
        int64_t start = llvm::alignTo(gemm.getK() * member / group.size(),
                                      hopper::kSwizzleElements);
        starts[rank] = static_cast<int32_t>(start < gemm.getK() ? start : 0);
      }
    }
    if (*llvm::max_element(starts) > 0)
      gemm.setStarts(starts);
    return;
  }
}

namespace {
struct ShapeGemms : pkb::impl::ShapeGemmsPassBase<ShapeGemms> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    function.walk(foldTransposes);
    llvm::for_each(getProducts(function.front()), foldTransposedResult);
    function.walk(chainSums);
    for (GemmOp last : getProducts(function.front()))
      foldBatches(last);
    function.walk(startOnOwnPart);
  }
};
} // namespace
