//===- ErrorPool.cpp - The errors of one value over calls -----------------===//

#include "ErrorPool.h"

#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;
using llvm::Error;

static constexpr double kRmsFactor = 1.5;
static constexpr double kLargestFactor = 2.0;

double eval::getUnitInLastPlace(ElementType type, Widest value) {
  const ElementTypeInfo &info = getInfo(type);
  auto powerOfTwo = [](int64_t exponent) {
    return std::bit_cast<double>((exponent + 1023) << 52);
  };
  constexpr uint64_t kExponentBits = 0x7ffULL << 52;
  auto binade = std::bit_cast<double>(
      std::bit_cast<uint64_t>(static_cast<double>(value)) & kExponentBits);
  return std::clamp(binade, powerOfTwo(info.minExponent), powerOfTwo(1023)) *
         powerOfTwo(1 - info.precision);
}

int64_t eval::countIndependent(const Evaluation &value) {
  std::set<double> distinct;
  bool hasErrors = false;
  for (auto [truth, baseline] : llvm::zip_equal(
           value.getTruth().read<double>(), value.baseline.read<double>())) {
    if (!std::isfinite(truth))
      continue;
    // A lone f64 is often the rounded truth by chance.
    hasErrors |= truth != baseline || truth != static_cast<float>(truth);
    distinct.insert(truth);
    if (std::ssize(distinct) == ErrorPool::kSize)
      return ErrorPool::kSize;
  }
  // The limits of what nothing rounds, such as small integers, do not vary.
  return hasErrors ? std::ssize(distinct)
                   : std::min(value.baseline.size(), ErrorPool::kSize);
}

void ErrorPool::Magnitude::merge(const Magnitude &other) {
  sumOfSquares += other.sumOfSquares;
  largest = std::max(largest, other.largest);
}

void ErrorPool::add(Widest error, Widest baselineError, Widest unit) {
  ++open.size;
  open.ours.add(error);
  open.unit.add(unit);
  // A baseline that overflowed must not lift the limits to infinity.
  if (std::isfinite(baselineError))
    open.baseline.add(baselineError);
}

Error ErrorPool::endCall(int64_t independent) {
  counted += std::min(open.size - std::exchange(ended, open.size), independent);
  if (counted < kSize)
    return Error::success();
  ended = counted = 0;
  lastFull = std::exchange(open, {});
  return judge(lastFull);
}

Error ErrorPool::finish() {
  if (open.size == 0)
    return Error::success();
  open.size += lastFull.size;
  open.ours.merge(lastFull.ours);
  open.baseline.merge(lastFull.baseline);
  open.unit.merge(lastFull.unit);
  return judge(std::exchange(open, {}));
}

Error ErrorPool::judge(const Errors &errors) {
  auto compare = [&](StringRef what, double factor, auto measure) -> Error {
    Widest ours = measure(errors.ours), baseline = measure(errors.baseline);
    Widest limit = std::max(factor * baseline, measure(errors.unit));
    worstShare = std::max(worstShare, static_cast<double>(ours / limit));
    if (ours <= limit)
      return Error::success();
    return llvm::createStringError(llvm::formatv(
        "the {0} error over {1} values is {2:e2}, above the limit of {3:e2} "
        "(the baseline's is {4:e2})",
        what, errors.size, static_cast<double>(ours),
        static_cast<double>(limit), static_cast<double>(baseline)));
  };
  if (Error error = compare("RMS", kRmsFactor, [&](const Magnitude &magnitude) {
        return std::sqrt(magnitude.sumOfSquares / errors.size);
      }))
    return error;
  return compare("largest", kLargestFactor,
                 [](const Magnitude &magnitude) { return magnitude.largest; });
}
