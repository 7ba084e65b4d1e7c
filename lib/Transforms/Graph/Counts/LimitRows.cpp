//===- LimitRows.cpp - Spares the rows that nothing reads -----------------===//

#include "../Simplify/Simplify.h"
#include "Rows.h"
#include "Runs.h"

#include "pkb/Passes.h"
#include "pkb/Rounding.h"

#include "mlir/Transforms/RegionUtils.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_LIMITROWSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether each row of the user's result reads just the same row of `use`. That
/// leaves out ops that could fail on the arbitrary rows.
static bool readsSameRow(OpOperand &use) {
  Operation *op = use.getOwner();
  if (auto view = dyn_cast<ViewOp>(op))
    return llvm::count(view.getAxes(), 0) == 1 && view.getAxes()[0] == 0 &&
           view.getSteps()[0] == 1 && view.getOffsets()[0] == 0;
  if (auto reduce = dyn_cast<ReduceAxisOp>(op))
    return reduce.getAxis() != 0;
  if (auto gemm = dyn_cast<GemmOp>(op))
    return gemm.getType().getRank() == 2 &&
           (!readsFromMemory(use) ||
            (use.getOperandNumber() == 0 && !gemm.getTransposeLhs()));
  return op->getNumResults() == 1 && isPointwise(op);
}

/// Whether `use` is a factor whose rows a GEMM's groups lie on.
static bool hasGroupsOnRows(OpOperand &use) {
  auto gemm = dyn_cast<GemmOp>(use.getOwner());
  if (!isFactor(use) || !gemm.getEnds())
    return false;
  bool hasKOnRows = getInnerAxis(gemm, use.getOperandNumber()) == 0;
  return gemm.groupsK() ? hasKOnRows
                        : use.getOperandNumber() == 0 && !hasKOnRows;
}

/// Whether a phase of its own would have to copy `tensor` to give it a limit.
static bool liesInMemory(Value tensor) {
  Operation *op = getBase(tensor).getDefiningOp();
  auto collective = dyn_cast_if_present<CollectiveOpInterface>(op);
  return !op || (collective && !collective.getCombiner());
}

static bool limitsRows(Operation *op) {
  auto limit = dyn_cast<LimitOp>(op);
  return limit && limit.getAxis() == 0;
}

/// No row past the greatest index is read. Where the rows are padding, that is
/// most of them.
static void limitToIndices(TakeOp take) {
  constexpr int64_t kLargeBytes = 1 << 21;
  Value matrix = findMatrix(take);
  if (!matrix || !matrix.hasOneUse() || liesInMemory(matrix) ||
      matrix.getDefiningOp<LimitOp>() || countBytes(matrix) < kLargeBytes)
    return;
  auto b = GraphBuilder::decomposing(take);
  Value last = getColumn(b, take.getIndices());
  while (!getShape(last).empty()) {
    ArrayRef<int64_t> shape = getShape(last);
    last = b.reshape(b.reduce(Reduction::Max, last, std::ssize(shape) - 1),
                     shape.drop_back());
  }
  last = arith::MaxSIOp::create(b, last, b.fill(last, 0));
  last = b.convert(atMost(b, last, getShape(matrix)[0] - 1), b.getI32Type());
  Value count = arith::AddIOp::create(b, last, b.fill(last, 1));
  take.getInputMutable().set(b.broadcast(LimitOp::create(b, matrix, count),
                                         getShape(take.getInput())));
}

namespace {
struct LimitRows : pkb::impl::LimitRowsPassBase<LimitRows> {
  /// For each tensor of which only the first rows are read, a count or a list
  /// of ends, whose last element says how many.
  using Bounds = DenseMap<Value, Value>;

  static Value getBound(OpOperand &use, const Bounds &bounds) {
    Operation *op = use.getOwner();
    if (limitsRows(op) && !readsFromMemory(use))
      return cast<LimitOp>(op).getCounts();
    if (hasGroupsOnRows(use))
      return cast<GemmOp>(op).getEnds();
    return readsSameRow(use) ? bounds.lookup(op->getResult(0)) : nullptr;
  }

  /// Has those read `tensor` through a limit for whom it may be stored: GEMMs,
  /// and any user of a product.
  static void limit(Value tensor, Value bound, bool isProduct) {
    SmallVector<OpOperand *> uses;
    for (OpOperand &use : tensor.getUses())
      if (isFactor(use) || (isProduct && !limitsRows(use.getOwner())))
        uses.push_back(&use);
    // The bound of a batch is on its matrices, and a limit on their rows.
    if (uses.empty() || liesInMemory(tensor) || getBase(tensor) != tensor ||
        getShape(tensor).size() > 2)
      return;
    // The bound cannot depend on the tensor, all of whose readers depend on it.
    Operation *op = tensor.getDefiningOp();
    IRRewriter rewriter(op);
    if (failed(moveValueDefinitions(rewriter, bound, op)))
      return;
    GraphBuilder b(tensor.getLoc(), op->getNextNode());
    Value limited = LimitOp::create(b, tensor, getLast(b, bound));
    for (OpOperand *use : uses)
      use->set(limited);
  }

  void runOnOperation() override {
    Block &body = getOperation().front();
    if (!body.getOps<LimitOp>().empty()) {
      llvm::for_each(llvm::to_vector(body.getOps<TakeOp>()), limitToIndices);
      eraseDeadOps(body);
    }

    Bounds bounds;
    SmallVector<Value> bounded;
    for (Operation &op : llvm::reverse(body)) {
      for (Value result : llvm::make_filter_range(op.getResults(), isTensor)) {
        auto own = llvm::map_to_vector(result.getUses(), [&](OpOperand &use) {
          return getBound(use, bounds);
        });
        if (!own.empty() && own.front() && llvm::all_equal(own)) {
          bounds[result] = own.front();
          bounded.push_back(result);
        }
      }
    }
    DenseSet<Value> products;
    for (GemmOp gemm : getProducts(body))
      if (!gemm.getEnds())
        products.insert(getRounded(gemm));
    for (Value tensor : bounded)
      limit(tensor, bounds[tensor], products.contains(tensor));

    getOperation().walk([](LimitOp op) {
      if (limitsRows(op) && liesInMemory(op.getSource())) {
        op.replaceAllUsesWith(op.getSource());
        op.erase();
      }
    });
    eraseDeadOps(body);
  }
};
} // namespace
