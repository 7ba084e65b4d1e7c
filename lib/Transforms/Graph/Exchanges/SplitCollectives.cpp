//===- SplitCollectives.cpp - Collectives into sends and receives ---------===//

#include "pkb/Arrival.h"
#include "pkb/Passes.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SPLITCOLLECTIVESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Up to here, saving a round between ranks is worth the extra bytes.
constexpr int64_t kOneExchangeBytes = int64_t{256} << 10;

/// The first axis that `members` share almost evenly, or else the one that they
/// share best. No member's part may be empty.
static std::optional<int64_t> chooseAxis(ArrayRef<int64_t> shape,
                                         int64_t members) {
  constexpr double kNegligiblePadding = 1.03;
  std::optional<int64_t> best;
  double leastPadding = INFINITY;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    int64_t part = llvm::divideCeilSigned(size, members);
    double padding =
        std::max(kNegligiblePadding, static_cast<double>(part * members) /
                                         static_cast<double>(size));
    if (part * (members - 1) < size && padding < leastPadding) {
      best = axis;
      leastPadding = padding;
    }
  }
  return best;
}

namespace {
/// Builds the exchanges of one collective.
struct Splitter {
  Value exchange(Value input, Delivery delivery, std::optional<int64_t> axis,
                 RankedTensorType received) {
    OpBuilder builder(op);
    auto send = SendOp::create(builder, op->getLoc(), input);
    Value channel = send;
    channel.setType(ChannelType::get(op->getContext(), received));
    if (delivery == Delivery::Gather) {
      send.setConcat(axis);
    } else {
      send.setSplit(axis);
      send.setReduction(Reduction::Sum);
    }
    send.setGroupsAttr(groups);
    send.setRoute(route);
    send.setKind(op->getName().stripDialect());
    send.setId(id);
    return ReceiveOp::create(builder, op->getLoc(), channel);
  }

  Value split(AllGatherOp gather) {
    return exchange(gather.getInput(), Delivery::Gather, gather.getAxis(),
                    gather.getType());
  }

  Value split(ReduceScatterOp scatter) {
    return exchange(scatter.getInput(), Delivery::Scatter, scatter.getAxis(),
                    scatter.getType());
  }

  Value split(AllReduceOp reduce) {
    RankedTensorType type = reduce.getType();
    int64_t bytes = type.getNumElements() * type.getElementTypeBitWidth() / 8;
    std::optional<int64_t> axis = chooseAxis(type.getShape(), members);
    // On NCCL only a scatter travels while its producer is still computing.
    if (bytes <= kOneExchangeBytes || !axis ||
        (members == 2 && route == Route::Peer))
      return exchange(reduce.getInput(), Delivery::All, std::nullopt, type);

    SmallVector<int64_t> part(type.getShape());
    part[*axis] = llvm::divideCeilSigned(part[*axis], members);
    Value sum =
        exchange(reduce.getInput(), Delivery::Scatter, axis, type.clone(part));
    return exchange(sum, Delivery::Gather, axis, type);
  }

  Operation *op;
  ArrayAttr groups;
  int64_t members;
  Route route;
  int64_t id;
};

struct SplitCollectives
    : pkb::impl::SplitCollectivesPassBase<SplitCollectives> {
  using Base::Base;

  void runOnOperation() override {
    Route route = getRoute(transport);
    // No rank may send what no rank waits for.
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, getOperation().getBody());

    int64_t id = 0;
    for (Operation &op : llvm::make_early_inc_range(getOperation().getOps())) {
      llvm::TypeSwitch<Operation *>(&op)
          .Case<AllGatherOp, ReduceScatterOp, AllReduceOp>(
              [&](auto collective) {
                ArrayAttr groups = collective.getGroupsAttr();
                int64_t members =
                    llvm::range_size(resolveGroups(&op, groups)[0]);
                Splitter splitter{&op, groups, members, route, id++};
                collective.replaceAllUsesWith(members == 1
                                                  ? Value(collective.getInput())
                                                  : splitter.split(collective));
                op.erase();
              });
    }
  }
};
} // namespace
