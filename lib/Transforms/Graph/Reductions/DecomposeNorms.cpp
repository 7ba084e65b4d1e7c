//===- DecomposeNorms.cpp - Writes norms and softmax in the core ops ------===//
//
// A variance is the mean square of the centred values: the mean of the squares
// less the square of the mean would cancel. So a row is visited twice before it
// can be scaled, which is free while registers hold it.
//
// A row that is split over blocks would be read from memory each time. There,
// each chunk of n values is centred on its own mean c, and afterwards moved to
// the row's mean m:
//
//   sum (x - m)^2  =  sum (x - c)^2  +  (c - m)^2 * n
//   sum (x - m) g  =  sum (x - c) g  +  (c - m) * sum g
//
//===----------------------------------------------------------------------===//

#include "Splitting.h"

#include "pkb/Passes.h"
#include "pkb/Traffic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_DECOMPOSENORMSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
/// Sums along rows of `x`, and of a gradient `g` if there is one. With
/// `d = x - mean`, or `d = x` for RMSNorm:
struct Moments {
  int64_t count = 0;
  /// Of `x` and of `g`. RMSNorm has none of these.
  Value sum, mean, gradients;
  /// Of `d * d` and of `d * g`.
  Value squares, products;
};

/// Writes the formulas of one op, on its input seen in a `shape` that has the
/// axis to reduce among its last two.
class Formulas {
public:
  Formulas(Operation *op, ArrayRef<int64_t> shape, int64_t sms)
      : b(GraphBuilder::decomposing(op)), op(op), shape(shape), sms(sms) {}

  void normalize(Value input, Value weight, Value bias, double epsilon,
                 bool centres);
  void differentiate(Value gradient, Value input, Value weight, double epsilon,
                     bool centres);
  void softmax(Value input, int64_t axis);

private:
  Value add(Value x, Value y) { return b.apply<arith::AddFOp>(x, y); }
  Value subtract(Value x, Value y) { return b.apply<arith::SubFOp>(x, y); }
  Value multiply(Value x, Value y) { return b.apply<arith::MulFOp>(x, y); }
  Value divide(Value x, Value y) { return b.apply<arith::DivFOp>(x, y); }
  Value sumRows(Value x) {
    return b.reduce(Reduction::Sum, x, std::ssize(getShape(x)) - 1);
  }
  /// A true division, so that a row of equal values is centred on zero.
  Value getMean(Value sum, int64_t count) {
    return divide(sum, b.constant(sum, static_cast<double>(count)));
  }
  Value average(Value sum) {
    return multiply(sum,
                    b.constant(sum, 1 / static_cast<double>(shape.back())));
  }
  Value getScale(const Moments &rows, double epsilon) {
    Value variance = average(rows.squares);
    Value deviation =
        b.apply<math::SqrtOp>(add(variance, b.constant(variance, epsilon)));
    return divide(b.constant(deviation, 1), deviation);
  }

  Value widen(Value operand, ArrayRef<int64_t> to);
  void replace(unsigned result, Value wide);

  Moments measureAtOnce(Value x, Value g, bool centres);
  Moments measureInChunks(Value x, Value g, bool centres);
  /// Where registers cannot hold the sums of all columns beside a row, the
  /// gradients need a second read of `x` and `g` anyway. LayerNorm has two.
  Moments measure(Value x, Value g, bool centres) {
    bool splits = shouldSplitRows(shape, sms) ||
                  (g && shape.back() * (centres ? 2 : 1) > kMaxCrossedColumns);
    return splits ? measureInChunks(x, g, centres)
                  : measureAtOnce(x, g, centres);
  }

  GraphBuilder b;
  Operation *op;
  SmallVector<int64_t> shape;
  int64_t sms;
};
} // namespace

Value Formulas::widen(Value operand, ArrayRef<int64_t> to) {
  Value reshaped = b.reshape(operand, to);
  return getElementTypeOrSelf(operand).isF64()
             ? reshaped
             : b.convert(reshaped, b.getF32Type());
}

void Formulas::replace(unsigned result, Value wide) {
  Value old = op->getResult(result);
  old.replaceAllUsesWith(
      b.reshape(b.convert(wide, getElementTypeOrSelf(old)), getShape(old)));
}

Moments Formulas::measureAtOnce(Value x, Value g, bool centres) {
  Moments rows;
  rows.count = getShape(x).back();
  if (centres) {
    rows.sum = sumRows(x);
    rows.mean = getMean(rows.sum, rows.count);
    rows.gradients = g ? sumRows(g) : nullptr;
    x = subtract(x, rows.mean);
  }
  rows.squares = sumRows(multiply(x, x));
  rows.products = g ? sumRows(multiply(x, g)) : nullptr;
  return rows;
}

Moments Formulas::measureInChunks(Value x, Value g, bool centres) {
  // The full chunks, and then a shorter one if columns are left.
  SmallVector<Moments, 2> pieces;
  auto addPiece = [&](int64_t first, int64_t count, int64_t length) {
    pieces.push_back(measureAtOnce(
        viewChunks(b, x, first, count, length),
        g ? viewChunks(b, g, first, count, length) : nullptr, centres));
  };
  Moments rows;
  rows.count = shape.back();
  addPiece(0, rows.count / kHeldChunk, kHeldChunk);
  if (int64_t left = rows.count % kHeldChunk)
    addPiece(rows.count - left, 1, left);

  auto asRows = [&](Value chunks) {
    return b.reshape(chunks, getShape(chunks).drop_back());
  };
  auto total = [&](function_ref<Value(const Moments &)> getTerms) {
    Value sum = sumRows(getTerms(pieces.front()));
    return pieces.size() > 1 ? add(sum, getTerms(pieces.back())) : sum;
  };
  auto addUp = [&](Value Moments::*sums) {
    return total([&](const Moments &chunks) { return asRows(chunks.*sums); });
  };
  if (!centres) {
    rows.squares = addUp(&Moments::squares);
    rows.products = g ? addUp(&Moments::products) : nullptr;
    return rows;
  }

  auto getShift = [&](const Moments &chunks) {
    return subtract(getMean(asRows(chunks.sum), chunks.count), rows.mean);
  };
  rows.sum = addUp(&Moments::sum);
  rows.mean = getMean(rows.sum, rows.count);
  rows.squares = total([&](const Moments &chunks) {
    Value shift = getShift(chunks), square = multiply(shift, shift);
    Value count = b.constant(shift, static_cast<double>(chunks.count));
    Value moved = multiply(square, count);
    return add(asRows(chunks.squares), moved);
  });
  if (!g)
    return rows;
  rows.gradients = addUp(&Moments::gradients);
  rows.products = total([&](const Moments &chunks) {
    Value shift = getShift(chunks);
    Value moved = multiply(shift, asRows(chunks.gradients));
    return add(asRows(chunks.products), moved);
  });
  return rows;
}

void Formulas::normalize(Value input, Value weight, Value bias, double epsilon,
                         bool centres) {
  Value x = widen(input, shape);
  Moments rows = measure(x, nullptr, centres);
  Value scale = getScale(rows, epsilon);
  Value y = multiply(centres ? subtract(x, rows.mean) : x, scale);
  if (weight)
    y = multiply(y, widen(weight, shape.back()));
  if (bias)
    y = add(y, widen(bias, shape.back()));
  replace(0, y);
}

/// With y the normalised row and g the gradient times the weight,
/// dx = (g - mean(g) - y * mean(g * y)) * scale.
void Formulas::differentiate(Value gradient, Value input, Value weight,
                             double epsilon, bool centres) {
  Value x = widen(input, shape), dy = widen(gradient, shape);
  Value g = weight ? multiply(dy, widen(weight, shape.back())) : dy;
  Moments rows = measure(x, g, centres);
  Value scale = getScale(rows, epsilon);
  Value y = multiply(centres ? subtract(x, rows.mean) : x, scale);
  replace(1, b.reduce(Reduction::Sum, multiply(dy, y), 0));
  if (centres) {
    replace(2, b.reduce(Reduction::Sum, dy, 0));
    g = subtract(g, average(rows.gradients));
  }
  Value along = multiply(y, multiply(average(rows.products), scale));
  replace(0, multiply(subtract(g, along), scale));
}

void Formulas::softmax(Value input, int64_t axis) {
  Value x = widen(input, shape);
  Value powers =
      b.apply<math::ExpOp>(subtract(x, b.reduce(Reduction::Max, x, axis)));
  replace(0, divide(powers, b.reduce(Reduction::Sum, powers, axis)));
}

/// The shape that has a row for each group of elements that is normalised.
static SmallVector<int64_t> asMatrix(Value input, int64_t axes) {
  ArrayRef<int64_t> shape = getShape(input);
  return {llvm::product_of(shape.drop_back(axes)),
          llvm::product_of(shape.take_back(axes))};
}

/// Merged axes can stop a fusion, so the leading axes stay as they are, unless
/// a tile, which spans only the last two, would then be tiny.
static SmallVector<int64_t> asRows(Value input, int64_t axes) {
  constexpr int64_t kLeastTileElements = 4096;
  ArrayRef<int64_t> shape = getShape(input);
  if (axes == 1 && (shape.size() <= 2 ||
                    llvm::product_of(shape.take_back(2)) >= kLeastTileElements))
    return llvm::to_vector(shape);
  return asMatrix(input, axes);
}

static void decomposeSoftmax(linalg::SoftmaxOp op, int64_t sms) {
  Value input = op.getInput();
  ArrayRef<int64_t> shape = getShape(input);
  int64_t axis = op.getDimensionAttr().getInt();
  int64_t after = llvm::product_of(shape.drop_front(axis + 1));
  SmallVector<int64_t> seen(shape.take_front(axis + 1));
  if (after == 1)
    seen = asRows(input, std::ssize(shape) - axis);
  else
    seen.push_back(after);
  Formulas(op, seen, sms).softmax(input, std::ssize(seen) - 1 - (after > 1));
}

namespace {
struct DecomposeNorms : pkb::impl::DecomposeNormsPassBase<DecomposeNorms> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();

    auto forward = [&](auto op, Value bias, bool centres) {
      Formulas(op, asRows(op.getInput(), op.getAxes()), *sms)
          .normalize(op.getInput(), op.getWeight(), bias,
                     op.getEpsilon().convertToDouble(), centres);
    };
    auto backward = [&](auto op, bool centres) {
      Formulas(op, asMatrix(op.getInput(), op.getAxes()), *sms)
          .differentiate(op.getOutputGrad(), op.getInput(), op.getWeight(),
                         op.getEpsilon().convertToDouble(), centres);
    };
    for (Operation &op : getOperation().getOps())
      llvm::TypeSwitch<Operation *>(&op)
          .Case([&](RmsNormOp norm) { forward(norm, nullptr, false); })
          .Case([&](LayerNormOp norm) { forward(norm, norm.getBias(), true); })
          .Case([&](RmsNormBackwardOp norm) { backward(norm, false); })
          .Case([&](LayerNormBackwardOp norm) { backward(norm, true); })
          .Case([&](linalg::SoftmaxOp op) { decomposeSoftmax(op, *sms); });

    // The old ops are now unused, as is the work for gradients nobody wants.
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(getOperation().front())))
      if (isOpTriviallyDead(&op))
        op.erase();
  }
};
} // namespace
