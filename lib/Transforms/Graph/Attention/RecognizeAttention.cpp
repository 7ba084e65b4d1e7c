//===- RecognizeAttention.cpp - Finds attention that is written out -------===//

#include "Masks.h"

#include "../Simplify/Cuts.h"
#include "../Simplify/Simplify.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_RECOGNIZEATTENTIONPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The number that all elements of `tensor` are, if that is plain to see.
static std::optional<double> getNumber(Value tensor) {
  APFloat number(0.0);
  if (auto widening = getBase(tensor).getDefiningOp<arith::ExtFOp>())
    return getNumber(widening.getIn());
  if (matchPattern(getBase(tensor), m_ConstantFloat(&number)))
    return number.convertToDouble();
  return std::nullopt;
}

/// Goes back through casts, and reshapes that keep the matrices. Returns the op
/// before them, unless anything on the way has another use.
static Operation *findSource(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse() || getElementTypeOrSelf(value).isFloat(8))
    return nullptr;
  bool keepsMatrices =
      isa<arith::ExtFOp, arith::TruncFOp>(op) ||
      (isReshape(op) && getShape(op->getOperand(0)).take_back(2) ==
                            getShape(value).take_back(2));
  return keepsMatrices ? findSource(op->getOperand(0)) : op;
}

namespace {
/// Scores as `product * scale + bias * biasScale`, where they are not hidden.
struct Scores {
  static std::optional<Scores> match(Value value);

  Value getMask() const { return bias ? bias : condition; }

  GemmOp product;
  double scale = 1;
  Value bias;
  double biasScale = 1;
  /// Where `condition` is `hidesIf`, the score is `filler`.
  Value condition;
  bool hidesIf = false;
  double filler = -INFINITY;

private:
  static std::optional<Scores> match(Operation *op, unsigned side);
};
} // namespace

std::optional<Scores> Scores::match(Value value) {
  Operation *op = findSource(value);
  if (auto gemm = dyn_cast_if_present<GemmOp>(op))
    return Scores{gemm};
  if (!isa_and_present<arith::AddFOp, arith::DivFOp, arith::MulFOp,
                       arith::SelectOp>(op))
    return std::nullopt;
  std::optional<Scores> scores = match(op, 0);
  return scores || isa<arith::DivFOp>(op) ? scores : match(op, 1);
}

/// Takes one `side` of the last two operands for the scores so far.
std::optional<Scores> Scores::match(Operation *op, unsigned side) {
  OperandRange pair = op->getOperands().take_back(2);
  std::optional<double> number = getNumber(pair[1 - side]);
  std::optional<Scores> scores =
      number || isa<arith::AddFOp>(op) ? match(pair[side]) : std::nullopt;
  if (!scores)
    return std::nullopt;
  if (isa<arith::DivFOp, arith::MulFOp>(op)) {
    double factor = isa<arith::DivFOp>(op) ? 1 / *number : *number;
    for (double *each : {&scores->scale, &scores->biasScale, &scores->filler})
      *each *= factor;
    return factor > 0 ? scores : std::nullopt;
  }
  if (scores->getMask())
    return std::nullopt;
  if (isa<arith::AddFOp>(op)) {
    scores->bias = pair[1 - side];
    scores->biasScale = 1;
  } else {
    scores->condition = op->getOperand(0);
    scores->hidesIf = side == 1;
    scores->filler = *number;
  }
  return scores;
}

/// Whether `pkb.attention` can take these scores, and the GEMM of their
/// weights.
static bool suitsKernel(Scores scores, GemmOp last) {
  constexpr int64_t kLeastTokens = 64;
  auto isPlain = [](GemmOp gemm) {
    return usesTensorCores(gemm) && !gemm.isScaled() && !gemm.getEnds() &&
           gemm.getLhs().getType().getRank() ==
               gemm.getRhs().getType().getRank();
  };
  GemmOp first = scores.product;
  Value mask = scores.getMask();
  return isPlain(first) && isPlain(last) && !last.getTransposeLhs() &&
         getElementTypeOrSelf(first) == getElementTypeOrSelf(last) &&
         AttentionOp::isHeadSize(first.getK()) && first.getK() == last.getN() &&
         std::min(first.getM(), first.getN()) >= kLeastTokens &&
         std::isnormal(static_cast<float>(scores.scale)) &&
         scores.filler <= kHidingScore &&
         !(mask && getElementTypeOrSelf(mask).isF64());
}

/// As `tensor`, with one axis for batches and one for heads.
static SmallVector<int64_t> getShapeByHeads(Value tensor) {
  ArrayRef<int64_t> shape = getShape(tensor), outer = shape.drop_back(2);
  int64_t heads = outer.empty() ? 1 : outer.back();
  return {llvm::product_of(outer) / heads, heads, shape[outer.size()],
          shape.back()};
}

static Value buildMask(GraphBuilder &b, const Scores &scores) {
  Value mask = scores.getMask();
  if (scores.condition && scores.hidesIf)
    mask = arith::XOrIOp::create(b, mask, b.fill(mask, 1));
  if (scores.bias && scores.biasScale != 1) {
    mask = b.convert(mask, b.getF32Type());
    mask = b.apply<arith::MulFOp>(mask, b.constant(mask, scores.biasScale));
  }
  return b.reshape(mask, getShapeByHeads(mask));
}

/// Attention gives zeros to a query that sees no key. A softmax would give NaN,
/// or equal weights if the scores are all one finite `filler`.
static Value fillBlindRows(GraphBuilder &b, AttentionOp op, double filler) {
  Value output = op.getOutput(), stand = b.constant(output, NAN);
  if (std::isfinite(filler)) {
    Value values = b.transpose(widen(b, op.getValue()));
    Value sums = b.reduce(Reduction::Sum, values, AttendOp::kSizeAxis);
    Value count =
        b.constant(sums, static_cast<double>(getShape(values).back()));
    stand = b.convert(b.transpose(b.apply<arith::DivFOp>(sums, count)),
                      getElementTypeOrSelf(output));
  }
  SmallVector<int64_t> rows(getShape(output));
  rows.back() = 1;
  Value sums = b.reshape(op.getLogSumExp(), rows);
  Value isBlind =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, sums,
                            b.broadcast(b.constant(sums, -INFINITY), rows));
  return b.apply<arith::SelectOp>(isBlind, stand, output);
}

static void recognize(GemmOp last) {
  auto softmax =
      dyn_cast_if_present<linalg::SoftmaxOp>(findSource(last.getLhs()));
  if (!softmax ||
      softmax.getDimension() + 1 != getShape(softmax.getInput()).size())
    return;
  std::optional<Scores> scores = Scores::match(softmax.getInput());
  if (!scores || !suitsKernel(*scores, last))
    return;

  GraphBuilder b(softmax.getLoc(), last);
  Value mask = scores->getMask() ? buildMask(b, *scores) : nullptr;
  SmallVector<int64_t> shape =
      getShapeByHeads(mask ? mask : softmax.getInput());
  auto getHeads = [&](Value matrices, bool areTransposed) {
    llvm::copy(getShape(matrices).take_back(2), shape.begin() + 2);
    Value heads = b.reshape(matrices, shape);
    return areTransposed ? b.transpose(heads) : heads;
  };
  GemmOp first = scores->product;
  Value query = getHeads(first.getLhs(), first.getTransposeLhs());
  Value key = getHeads(first.getRhs(), !first.getTransposeRhs());
  Value value = getHeads(last.getRhs(), last.getTransposeRhs());
  auto attention =
      AttentionOp::create(b, query, key, value, mask, /*lengths=*/nullptr,
                          b.getF32FloatAttr(static_cast<float>(scores->scale)),
                          /*diagonal=*/nullptr);
  Value output = mask ? fillBlindRows(b, attention, scores->filler)
                      : attention.getOutput();
  last.replaceAllUsesWith(b.reshape(output, getShape(last)));
}

namespace {
struct RecognizeAttention
    : pkb::impl::RecognizeAttentionPassBase<RecognizeAttention> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<GemmOp>(), recognize);
    eraseDeadOps(getOperation().front());
  }
};
} // namespace
