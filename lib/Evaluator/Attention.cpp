//===- Attention.cpp - The plain meaning of attention ---------------------===//
//
// As it would be written with GEMMs and a softmax: every sum runs in sequence,
// and the baseline rounds each product and each operand of one.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

#include "llvm/Support/Parallel.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

namespace {
/// One query, and where the matrices of its keys and values start.
struct Row {
  int64_t index, firstKey;
};

template <typename Real>
class Attention {
public:
  using Numbers = std::vector<Real>;

  /// `inputs` are those of `op`, of which `heads` starts at the query.
  template <typename Op>
  Attention(Op op, Inputs inputs, Inputs heads)
      : like(*heads[0]), shape(like.getShape()), keyShape(heads[1]->getShape()),
        size(shape[3]), keys(keyShape[2]),
        scale(op.getScale().convertToFloat()),
        diagonal(op.getDiagonal() ? op.getDiagonalAttr().getInt() : keys),
        query(like.read<Real>()), key(heads[1]->read<Real>()),
        value(heads[2]->read<Real>()) {
    if (op.getLengths())
      lengths = inputs.consume_back()->read<int64_t>();
    if (op.getMask())
      mask = inputs.back();
    if (mask && isFloat(mask->getType()))
      bias = mask->read<Real>();
    else if (mask)
      for (int64_t isVisible : mask->read<int64_t>())
        bias.push_back(isVisible ? 0 : kHidden);
  }

  void forward(Results results) const;
  void backward(const Array &outputGrad, const Array &output,
                const Array &logSumExp, Results results) const;

private:
  static constexpr Real kHidden = -std::numeric_limits<Real>::infinity();

  /// Rows that share keys run in sequence.
  void forEachRow(function_ref<void(Row)> body) const {
    int64_t rows = shape[1] / keyShape[1] * shape[2];
    llvm::parallelFor(0, shape[0] * keyShape[1], [&](int64_t head) {
      for (int64_t row : llvm::seq(rows))
        body({(head * rows) + row, head * keys * size});
    });
  }

  Numbers round(const Numbers &numbers) const {
    Array array({like.getType(), {std::ssize(numbers)}}, like.isWide());
    array.write(numbers);
    return array.read<Real>();
  }

  /// The products of a row of `left` with each of its rows of `right`.
  Numbers match(const Numbers &left, const Numbers &right, Row row) const {
    Numbers products(keys);
    const Real *own = &left[row.index * size];
    for (auto [j, product] : llvm::enumerate(products))
      product = std::inner_product(own, own + size,
                                   &right[row.firstKey + (j * size)], Real());
    return round(products);
  }

  Numbers getScores(Row row) const;

  static Numbers exponentiate(Numbers scores, Real shift) {
    for (Real &score : scores)
      score = score == kHidden ? 0 : std::exp(score - shift);
    return scores;
  }

  void addScaled(Real *sums, Real factor, const Real *terms) const {
    for (int64_t i = 0; i < size; ++i)
      sums[i] += factor * terms[i];
  }

  const Array &like, *mask = nullptr;
  ArrayRef<int64_t> shape, keyShape;
  int64_t size, keys;
  Real scale;
  int64_t diagonal;
  Numbers query, key, value, bias;
  std::vector<int64_t> lengths;
};
} // namespace

template <typename Real>
std::vector<Real> Attention<Real>::getScores(Row row) const {
  int64_t token = row.index % shape[2], head = row.index / shape[2];
  int64_t length = lengths.empty() ? keys : lengths[head / shape[1]];
  Numbers scores = match(query, key, row);
  for (int64_t j : llvm::seq(keys)) {
    Real added = 0;
    if (mask) {
      std::array place{head / shape[1], head % shape[1], token, j};
      int64_t at = 0;
      for (auto [index, count] : llvm::zip_equal(place, mask->getShape()))
        at = (at * count) + (index % count);
      added = bias[at];
    }
    bool isHidden = j > token + diagonal || j >= length ||
                    (added == kHidden && !isFloat(mask->getType()));
    scores[j] = isHidden ? kHidden : (scores[j] * scale) + added;
  }
  return scores;
}

template <typename Real>
void Attention<Real>::forward(Results results) const {
  Numbers output(query.size()), logSumExp(results[1].size());
  forEachRow([&](Row row) {
    Numbers scores = getScores(row);
    Real peak = kHidden;
    for (Real score : scores)
      peak = combine(Reduction::Max, peak, score);
    Numbers weights = exponentiate(scores, peak);
    Real total = llvm::sum_of(weights);
    logSumExp[row.index] = peak + std::log(total);
    if (total == 0)
      return;
    for (Real &weight : weights)
      weight /= total;
    for (auto [j, weight] : llvm::enumerate(round(weights)))
      addScaled(&output[row.index * size], weight,
                &value[row.firstKey + (j * size)]);
  });
  results[0].write(output);
  results[1].write(logSumExp);
}

template <typename Real>
void Attention<Real>::backward(const Array &outputGrad, const Array &output,
                               const Array &logSumExp, Results results) const {
  Numbers dy = outputGrad.read<Real>(), y = output.read<Real>();
  Numbers shifts = logSumExp.read<Real>();
  Numbers dq(query.size()), dk(key.size()), dv(key.size());
  forEachRow([&](Row row) {
    int64_t own = row.index * size;
    Numbers p = exponentiate(getScores(row), shifts[row.index]);
    Numbers ds = match(dy, value, row);
    Real sum = std::inner_product(&dy[own], &dy[own] + size, &y[own], Real());
    for (auto [each, weight] : llvm::zip_equal(ds, p))
      each = weight * (each - sum);
    for (auto [j, weight, slope] : llvm::enumerate(round(p), round(ds))) {
      int64_t other = row.firstKey + (j * size);
      addScaled(&dq[own], slope * scale, &key[other]);
      addScaled(&dk[other], slope * scale, &query[own]);
      addScaled(&dv[other], weight, &dy[own]);
    }
  });
  results[0].write(dq);
  results[1].write(dk);
  results[2].write(dv);
}

LogicalResult eval::evaluateAttention(Operation *op, Inputs inputs,
                                      Results results) {
  if (!isa<AttentionOp, AttentionBackwardOp>(op))
    return failure();
  withReal(results.front(), [&]<typename Real>(Real) {
    if (auto forward = dyn_cast<AttentionOp>(op))
      return Attention<Real>(forward, inputs, inputs).forward(results);
    Attention<Real>(cast<AttentionBackwardOp>(op), inputs, inputs.drop_front())
        .backward(*inputs[0], *inputs[4], *inputs[5], results);
  });
  return success();
}
