//===- ResolveIndices.cpp - Takes whose indices are known -----------------===//

#include "TakeEarlier.h"

#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_RESOLVEINDICESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
/// Integers that advance evenly along each axis. True is 1.
struct Ramp {
  bool isFlat() const { return llvm::count(steps, 0) == std::ssize(steps); }
  /// The least and the greatest of a tensor of `shape`.
  std::pair<int64_t, int64_t> getRange(ArrayRef<int64_t> shape) const {
    int64_t least = first, greatest = first;
    for (auto [size, step] : llvm::zip_equal(shape, steps))
      (step < 0 ? least : greatest) += (size - 1) * step;
    return {least, greatest};
  }
  Ramp operator*(int64_t factor) const {
    return Ramp{0, SmallVector<int64_t, 4>(steps.size())}.add(*this, factor);
  }
  Ramp add(const Ramp &other, int64_t factor) const {
    Ramp sum{first + (other.first * factor), steps};
    for (auto [step, more] : llvm::zip_equal(sum.steps, other.steps))
      step += more * factor;
    return sum;
  }

  int64_t first;
  SmallVector<int64_t, 4> steps;
};

/// The integers that are ramps on one rank.
class Ramps {
public:
  Ramps(Block &body, int64_t rank);

  std::optional<Ramp> of(Value value) const {
    auto found = known.find(value);
    return found == known.end() ? std::nullopt : std::optional(found->second);
  }

private:
  std::optional<Ramp> compute(Operation *op, int64_t rank) const;

  DenseMap<Value, Ramp> known;
};
} // namespace

static ArrayRef<int64_t> getShapeIfAny(Value value) {
  return isa<TensorType>(value.getType()) ? getShape(value)
                                          : ArrayRef<int64_t>();
}

/// Whether no element wraps in its type, nor a product of two in 64 bits.
static bool isSmall(const Ramp &ramp, Value value) {
  unsigned bits = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  auto [least, greatest] = ramp.getRange(getShapeIfAny(value));
  bits = std::clamp(bits, 2U, 31U);
  return llvm::isIntN(bits, least) && llvm::isIntN(bits, greatest);
}

/// What a comparison gives, if that is the same for all elements.
static std::optional<bool> decide(arith::CmpIOp op, const Ramp &difference) {
  using enum arith::CmpIPredicate;
  auto [least, greatest] = difference.getRange(getShapeIfAny(op));
  auto holds = [&](int64_t number) {
    return arith::applyCmpPredicate(op.getPredicate(), APInt(64, number, true),
                                    APInt::getZero(64));
  };
  if (!llvm::is_contained({eq, ne, slt, sle, sgt, sge}, op.getPredicate()) ||
      holds(least) != holds(greatest) ||
      holds(least) != holds(std::clamp<int64_t>(0, least, greatest)))
    return std::nullopt;
  return holds(least);
}

std::optional<Ramp> Ramps::compute(Operation *op, int64_t rank) const {
  using Result = std::optional<Ramp>;
  ArrayRef<int64_t> shape = getShapeIfAny(op->getResult(0));
  auto fill = [&](int64_t number) {
    return Ramp{number, SmallVector<int64_t, 4>(shape.size())};
  };
  if (APInt number; matchPattern(op->getResult(0), m_ConstantInt(&number)))
    return fill(number.getBitWidth() == 1 ? number.getBoolValue()
                                          : number.getSExtValue());
  SmallVector<Ramp, 3> in;
  for (Value operand : op->getOperands()) {
    if (!known.contains(operand))
      return std::nullopt;
    in.push_back(known.at(operand));
  }

  return llvm::TypeSwitch<Operation *, Result>(op)
      .Case([&](RankOp) { return fill(rank); })
      .Case([&](IotaOp iota) {
        Ramp ramp = fill(0);
        ramp.steps[iota.getAxis()] = shape[iota.getAxis()] > 1;
        return ramp;
      })
      .Case<tensor::SplatOp, ReshapeOp>([&](auto) {
        return in[0].isFlat() ? Result(fill(in[0].first)) : std::nullopt;
      })
      .Case([&](ViewOp view) {
        Ramp ramp{in[0].first, {}};
        for (auto [offset, step] : llvm::zip(view.getOffsets(), in[0].steps))
          ramp.first += offset * step;
        for (auto [axis, step] : llvm::zip(view.getAxes(), view.getSteps()))
          ramp.steps.push_back(axis < 0 ? 0 : step * in[0].steps[axis]);
        return ramp;
      })
      .Case<arith::ExtSIOp, arith::TruncIOp>([&](Operation *cast) {
        auto isBit = [](Type type) {
          return getElementTypeOrSelf(type).isInteger(1);
        };
        return isBit(cast->getOperandTypes()[0]) ||
                       isBit(cast->getResultTypes()[0])
                   ? std::nullopt
                   : Result(in[0]);
      })
      .Case([&](arith::AddIOp) { return in[0].add(in[1], 1); })
      .Case([&](arith::SubIOp) { return in[0].add(in[1], -1); })
      .Case([&](arith::MulIOp) -> Result {
        if (in[0].isFlat())
          std::swap(in[0], in[1]);
        return in[1].isFlat() ? Result(in[0] * in[1].first) : std::nullopt;
      })
      .Case([&](arith::CmpIOp compare) {
        std::optional<bool> holds = decide(compare, in[0].add(in[1], -1));
        return holds ? Result(fill(*holds)) : std::nullopt;
      })
      .Case([&](arith::SelectOp) { return in[in[0].first ? 1 : 2]; })
      .Default(std::nullopt);
}

Ramps::Ramps(Block &body, int64_t rank) {
  for (Operation &op : body) {
    if (op.getNumResults() != 1 ||
        !getElementTypeOrSelf(op.getResult(0)).isInteger())
      continue;
    std::optional<Ramp> ramp = compute(&op, rank);
    if (ramp && isSmall(*ramp, op.getResult(0)))
      known[op.getResult(0)] = *ramp;
  }
}

/// Returns the slice that `take` is, or null.
static Value resolve(TakeOp take, ArrayRef<Ramps> ranks) {
  int64_t axis = take.getAxisAttr().getInt(), size = getShape(take)[axis];
  std::optional<Ramp> model = ranks.front().of(take.getIndices());
  if (!model)
    return nullptr;
  int64_t step = std::exchange(model->steps[axis], 0);
  if (step < 0 || !model->isFlat())
    return nullptr;
  model->steps[axis] = step;

  SmallVector<int64_t> starts;
  for (const Ramps &ramps : ranks) {
    std::optional<Ramp> ramp = ramps.of(take.getIndices());
    if (!ramp || ramp->steps != model->steps)
      return nullptr;
    auto [least, greatest] = ramp->getRange(getShape(take));
    if (least < 0 || greatest >= getShape(take.getInput())[axis])
      return nullptr;
    starts.push_back(least);
  }

  GraphBuilder b(take.getLoc(), take);
  auto [begin, last] = std::ranges::minmax(starts);
  if (begin == last)
    return b.slice(take.getInput(), axis, begin, size, step);
  if (size > 1 && step != 1)
    return nullptr;
  SmallVector<int32_t> parts;
  for (int64_t start : starts) {
    if ((start - begin) % size != 0)
      return nullptr;
    parts.push_back(static_cast<int32_t>((start - begin) / size));
  }
  return ShardOp::create(
      b, take.getType(),
      b.slice(take.getInput(), axis, begin, last + size - begin), axis, parts);
}

namespace {
struct ResolveIndices : pkb::impl::ResolveIndicesPassBase<ResolveIndices> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    auto takes = llvm::to_vector(body.getOps<TakeOp>());
    if (takes.empty())
      return markAllAnalysesPreserved();
    SmallVector<Ramps, 0> ranks;
    for (int64_t rank : llvm::seq(getWorldSize(getOperation())))
      ranks.emplace_back(body, rank);
    // No take is a ramp, so what replaces one leaves the others' indices alone.
    for (TakeOp take : takes) {
      Value taken = resolve(take, ranks);
      if (taken || (taken = takeEarlier(take))) {
        take.replaceAllUsesWith(taken);
        take.erase();
      }
    }
  }
};
} // namespace
