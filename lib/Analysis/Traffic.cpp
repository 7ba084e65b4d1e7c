//===- Traffic.cpp - The memory and registers that a phase uses -----------===//

#include "pkb/Traffic.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

std::optional<int64_t> pkb::getChunk(PhaseOp phase, int side) {
  for (ReduceAxisOp op : phase.getOps<ReduceAxisOp>())
    if (op.getChunk() && op.isAlongRows() == (side == 1))
      return op.getChunk();
  return std::nullopt;
}

static int64_t getBytes(Value tensor) {
  return llvm::divideCeilSigned(
      getElementTypeOrSelf(tensor).getIntOrFloatBitWidth(), 8);
}

namespace {
/// The axes of a tensor that a tile's rows and columns advance along, or -1.
using Sides = std::array<int64_t, 2>;

/// How the tiles of a phase lie in each of its tensors. A tensor that is read
/// in several ways has the first that is found.
class TilePlaces {
public:
  explicit TilePlaces(PhaseOp phase);

  Sides of(Value tensor) const {
    return places.lookup_or(tensor, Sides{-1, -1});
  }
  /// Whether a thread holds a value of its own for each element of the tile.
  bool isFull(Value tensor) const {
    return of(tensor)[domain[1] >= 0 ? 1 : 0] >= 0;
  }
  /// Whether each tile has elements of its own, unlike a row of weights.
  bool isStreamed(Value tensor) const {
    return isFull(tensor) && (domain[0] < 0 || of(tensor)[0] >= 0);
  }

private:
  Sides domain{-1, -1};
  DenseMap<Value, Sides> places;
};
} // namespace

TilePlaces::TilePlaces(PhaseOp phase) {
  ArrayRef<int64_t> shape = phase.getShape();
  for (int side : {0, 1})
    if (int64_t axis = std::ssize(shape) - 2 + side;
        axis >= 0 && shape[axis] > 1)
      domain[side] = axis;

  for (unsigned result : llvm::seq(phase.getNumResults())) {
    Value root = phase.getRoot(result);
    Sides sides{-1, -1};
    for (auto [axis, along] : llvm::enumerate(phase.getFrame(result)))
      for (int side : {0, 1})
        if (along >= 0 && along == domain[side] &&
            getShape(root)[axis] == shape[along])
          sides[side] = static_cast<int64_t>(axis);
    places.try_emplace(root, sides);
  }

  for (Operation &op : llvm::reverse(*phase.getBody())) {
    if (op.getNumResults() != 1 || !places.contains(op.getResult(0)))
      continue;
    Sides sides = isa<ReduceAxisOp>(op) ? domain : of(op.getResult(0));
    for (int64_t &axis : sides) {
      if (auto view = dyn_cast<ViewOp>(op); view && axis >= 0)
        axis = view.getAxes()[axis];
      // Neighbours stay neighbours, which is all that matters here.
      if (auto reshape = dyn_cast<ReshapeOp>(op); reshape && axis >= 0)
        axis =
            std::max<int64_t>(axis + reshape.getSource().getType().getRank() -
                                  reshape.getType().getRank(),
                              0);
    }
    for (OpOperand &use : op.getOpOperands()) {
      auto type = dyn_cast<RankedTensorType>(use.get().getType());
      if (type && type.getRank() > 0 && !readsFromMemory(use) &&
          !isa<ReceiveOp>(op))
        places.try_emplace(use.get(), sides);
    }
  }
}

/// The most bytes of computed values that are live between two ops. Maths on
/// narrow types is done in whole registers.
static int64_t measureLiveValues(PhaseOp phase, const TilePlaces &places) {
  constexpr int64_t kRegisterBytes = 4, kLookUpBytes = 16;
  DenseMap<Value, int64_t> live;
  int64_t now = 0, most = 0;
  for (Operation &op : llvm::reverse(*phase.getBody())) {
    for (Value result : op.getResults())
      now -= live.lookup(result);
    for (Value operand : op.getOperands()) {
      if (!places.isStreamed(operand))
        continue;
      Operation *source = getBase(operand).getDefiningOp();
      bool isComputed =
          source && source->getNumOperands() > 0 && !isa<ReceiveOp>(source);
      int64_t bytes = std::max(getBytes(operand), kRegisterBytes);
      if (isComputed && live.try_emplace(operand, bytes).second)
        now += bytes;
    }
    bool looksUp = isIndexed(&op) || isa<ArgsortOp>(op);
    most = std::max(most, now + (looksUp ? kLookUpBytes : 0));
  }
  return most;
}

Traffic::Traffic(PhaseOp phase) {
  TilePlaces places(phase);
  DenseSet<Value> seen;
  auto stream = [&](Value tensor) {
    if (!places.isStreamed(tensor))
      return;
    int64_t bytes = getBytes(tensor), last = std::ssize(getShape(tensor)) - 1;
    Sides sides = places.of(tensor);
    if (sides[0] == last && sides[1] >= 0 && sides[1] != last)
      transposed = transposed ? std::min(transposed, bytes) : bytes;
    else
      widest = std::max(widest, bytes);
  };
  auto load = [&](Value tensor, int64_t copies) {
    if (!places.isFull(tensor) || !seen.insert(tensor).second)
      return;
    stream(tensor);
    loaded += copies * getBytes(tensor);
    held += getBytes(tensor);
    (places.isStreamed(tensor) ? streamed : shared) += getBytes(tensor);
  };

  for (Operation &op : phase.getOps()) {
    for (Value operand : op.getOperands())
      if (isa<BlockArgument>(operand))
        load(operand, 1);
    if (auto receive = dyn_cast<ReceiveOp>(op)) {
      SendOp sender = receive.getSender();
      load(receive, sender.sums() ? sender.getGroupSize() : 1);
    }
    if (isIndexed(&op))
      load(op.getResult(0), 1);
    if (auto reduce = dyn_cast<ReduceAxisOp>(op);
        reduce && (reduce.getChunk() || !reduce.isAlongRows()))
      held += getBytes(reduce);
  }
  seen.clear();
  for (unsigned result : llvm::seq(phase.getNumResults())) {
    Value root = phase.getRoot(result);
    if (places.isStreamed(root) && seen.insert(root).second) {
      stream(root);
      stored += getBytes(root);
    }
  }
  // The first few values mostly take the place of a load, or are recomputed.
  constexpr int64_t kCheapBytes = 20;
  int64_t live = measureLiveValues(phase, places);
  held += std::min(live, kCheapBytes) / 4 +
          std::max<int64_t>(live - kCheapBytes, 0);
}
