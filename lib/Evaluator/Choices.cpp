//===- Choices.cpp - How far a choice is from the truth -------------------===//
//
// Finds how little the true inputs must move for an op to give the outcome that
// a program gave. The program's real error is at least that, so a program whose
// inputs meet the rule always passes. Where an input is not finite, nothing is
// near it, and the outcome must be the truth's or the baseline's.
//
//===----------------------------------------------------------------------===//

#include "ErrorPool.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;
using llvm::Error;

using Numbers = std::vector<Widest>;

static bool isEqual(Widest a, Widest b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

static Error refuse(size_t element, Widest outcome, Widest truth) {
  return llvm::createStringError("element %zu is %.9Lg, and should be %.9Lg",
                                 element, outcome, truth);
}

//===----------------------------------------------------------------------===//
// Sorts
//===----------------------------------------------------------------------===//

/// Returns the largest gap between two keys that `order` has the wrong way
/// round.
static Widest getWorstInversion(Ordering ordering, ArrayRef<Widest> keys,
                                ArrayRef<int64_t> order, int64_t kept) {
  Widest worst = 0, last = keys[order.front()];
  for (auto [place, index] : llvm::enumerate(order)) {
    if (ordering.precedes(keys[index], last)) {
      Widest gap = std::abs(keys[index] - last);
      worst = std::max(worst, std::isnan(gap) ? INFINITY : gap);
    } else if (std::cmp_less(place, kept)) {
      last = keys[index];
    }
  }
  return worst;
}

static Error addSort(Ordering ordering, const Array &outcome,
                     const Choice &truth, const Choice &baseline,
                     ErrorPool &pool) {
  const Array &input = *truth.inputs[0];
  Numbers exact = input.read<Widest>();
  Numbers rounded = baseline.inputs[0]->read<Widest>();
  std::vector<int64_t> indices = outcome.read<int64_t>();
  Lines lines(input.getShape(), ordering.axis);
  Lines kept(outcome.getShape(), ordering.axis);
  for (int64_t line : llvm::seq(lines.count)) {
    // What a top-k leaves out comes after all that it keeps, in no order.
    llvm::SetVector<int64_t> order;
    for (int64_t i : llvm::seq(kept.length)) {
      int64_t index = indices[kept.at(line, i)];
      if (index < 0 || index >= lines.length || !order.insert(index))
        return llvm::createStringError(
            llvm::formatv("element {0} is {1}, which is repeated or no index",
                          kept.at(line, i), index));
    }
    order.insert_range(llvm::seq(lines.length));

    // An overflow of the baseline's is as good a key as the truth.
    Numbers keys, overflowed;
    for (int64_t i : llvm::seq(lines.length)) {
      Widest a = exact[lines.at(line, i)], b = rounded[lines.at(line, i)];
      keys.push_back(a);
      overflowed.push_back(std::isfinite(a) && std::isfinite(b) ? a : b);
    }
    auto getGap = [&](ArrayRef<Widest> candidates) {
      return getWorstInversion(ordering, candidates, order.getArrayRef(),
                               kept.length);
    };
    Widest gap = std::min(getGap(keys), getGap(overflowed));
    if (std::isinf(gap))
      return llvm::createStringError(llvm::formatv(
          "line {0} has a NaN or an infinity out of order", line));

    // One of the two keys is off by half the gap. Of the rest nothing is known.
    Widest error = gap / 2;
    for (auto [i, key] : llvm::enumerate(keys))
      if (std::isfinite(key))
        pool.add(std::exchange(error, 0), rounded[lines.at(line, i)] - key,
                 getUnitInLastPlace(input.getType(), key));
  }
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Comparisons
//===----------------------------------------------------------------------===//

/// The input that is judged is the difference of the two sides.
static Error addComparison(arith::CmpFOp op, const Array &outcome,
                           const Choice &truth, const Choice &baseline,
                           ErrorPool &pool) {
  auto isReachable = [&](bool chosen) {
    return llvm::any_of(std::array{-1.0, 0.0, 1.0}, [&](double difference) {
      return chosen == applyCmpPredicate(op.getPredicate(), APFloat(difference),
                                         APFloat(0.0));
    });
  };
  ElementType type = truth.inputs[0]->getType();
  for (auto [i, a, b, roundedA, roundedB] : llvm::enumerate(
           truth.inputs[0]->read<Widest>(), truth.inputs[1]->read<Widest>(),
           baseline.inputs[0]->read<Widest>(),
           baseline.inputs[1]->read<Widest>())) {
    bool chosen = outcome.getBits(i);
    bool isTrue = chosen == truth.outcome.getBits(i);
    bool isFinite = std::isfinite(a - b);
    if (!isTrue && chosen == baseline.outcome.getBits(i) &&
        !(isFinite && std::isfinite(roundedA - roundedB)))
      continue;
    if (!isTrue && !(isFinite && isReachable(chosen)))
      return refuse(i, chosen, !chosen);
    if (isFinite)
      pool.add(isTrue ? 0 : a - b, (roundedA - roundedB) - (a - b),
               getUnitInLastPlace(type, a) + getUnitInLastPlace(type, b));
  }
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Quantisations
//===----------------------------------------------------------------------===//

/// Reads the outcome of a pointwise op of one input as an input that gives it.
static Numbers readAsInputs(Operation *op, const Array &outcome,
                            ElementType inputType) {
  if (!isa<arith::BitcastOp>(op))
    return outcome.read<Widest>();
  Array original({inputType, outcome.getSpec().shape});
  original.copy(0, outcome, 0, outcome.size());
  return original.read<Widest>();
}

static Error addQuantisation(Operation *op, const Array &outcome,
                             const Choice &truth, const Choice &baseline,
                             ErrorPool &pool) {
  ElementType type = truth.inputs[0]->getType();
  auto apply = [&](const Numbers &numbers) {
    Array input({type, {std::ssize(numbers)}}, /*isWide=*/true);
    Array result({outcome.getType(), {std::ssize(numbers)}});
    input.write(numbers);
    (void)evaluatePointwise(op, {&input}, result);
    return readAsInputs(op, result, type);
  };
  Numbers exact = truth.inputs[0]->read<Widest>();
  Numbers rounded = baseline.inputs[0]->read<Widest>();
  Numbers chosen = readAsInputs(op, outcome, type), again = apply(chosen);
  Numbers truths = readAsInputs(op, truth.outcome, type);
  Numbers baselines = readAsInputs(op, baseline.outcome, type);

  // The op is monotonic, so the nearest input that gives a stray outcome lies
  // between the true input and that outcome itself.
  std::vector<size_t> strays;
  Numbers outside, inside;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (isEqual(chosen[i], truths[i])) {
      if (std::isfinite(exact[i]))
        pool.add(0, rounded[i] - exact[i], getUnitInLastPlace(type, exact[i]));
      continue;
    }
    bool isNear = std::isfinite(exact[i] - chosen[i]) &&
                  again[i] == chosen[i] && outcome.getType() != ElementType::I1;
    if (isEqual(chosen[i], baselines[i]) &&
        !(isNear && std::isfinite(rounded[i])))
      continue;
    if (!isNear)
      return refuse(i, chosen[i], truths[i]);
    strays.push_back(i);
    outside.push_back(exact[i]);
    inside.push_back(chosen[i]);
  }

  for (int bit = 0; bit < getInfo(type).precision + 8; ++bit) {
    Numbers middle;
    for (auto [a, b] : llvm::zip_equal(outside, inside))
      middle.push_back((a + b) / 2);
    for (auto [n, result] : llvm::enumerate(apply(middle)))
      (result == chosen[strays[n]] ? inside : outside)[n] = middle[n];
  }
  for (auto [i, nearest] : llvm::zip_equal(strays, outside))
    pool.add(nearest - exact[i], rounded[i] - exact[i],
             getUnitInLastPlace(type, exact[i]));
  return Error::success();
}

Error eval::addChoice(Operation *op, const Array &outcome, const Choice &truth,
                      const Choice &baseline, ErrorPool &pool) {
  if (std::optional<Ordering> ordering = Ordering::of(op))
    return addSort(*ordering, outcome, truth, baseline, pool);
  if (auto comparison = dyn_cast<arith::CmpFOp>(op))
    return addComparison(comparison, outcome, truth, baseline, pool);
  return addQuantisation(op, outcome, truth, baseline, pool);
}
