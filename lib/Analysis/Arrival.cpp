//===- Arrival.cpp - How a phase meets the parts of an exchange -----------===//

#include "pkb/Arrival.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;

using Axis = std::optional<int64_t>;

/// Whether an element of the user's result takes just that of the operand.
static bool readsSameIndex(OpOperand &use) {
  Operation *op = use.getOwner();
  return op->hasTrait<OpTrait::Elementwise>() ||
         ((isIndexed(op) || annotates(op)) && !readsFromMemory(use));
}

//===----------------------------------------------------------------------===//
// Following an axis
//===----------------------------------------------------------------------===//

/// The axis that takes the largest steps through all of the source's `axis`.
static Axis followView(ViewOp view, int64_t axis) {
  for (int64_t at : llvm::seq(view.getType().getRank()))
    if (view.getAxes()[at] == axis &&
        getShape(view)[at] * view.getSteps()[at] ==
            getShape(view.getSource())[axis])
      return at;
  return std::nullopt;
}

/// The axis that has as many indices in front of it as the source's `axis`.
static Axis followReshape(ReshapeOp reshape, int64_t axis) {
  int64_t before =
      llvm::product_of(getShape(reshape.getSource()).take_front(axis));
  int64_t product = 1;
  for (auto [at, size] : llvm::enumerate(getShape(reshape))) {
    if (product == before && size > 1)
      return at;
    product *= size;
  }
  return std::nullopt;
}

/// The axis of its user's results that `axis` of an operand runs along.
static Axis followAxis(OpOperand &use, int64_t axis) {
  auto unless = [&](uint64_t mixed) {
    return std::cmp_equal(axis, mixed) ? std::nullopt : Axis(axis);
  };
  return llvm::TypeSwitch<Operation *, Axis>(use.getOwner())
      .Case([&](ViewOp view) { return followView(view, axis); })
      .Case([&](ReshapeOp reshape) { return followReshape(reshape, axis); })
      .Case([&](GemmOp gemm) -> Axis {
        if (isAwaitedWhole(use))
          return std::nullopt;
        return readsFromMemory(use)
                   ? getProductAxis(gemm, use.getOperandNumber(), axis)
                   : axis;
      })
      .Case([&](AttendOp attend) -> Axis {
        // A streamed operand has other tokens, and may have other heads.
        bool isStreamed = llvm::is_contained(attend.getStreamed(), use.get());
        int64_t end = !isStreamed                     ? AttendOp::kSizeAxis
                      : attend.getSharingHeads() == 1 ? AttendOp::kTokenAxis
                                                      : AttendOp::kHeadAxis;
        return attend.multiplies(use) && axis < end ? Axis(axis) : std::nullopt;
      })
      .Case([&](RecurrenceOp recurrence) {
        return axis == 0 ? std::nullopt
                         : unless(recurrence.getDomain().size() - 1);
      })
      .Case([&](tensor::ConcatOp concat) { return unless(concat.getDim()); })
      .Case<ReduceAxisOp, CumsumOp, ShardOp>(
          [&](auto op) { return unless(op.getAxis()); })
      .Default([&](Operation *) {
        return readsSameIndex(use) ? Axis(axis) : std::nullopt;
      });
}

static Axis getAxisOfRoot(PhaseOp phase, unsigned result, int64_t axis) {
  int64_t along = phase.getFrame(result)[axis];
  if (along < 0 ||
      getShape(phase.getRoot(result))[axis] != phase.getShape()[along])
    return std::nullopt;
  return along;
}

Axis pkb::getDomainAxis(SendOp send, Axis axis) {
  auto phase = send->getParentOfType<PhaseOp>();
  OperandRange yielded = phase.getBody()->back().getOperands();
  auto result = llvm::find(yielded, send.getChannel()) - yielded.begin();
  return axis ? getAxisOfRoot(phase, result, *axis) : std::nullopt;
}

Axis pkb::getArrivalAxis(PhaseOp phase, ReceiveOp receive) {
  Axis joined = receive.getSender().getConcat();
  if (!joined)
    return std::nullopt;

  // A value maps to nothing if its elements mix the parts.
  DenseMap<Value, Axis> axes{{receive, joined}};
  for (SmallVector<Value> pending{receive}; !pending.empty();) {
    Value value = pending.pop_back_val();
    Axis axis = axes.at(value);
    for (OpOperand &use : value.getUses()) {
      Axis next = axis ? followAxis(use, *axis) : std::nullopt;
      for (Value result : use.getOwner()->getResults()) {
        auto [known, isNew] = axes.try_emplace(result, next);
        if (isNew || (known->second && known->second != next)) {
          known->second = isNew ? next : std::nullopt;
          pending.push_back(result);
        }
      }
    }
  }

  SmallVector<Axis> arrivals;
  for (unsigned result : llvm::seq(phase.getNumResults()))
    if (auto root = axes.find(phase.getRoot(result)); root != axes.end())
      arrivals.push_back(root->second
                             ? getAxisOfRoot(phase, result, *root->second)
                             : std::nullopt);
  return !arrivals.empty() && llvm::all_equal(arrivals) ? arrivals.front()
                                                        : std::nullopt;
}

//===----------------------------------------------------------------------===//
// How a tensor is read
//===----------------------------------------------------------------------===//

/// Whether uses that `passes` accepts lead from `value` to an op that `isGoal`.
static bool reaches(Value value, function_ref<bool(OpOperand &)> passes,
                    function_ref<bool(Operation *)> isGoal) {
  SetVector<Value> values;
  values.insert(value);
  for (size_t next = 0; next < values.size(); ++next) {
    for (OpOperand &use : values[next].getUses()) {
      if (isGoal(use.getOwner()))
        return true;
      if (passes(use))
        values.insert_range(use.getOwner()->getResults());
    }
  }
  return false;
}

/// Whether a view's axes, from the finest on, count through each of the
/// source's.
static bool keepsAllElements(ViewOp view) {
  SmallVector<std::pair<int64_t, int64_t>> order;
  for (int64_t at : llvm::seq(view.getType().getRank()))
    if (view.getAxes()[at] >= 0)
      order.emplace_back(view.getSteps()[at], at);
  llvm::sort(order);
  SmallVector<int64_t> counted(view.getOffsets().size(), 1);
  for (auto [step, at] : order) {
    if (step != counted[view.getAxes()[at]])
      return false;
    counted[view.getAxes()[at]] *= getShape(view)[at];
  }
  return ArrayRef(counted) == getShape(view.getSource());
}

bool pkb::isReadWhole(ReceiveOp receive) {
  auto readsAll = [](OpOperand &use) {
    Operation *op = use.getOwner();
    if (auto view = dyn_cast<ViewOp>(op))
      return keepsAllElements(view);
    return readsSameIndex(use) ||
           isa<ReshapeOp, tensor::ConcatOp, ReduceAxisOp, CumsumOp, GemmOp>(op);
  };
  return reaches(receive, readsAll, llvm::IsaPred<SendOp, YieldOp>);
}

bool pkb::isReadFlat(ReceiveOp receive) {
  return reaches(
      receive, [](OpOperand &use) { return !readsFromMemory(use); },
      llvm::IsaPred<ReshapeOp>);
}

//===----------------------------------------------------------------------===//
// A rank's own part
//===----------------------------------------------------------------------===//

/// Whether `phase` visits the even parts along `axis` one after the other, in
/// whole tiles, from the one that lies `distance` after the rank's own.
static bool visitsPartsInTurn(PhaseOp phase, SendOp send, Axis axis,
                              int64_t distance) {
  if (!axis || !phase.getTile() || !phase.getOrderStarts() ||
      phase.getOrderAxis() != axis || phase.getOrderRun() || phase.getRanks() ||
      phase.getNumResults() != 1 || send.getSizes() || send.getFrom() ||
      send.getTo() || send.getRanks())
    return false;
  Links links(send);
  TileGrid grid(phase);
  int64_t members = links.getMembers(), tiles = grid.counts[*axis] / members;
  auto starts =
      llvm::map_to_vector(llvm::seq(links.getRanks()), [&](int64_t rank) {
        return (links.getMember(rank) + distance) % members * tiles;
      });
  return tiles * members * grid.tile[*axis] == grid.shape[*axis] &&
         llvm::equal(*phase.getOrderStarts(), starts);
}

/// The function's return of a phase's `result`, or null.
static OpOperand *findReturn(Value result) {
  for (OpOperand &use : result.getUses()) {
    Operation *user = use.getOwner();
    if (isa<func::ReturnOp>(user))
      return &use;
    if (isa<YieldOp>(user))
      return findReturn(user->getParentOp()->getResult(use.getOperandNumber()));
  }
  return nullptr;
}

Value pkb::findHoldingResult(SendOp send) {
  auto phase = send->getParentOfType<PhaseOp>();
  if (!send.isLocal() || !phase)
    return nullptr;
  Value root = phase.getRoot(phase.getResultNumber(send));
  for (OpResult result : phase.getResults()) {
    OpOperand *use = findReturn(result);
    if (!use || phase.getRoot(result.getResultNumber()) != root ||
        getBase(getYieldedValue(result)) != getBase(send.getInput()))
      continue;
    SmallVector<int64_t> ranks = getResultRanks(
        send->getParentOfType<func::FuncOp>(), use->getOperandNumber());
    if (llvm::all_of(llvm::seq(getWorldSize(send)), [&](int64_t rank) {
          return !phase.runsOn(rank) || llvm::is_contained(ranks, rank);
        }))
      return result;
  }
  return nullptr;
}

PhaseOp pkb::findReturningPhase(SendOp send) {
  // NCCL sends a gather from where the rank's own part lies in the channel.
  if (!send.getConcat() || (send.getRoute() == Route::Nccl && !send.getSplit()))
    return nullptr;
  SmallVector<ReceiveOp> receivers = send.getReceivers();
  if (receivers.size() != 1)
    return nullptr;
  auto phase = receivers.front()->getParentOfType<PhaseOp>();
  bool onlyReturns = phase && llvm::hasNItems(*phase.getBody(), 2) &&
                     !phase.getFrames() &&
                     phase->getParentOp() == send->getParentOfType<KernelOp>();
  return onlyReturns && visitsPartsInTurn(phase, send, send.getConcat(), 0)
             ? phase
             : nullptr;
}

PhaseOp pkb::findPullingPhase(SendOp send) {
  auto from = send->getParentOfType<PhaseOp>();
  if (!send.gathers() || send.getRoute() != Route::Peer || send.getRanks() ||
      !from || from.getAnchor() == Anchor::Relay)
    return nullptr;
  SmallVector<ReceiveOp> receivers = send.getReceivers();
  if (receivers.size() != 1)
    return nullptr;
  ReceiveOp receive = receivers.front();
  auto phase = receive->getParentOfType<PhaseOp>();
  int64_t axis = send.getConcatAttr().getInt(), part = send.getPartSize();
  if (!phase || !phase.getTile() || phase.getRanks() ||
      phase.getShape() != getShape(receive) ||
      getArrivalAxis(phase, receive) != axis ||
      part * send.getGroupSize() != phase.getShape()[axis] ||
      part % TileGrid(phase).tile[axis] != 0 ||
      std::ssize(Links(send).getGroups()) * send.getGroupSize() !=
          getWorldSize(send))
    return nullptr;

  // A reshape on the way out of the function only renames a result.
  auto movesIndices = [](Operation *op) {
    if (isa<ReshapeOp>(op))
      return !llvm::all_of(op->getUsers(), llvm::IsaPred<YieldOp>);
    return !op->hasTrait<OpTrait::Elementwise>() &&
           !isa<ReduceAxisOp, CumsumOp, SendOp, YieldOp>(op);
  };
  auto keepsShape = [](OpOperand &use) {
    return !isa<ReduceAxisOp>(use.getOwner());
  };
  return reaches(receive, keepsShape, movesIndices) ? nullptr : phase;
}

Interval pkb::getNeededItems(PhaseOp phase) {
  int64_t items = TileGrid(phase).getItems();
  auto receive = phase.getRoot().getDefiningOp<ReceiveOp>();
  if (receive && receive.getSender().getInPlace() &&
      !receive.getSender().isLocal())
    return {items / receive.getSender().getGroupSize(), items};
  for (SendOp send : phase.getOps<SendOp>())
    if (send.getSkipSelf() && isa<BlockArgument>(send.getInput()) &&
        visitsPartsInTurn(phase, send, getDomainAxis(send, send.getSplit()), 1))
      return {0, items - items / send.getGroupSize()};
  return {0, items};
}
