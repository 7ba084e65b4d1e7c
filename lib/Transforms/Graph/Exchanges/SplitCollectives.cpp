//===- SplitCollectives.cpp - Collectives into sends and receives ---------===//

#include "pkb/Arrival.h"
#include "pkb/Collectives.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Links.h"
#include "pkb/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SPLITCOLLECTIVESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

using Ranks = llvm::SmallBitVector;

static Ranks getRankSet(Operation *op, ArrayRef<int64_t> list) {
  Ranks ranks(getWorldSize(op));
  for (int64_t rank : list)
    ranks.set(rank);
  return ranks;
}

static Ranks getSendingRanks(const Links &links) {
  Ranks ranks(links.getRanks());
  for (int64_t rank : llvm::seq(links.getRanks()))
    ranks[rank] = links.sends(rank);
  return ranks;
}

/// The first axis that `owners` share almost evenly, or else the one that they
/// share best. No owner's part may be empty.
static std::optional<int64_t> chooseAxis(ArrayRef<int64_t> shape,
                                         int64_t owners) {
  constexpr double kNegligiblePadding = 1.03;
  std::optional<int64_t> best;
  double leastPadding = INFINITY;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    int64_t part = divideCeilSigned(size, owners);
    double padding =
        std::max(kNegligiblePadding, static_cast<double>(part * owners) /
                                         static_cast<double>(size));
    if (part * (owners - 1) < size && padding < leastPadding) {
      best = axis;
      leastPadding = padding;
    }
  }
  return best;
}

namespace {
/// The properties of a send that a collective decides.
struct Way {
  std::optional<uint64_t> split, concat;
  std::optional<Reduction> by;
  std::optional<uint64_t> from, to;
  ArrayAttr sizes, pairs;
};

/// What is the same for all collectives of a function.
struct Policy {
  Route getRoute(SendOp send) const {
    bool needsNccl =
        transport == tile::Transport::Nccl ||
        (transport == tile::Transport::Mixed && spansHosts(send, machine));
    return needsNccl ? Route::Nccl : Route::Peer;
  }

  tile::Transport transport;
  Machine machine;
  /// The most that takes only one exchange: among two ranks, and among more.
  int64_t pairBytes, groupBytes;
};

/// Builds the exchanges of one collective.
class Splitter {
public:
  Splitter(Operation *op, const Policy &policy, int64_t id)
      : op(op), b(GraphBuilder::decomposing(op)), policy(policy), id(id),
        groups(op->getAttrOfType<ArrayAttr>("groups")),
        members(std::ssize(resolveGroups(op, groups).front())) {}

  /// Gives the collective's result, on the ranks where it is `needed`.
  Value split(const Ranks &needed);
  void splitBarrier();

private:
  /// The 16-bit floats that `tensor` was widened from, or else itself.
  Value narrow(Value tensor);
  /// A send for each function's input. One that carries nothing is left out.
  SmallVector<Value> send(Value input, const Way &way, Type received);
  /// The last exchange, with zeros in place of all that nobody sends.
  Value finish(Value input, const Way &way, const Ranks &needed);
  /// Takes a large tensor through a scatter, and returns the way of the gather
  /// that completes it. Changes nothing if one exchange is better.
  Way scatterFirst(Value &input, const Way &way);

  Operation *op;
  GraphBuilder b;
  const Policy &policy;
  int64_t id;
  ArrayAttr groups;
  int64_t members;
};
} // namespace

static Way getWay(Operation *op) {
  return llvm::TypeSwitch<Operation *, Way>(op)
      .Case([](AllGatherOp op) { return Way{.concat = op.getAxis()}; })
      .Case([](AllReduceOp op) { return Way{.by = op.getReduction()}; })
      .Case([](ReduceScatterOp op) {
        return Way{.split = op.getAxis(), .by = op.getReduction()};
      })
      .Case([](AllToAllOp op) {
        return Way{.split = op.getSplitAxis(),
                   .concat = op.getConcatAxis(),
                   .sizes = op.getSizesAttr()};
      })
      .Case([](BroadcastOp op) { return Way{.from = op.getRoot()}; })
      .Case([](ReduceOp op) {
        return Way{.by = op.getReduction(), .to = op.getRoot()};
      })
      .Case([](ScatterOp op) {
        return Way{.split = op.getAxis(), .from = op.getRoot()};
      })
      .Case([](GatherOp op) {
        return Way{.concat = op.getAxis(), .to = op.getRoot()};
      })
      .Case([](PermuteOp op) { return Way{.pairs = op.getPairs()}; });
}

Value Splitter::narrow(Value tensor) {
  auto view = tensor.getDefiningOp<ViewOp>();
  bool isReshaped =
      tensor.getDefiningOp<ReshapeOp>() || (view && view.isReshape());
  Value source = isReshaped ? tensor.getDefiningOp()->getOperand(0) : tensor;
  auto widen = source.getDefiningOp<arith::ExtFOp>();
  if (!widen || !SendOp::canWiden(widen.getIn().getType(), widen.getType()))
    return tensor;
  return b.reshape(widen.getIn(), getShape(tensor));
}

SmallVector<Value> Splitter::send(Value input, const Way &way, Type received) {
  SmallVector<Value> channels;
  auto sendFrom = [&](Value tensor, const Ranks &holders) {
    if (way.by)
      tensor = narrow(tensor);
    auto send = SendOp::create(b, tensor);
    send->getResult(0).setType(
        ChannelType::get(b.getContext(), cast<RankedTensorType>(received)));
    send.setSplit(way.split);
    send.setConcat(way.concat);
    send.setReduction(way.by);
    send.setFrom(way.from);
    send.setTo(way.to);
    send.setSizesAttr(way.sizes);
    send.setPairsAttr(way.pairs);
    send.setGroupsAttr(groups);
    send.setRoute(policy.getRoute(send));
    send.setKind(Origin(op).name);
    send.setId(id);

    Ranks ranks = getSendingRanks(Links(send)) & holders;
    if (ranks.none())
      return send.erase();
    if (!ranks.all())
      send.setRanks(llvm::to_vector_of<int32_t>(ranks.set_bits()));
    channels.push_back(send);
  };

  if (auto merge = input.getDefiningOp<MergeOp>())
    for (auto [tensor, ranks] :
         llvm::zip_equal(merge.getInputs(), merge.getRankLists()))
      sendFrom(tensor, getRankSet(op, ranks));
  else
    sendFrom(input, Ranks(getWorldSize(op), true));
  return channels;
}

/// A root takes no part of its own, so it sends or receives the tensor only
/// once, like every other member.
Way Splitter::scatterFirst(Value &input, const Way &way) {
  auto type = cast<RankedTensorType>(input.getType());
  std::optional<uint64_t> root = way.from ? way.from : way.to;
  int64_t owners = root ? members - 1 : members;
  if (way.split || way.concat || way.pairs ||
      countBytes(type) <=
          (members == 2 ? policy.pairBytes : policy.groupBytes) ||
      owners < 2)
    return way;
  std::optional<int64_t> axis = chooseAxis(type.getShape(), owners);
  if (!axis)
    return way;

  SmallVector<int64_t> shape(type.getShape());
  int64_t left = shape[*axis];
  shape[*axis] = divideCeilSigned(left, owners);
  // A root's parts are uneven anyway, so they may as well start on a vector.
  if (int64_t aligned = llvm::alignTo(shape[*axis], hopper::kVectorElements);
      root && *axis + 1 == type.getRank() && aligned * (owners - 1) < left)
    shape[*axis] = aligned;
  Way scatter{.split = axis, .by = way.by, .from = way.from};
  Way gather{.concat = axis, .to = way.to};
  if (root) {
    SmallVector<int64_t> parts;
    SmallVector<Attribute> rows;
    for (uint64_t member : llvm::seq<uint64_t>(members)) {
      parts.push_back(member == root ? 0 : std::min(shape[*axis], left));
      left -= parts.back();
      rows.push_back(
          b.getI64ArrayAttr(SmallVector<int64_t>(members, parts.back())));
    }
    gather.sizes = b.getArrayAttr(rows);
    llvm::fill(rows, b.getI64ArrayAttr(parts));
    scatter.sizes = b.getArrayAttr(rows);
  }
  input = ReceiveOp::create(b, send(input, scatter, type.clone(shape)));
  return gather;
}

Value Splitter::finish(Value input, const Way &way, const Ranks &needed) {
  auto type = cast<RankedTensorType>(op->getResultTypes()[0]);
  auto getZeros = [&] {
    return b.broadcast(b.constant(input, 0), type.getShape());
  };
  SmallVector<Value> channels = send(input, way, type);
  if (channels.empty())
    return getZeros();

  // How many indices each rank gets: of the joined axis, or else one or none.
  SmallVector<int32_t> counts(needed.size());
  bool staysOnRanks = channels.size() == 1 && !input.getDefiningOp<MergeOp>();
  for (Value channel : channels) {
    Links links(channel.getDefiningOp<SendOp>());
    for (int64_t rank : llvm::seq(links.getRanks())) {
      int64_t me = links.getMember(rank);
      if (!links.receives(rank))
        continue;
      counts[rank] = static_cast<int32_t>(
          way.sizes ? links.getPlaced(members - 1, me).end : 1);
      Interval sources = links.getSources(rank);
      staysOnRanks &= sources.size() == 1 && sources.contains(me);
    }
  }

  Value result = input;
  if (staysOnRanks && input.getType() == type)
    channels.front().getDefiningOp()->erase();
  else
    result = ReceiveOp::create(b, channels);

  int64_t full = way.sizes ? type.getDimSize(*way.concat) : 1;
  if (llvm::all_of(needed.set_bits(),
                   [&](unsigned rank) { return counts[rank] == full; }))
    return result;
  SmallVector<int64_t> shape(type.getRank(), 1);
  Value indices;
  Value count = b.splat(ByRankOp::create(b, b.getI32Type(), counts), shape);
  if (full == 1) {
    indices = b.constant(count, 0);
  } else {
    shape[*way.concat] = full;
    indices = b.reshape(
        IotaOp::create(b, RankedTensorType::get(full, b.getI32Type()), 0),
        shape);
  }
  indices = b.broadcast(indices, type.getShape());
  Value isSent = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, indices,
                                       b.broadcast(count, type.getShape()));
  return arith::SelectOp::create(b, isSent, result, getZeros());
}

Value Splitter::split(const Ranks &needed) {
  Value input = op->getOperand(0);
  Way way = scatterFirst(input, getWay(op));
  return finish(input, way, needed);
}

/// Each member sends a word that nobody reads, but must have got by the end of
/// its call.
void Splitter::splitBarrier() {
  auto type = RankedTensorType::get(1, b.getI32Type());
  if (members > 1)
    send(arith::ConstantOp::create(b, b.getZeroAttr(type)),
         {.by = Reduction::Sum}, type);
}

/// A second exchange saves two ranks no bytes on the link. It saves memory
/// traffic once its gather is pulled, which a GEMM would hide anyway, and on
/// NCCL only a scatter travels while a GEMM is still computing. The exchanges
/// shape the kernels, and those the order of a reduction, which the transport
/// must not change.
static int64_t choosePairBytes(func::FuncOp function,
                               tile::Transport transport) {
  if (llvm::none_of(function.getOps(), llvm::IsaPred<AttendOp, GemmOp>))
    return kMemoryBoundBytes;
  bool reduces =
      llvm::any_of(function.getOps(), llvm::IsaPred<CumsumOp, ReduceAxisOp>);
  return transport != tile::Transport::Peer || reduces ? kOneExchangeBytes
                                                       : INT64_MAX;
}

namespace {
struct SplitCollectives
    : pkb::impl::SplitCollectivesPassBase<SplitCollectives> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, function.getBody());

    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    Policy policy{transport, *found, choosePairBytes(function, transport),
                  oneExchangeBytes};

    // Going backwards tells where each result is needed. What is built for a
    // collective is visited next.
    CollectiveList list(function);
    int64_t id = llvm::count_if(llvm::make_pointer_range(function.getOps()),
                                isCollective);
    DenseMap<Value, Ranks> needs;
    for (Operation *op = &function.front().back(); op;) {
      Ranks needed(getWorldSize(function));
      for (Value result : op->getResults())
        needed |= needs.lookup(result);
      if (auto send = dyn_cast<SendOp>(op))
        needed = getSendingRanks(Links(send));

      bool isReplaced = isCollective(op) || isa<MergeOp>(op);
      if (isCollective(op)) {
        list.assign(op, --id);
        replace(op, Splitter(op, policy, id), needed, needs);
      } else if (!isReplaced) {
        for (OpOperand &use : op->getOpOperands())
          needs[use.get()] |=
              isa<func::ReturnOp>(op)
                  ? getRankSet(op,
                               getResultRanks(function, use.getOperandNumber()))
                  : needed;
      }
      Operation *done = std::exchange(op, op->getPrevNode());
      for (Value result : done->getResults())
        needs.erase(result);
      // An input that no rank sends, as that of a root's peers, is dead.
      if (isReplaced || (!isa<SendOp>(done) && isOpTriviallyDead(done)))
        done->erase();
    }
    list.finish(function);
  }

  static void replace(Operation *op, Splitter splitter, const Ranks &needed,
                      DenseMap<Value, Ranks> &needs) {
    if (isa<BarrierOp>(op))
      return splitter.splitBarrier();
    if (op->use_empty())
      return;
    Value result = splitter.split(needed);
    op->getResult(0).replaceAllUsesWith(result);
    needs[result] |= needed;
  }
};
} // namespace
