//===- Sums.cpp - The plain meaning of ops that accumulate ----------------===//
//
// Every sum runs in sequence, and each result is rounded once.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

//===----------------------------------------------------------------------===//
// Along axes
//===----------------------------------------------------------------------===//

std::optional<Reduction> eval::getCombiner(Operation *op) {
  if (auto collective = dyn_cast<CollectiveOpInterface>(op))
    return collective.getCombiner();
  if (auto put = dyn_cast<PutOp>(op))
    return put.getReduction();
  auto reduce = dyn_cast<linalg::ReduceOp>(op);
  if (!reduce || reduce.getNumResults() != 1)
    return std::nullopt;
  Block &body = reduce.getCombiner().front();
  Operation *combiner = body.back().getOperand(0).getDefiningOp();
  if (!combiner || combiner->getNumOperands() != 2 ||
      !llvm::all_of(body.getArguments(), [&](Value argument) {
        return llvm::is_contained(combiner->getOperands(), argument);
      }))
    return std::nullopt;

  using namespace arith;
  bool isBool = combiner->getResult(0).getType().isInteger(1);
  if (isa<AddFOp, AddIOp>(combiner))
    return Reduction::Sum;
  if (isa<MulFOp, MulIOp>(combiner))
    return Reduction::Product;
  if (isBool ? isa<AndIOp>(combiner) : isa<MinimumFOp, MinSIOp>(combiner))
    return Reduction::Min;
  if (isBool ? isa<OrIOp>(combiner) : isa<MaximumFOp, MaxSIOp>(combiner))
    return Reduction::Max;
  return std::nullopt;
}

template <typename Number>
static void reduce(linalg::ReduceOp op, Reduction reduction, Inputs inputs,
                   Array &result) {
  auto totals = inputs[1]->read<Number>();
  ArrayRef<int64_t> shape = inputs[0]->getShape();
  SmallVector<int64_t> strides = Strided(result.getShape()).strides;
  for (int64_t axis : op.getDimensions())
    strides.insert(strides.begin() + axis, 0);
  for (auto [i, term] : llvm::enumerate(inputs[0]->read<Number>())) {
    int64_t rest = i, position = 0;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      position += rest % shape[axis] * strides[axis];
    totals[position] = combine(reduction, totals[position], term);
  }
  result.write(totals);
}

template <typename Number>
static void accumulate(int64_t axis, const Array &input, Array &result) {
  auto sums = input.read<Number>();
  Lines lines(input.getShape(), axis);
  for (int64_t line : llvm::seq(lines.count)) {
    for (int64_t i = 1; i < lines.length; ++i) {
      Number &sum = sums[lines.at(line, i)];
      sum = combine(Reduction::Sum, sums[lines.at(line, i - 1)], sum);
    }
  }
  result.write(sums);
}

template <typename Real>
static void softmax(int64_t axis, const Array &input, Array &result) {
  auto numbers = input.read<Real>();
  Lines lines(input.getShape(), axis);
  for (int64_t line : llvm::seq(lines.count)) {
    auto elements =
        llvm::map_range(llvm::seq(lines.length), [&](int64_t i) -> Real & {
          return numbers[lines.at(line, i)];
        });
    Real largest = -INFINITY, sum = 0;
    for (Real element : elements)
      largest = combine(Reduction::Max, largest, element);
    for (Real &element : elements)
      sum += element = std::exp(element - largest);
    for (Real &element : elements)
      element /= sum;
  }
  result.write(numbers);
}

//===----------------------------------------------------------------------===//
// Norms
//===----------------------------------------------------------------------===//

namespace {

/// What the four norm ops share.
template <typename Real>
struct Norm {
  template <typename Op>
  Norm(Op op, const Array &input, const Array *weightArray)
      : isCentred(isa<LayerNormOp, LayerNormBackwardOp>(*op)),
        epsilon(op.getEpsilon().convertToFloat()),
        width(llvm::product_of(input.getShape().take_back(op.getAxes()))),
        x(input.read<Real>()),
        weight(weightArray ? weightArray->read<Real>()
                           : std::vector<Real>(width, 1)) {}

  Real mean(auto term) const {
    Real sum = 0;
    for (size_t i = 0; i < width; ++i)
      sum += term(i);
    return sum / static_cast<Real>(width);
  }

  /// Normalises a row of `x` in place, and returns what it was divided by.
  Real normalize(Real *row) const {
    Real centre = isCentred ? mean([&](size_t i) { return row[i]; }) : 0;
    for (size_t i = 0; i < width; ++i)
      row[i] -= centre;
    Real rms =
        std::sqrt(mean([&](size_t i) { return row[i] * row[i]; }) + epsilon);
    for (size_t i = 0; i < width; ++i)
      row[i] /= rms;
    return rms;
  }

  void forward(const Array *biasArray, Array &result) {
    auto bias = biasArray ? biasArray->read<Real>() : std::vector<Real>();
    for (size_t begin = 0; begin < x.size(); begin += width) {
      Real *row = &x[begin];
      normalize(row);
      for (size_t i = 0; i < width; ++i)
        row[i] =
            biasArray ? (row[i] * weight[i]) + bias[i] : row[i] * weight[i];
    }
    result.write(x);
  }

  void backward(const Array &outputGrad, Results results) {
    std::vector<Real> grads = outputGrad.read<Real>(), dw(width), db(width);
    for (size_t begin = 0; begin < x.size(); begin += width) {
      Real *n = &x[begin], *g = &grads[begin];
      Real rms = normalize(n);
      for (size_t i = 0; i < width; ++i) {
        dw[i] += g[i] * n[i];
        db[i] += g[i];
        g[i] *= weight[i];
      }
      Real shift = isCentred ? mean([&](size_t i) { return g[i]; }) : 0;
      Real slope = mean([&](size_t i) { return g[i] * n[i]; });
      for (size_t i = 0; i < width; ++i)
        g[i] = (g[i] - shift - n[i] * slope) / rms;
    }
    results[0].write(grads);
    results[1].write(dw);
    if (isCentred)
      results[2].write(db);
  }

  bool isCentred;
  Real epsilon;
  size_t width;
  std::vector<Real> x, weight;
};

} // namespace

LogicalResult eval::evaluateSums(Operation *op, Inputs inputs,
                                 Results results) {
  Array &result = results.front();
  auto floats = [&](auto body) {
    withReal(result, body);
    return success();
  };
  auto numbers = [&](auto body) {
    withNumber(result, body);
    return success();
  };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](linalg::ReduceOp op) {
        std::optional<Reduction> reduction = getCombiner(op);
        if (!reduction)
          return failure();
        return numbers(
            [&]<typename T>(T) { reduce<T>(op, *reduction, inputs, result); });
      })
      .Case([&](CumsumOp op) {
        return numbers([&]<typename T>(T) {
          accumulate<T>(op.getAxis(), *inputs[0], result);
        });
      })
      .Case([&](linalg::SoftmaxOp op) {
        return floats([&]<typename T>(T) {
          softmax<T>(op.getDimension(), *inputs[0], result);
        });
      })
      .Case<RmsNormOp, LayerNormOp>([&](auto op) {
        const Array *weight = op.getWeight() ? inputs[1] : nullptr;
        bool hasBias = inputs.size() > (weight ? 2 : 1);
        return floats([&]<typename T>(T) {
          Norm<T>(op, *inputs[0], weight)
              .forward(hasBias ? inputs.back() : nullptr, result);
        });
      })
      .Case<RmsNormBackwardOp, LayerNormBackwardOp>([&](auto op) {
        return floats([&]<typename T>(T) {
          Norm<T>(op, *inputs[1], op.getWeight() ? inputs[2] : nullptr)
              .backward(*inputs[0], results);
        });
      })
      .Default(failure());
}
