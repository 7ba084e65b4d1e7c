//===- Report.cpp - What a program remembers of its graph -----------------===//

#include "Lowering.h"

#include "pkb/Access.h"
#include "pkb/Collectives.h"
#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;

/// The send that `op` is or receives from, if that crosses ranks.
static SendOp findExchange(Operation *op) {
  auto receive = dyn_cast<ReceiveOp>(op);
  SendOp send = receive ? receive.getSender() : dyn_cast<SendOp>(op);
  return send && !send.isLocal() ? send : nullptr;
}

/// The ops of `phase` that do the graph's own work. Moving data does not count,
/// nor do the zeros that a collective fills in, nor the packing of several.
static SmallVector<Operation *> getWork(PhaseOp phase) {
  DenseSet<const void *> collectives;
  DenseSet<Location> packs;
  for (Operation &op : phase.getOps()) {
    SendOp send = findExchange(&op);
    if (!send)
      continue;
    collectives.insert(Origin(send).identity);
    if (auto marked = dyn_cast<FusedLoc>(send.getLoc()))
      packs.insert_range(llvm::make_filter_range(marked.getLocations(),
                                                 llvm::IsaPred<FusedLoc>));
  }

  SmallVector<Operation *> work;
  for (Operation &op : phase.getOps()) {
    bool moves = isa<ViewOp, ReshapeOp, ShardOp, LimitOp, tensor::SplatOp,
                     SendOp, ReceiveOp, YieldOp>(op) ||
                 op.hasTrait<OpTrait::ConstantLike>();
    // CSE gives the ops that two such exchanges share to the first.
    moves |= Origin(&op).name ==
             RaggedAllToAllOp::getOperationName().split('.').second;
    if (!moves && isa<RankedTensorType>(op.getResultTypes().front()) &&
        !collectives.contains(Origin(&op).identity) &&
        !packs.contains(op.getLoc()))
      work.push_back(&op);
  }
  return work;
}

SmallVector<StringRef> pkb::getOpNames(KernelOp kernel) {
  SmallVector<StringRef> names;
  DenseSet<uint64_t> collectives;
  DenseSet<const void *> origins;
  for (PhaseOp phase : kernel.getOps<PhaseOp>()) {
    DenseSet<Operation *> work(llvm::from_range, getWork(phase));
    for (Operation &op : phase.getOps()) {
      SendOp send = findExchange(&op);
      if (send ? !collectives.insert(*send.getId()).second
               : !work.contains(&op))
        continue;
      Origin origin(send ? send : &op);
      if (origins.insert(origin.identity).second)
        names.push_back(send ? *send.getKind() : origin.name);
    }
  }
  return names;
}

/// What `phase` computes, as a user would name it, or nothing.
static std::string describeWork(PhaseOp phase) {
  SmallVector<Operation *> work = getWork(phase);
  if (llvm::any_of(work, llvm::IsaPred<GemmOp>))
    return "a GEMM";
  if (phase.getAnchor() == Anchor::Attention)
    return "attention";
  for (Operation *op : work)
    if (!op->hasTrait<OpTrait::Elementwise>() && !isa<IotaOp>(op))
      return Origin(op).name.str();
  return work.empty() ? "" : "pointwise ops";
}

namespace {
/// What there is to say of one half of a collective.
struct Half {
  bool isFused = false;
  std::string text;
};
} // namespace

/// Why a value goes through the local channel of `send`.
static std::string describeDetour(SendOp send, StringRef what) {
  std::string text = (what + " goes through memory first").str();
  return send.getReason() ? (text + ": " + *send.getReason()).str() : text;
}

static Half describeSending(SendOp send) {
  auto phase = send->getParentOfType<PhaseOp>();
  if (phase.getAnchor() == Anchor::Relay) {
    bool attends =
        llvm::any_of(phase->getBlock()->getOps<PhaseOp>(), [](PhaseOp other) {
          return other.getAnchor() == Anchor::Attention;
        });
    return {true, attends ? "sent by warps of its own beside attention"
                          : "sent by warps of its own beside a GEMM"};
  }
  if (std::string work = describeWork(phase); !work.empty())
    return {true, "sent tile by tile from " + work};
  for (ReceiveOp receive : phase.getOps<ReceiveOp>()) {
    SendOp earlier = receive.getSender();
    if (earlier.isLocal())
      return {false, describeDetour(earlier, "its operand")};
    if (earlier != send)
      return {false,
              ("its operand comes straight from " + *earlier.getKind()).str()};
  }
  return {false, "nothing computes its operand"};
}

static StringRef describeWaits(ReceiveOp receive, PhaseOp phase) {
  SendOp send = receive.getSender();
  bool isOverNccl = send.getRoute() == Route::Nccl;
  bool isBeside = phase->getParentOp() == send->getParentOfType<KernelOp>();
  if (getArrivalAxis(phase, receive) &&
      ((multiplies(phase) && isBeside) || !isOverNccl))
    return " as chunks arrive";
  if (isOverNccl)
    return " once it has arrived";
  if (!send.getConcat())
    return " as chunks arrive";
  auto arrivesAlong = [&](const InnerAxis &inner) {
    return getBase(inner.operand) == receive && !send.getSizes() &&
           inner.measure(send.getConcatAttr().getInt());
  };
  for (GemmOp gemm : phase.getOps<GemmOp>())
    for (int64_t side : {0, 1})
      if (!hasUnevenLoops(phase) && arrivesAlong({gemm, side}))
        return ", which waits for each part inside its loop along K";
  for (AttendOp attend : phase.getOps<AttendOp>())
    if (!attend.getLengths() && !hasUnevenLoops(phase) &&
        (arrivesAlong({attend, 0}) || arrivesAlong({attend, 1})))
      return ", which waits for each part inside its loop over the tokens";
  return ", each tile waiting for all the parts that it reads";
}

static Half describeReceiving(SendOp send) {
  std::string reason = "nothing computes with its result";
  for (ReceiveOp receive : send.getReceivers()) {
    auto phase = receive->getParentOfType<PhaseOp>();
    if (std::string work = describeWork(phase); !work.empty())
      return {true, ("read by " + work + describeWaits(receive, phase)).str()};
    for (SendOp later : phase.getOps<SendOp>())
      reason =
          later.isLocal()
              ? describeDetour(later, "its result")
              : ("its result goes straight into " + *later.getKind()).str();
  }
  return {false, reason};
}

/// Describes a collective by its exchanges, which are in order. An exchange has
/// a send for each function that gives it input.
static Half describeExchanges(ArrayRef<SendOp> sends) {
  SendOp first = sends.front(), last = sends.back();
  if (first.getKind() == "barrier")
    return {false, "it carries no data"};

  SmallVector<Half> halves{describeSending(first)};
  for (SendOp send : sends.drop_front())
    if (!halves.front().isFused && send.getId() == first.getId())
      if (Half half = describeSending(send); half.isFused)
        halves.front() = half;
  auto isRegrouped = [&](SendOp send) {
    return send.getGroups() != first.getGroups();
  };
  if (llvm::any_of(sends, isRegrouped))
    halves.push_back({llvm::any_of(sends,
                                   [](SendOp send) {
                                     return describeSending(send).isFused ||
                                            describeReceiving(send).isFused;
                                   }),
                      "in stages inside hosts and between them"});
  else if (last.getId() != first.getId())
    halves.push_back({describeReceiving(first).isFused,
                      "split into a reduce_scatter and an all_gather, with the "
                      "work on its rows between them"});
  halves.push_back(describeReceiving(last));

  bool isFused = llvm::any_of(halves, [](Half &half) { return half.isFused; });
  SmallVector<std::string> texts;
  for (const Half &half : halves)
    if (half.isFused == isFused)
      texts.push_back(half.text);
  return {isFused, llvm::join(texts, "; ")};
}

/// "peer" or "nccl" if all of `sends` go that way, or else the program's.
static StringRef describeRoutes(ArrayRef<SendOp> sends,
                                tile::Transport transport) {
  auto routes =
      llvm::map_range(sends, [](SendOp send) { return *send.getRoute(); });
  return !sends.empty() && llvm::all_equal(routes)
             ? stringifyRoute(*routes.begin())
             : stringifyTransport(transport);
}

ArrayAttr pkb::describeCollectives(func::FuncOp function,
                                   tile::Transport transport) {
  std::map<int64_t, SmallVector<SendOp>> exchanges;
  function.walk([&](SendOp send) {
    if (!send.isLocal())
      exchanges[send.getIdAttr().getInt()].push_back(send);
  });

  // A graph that was fused by hand has no list.
  SmallVector<CollectiveList::Entry, 0> entries(
      CollectiveList(function).getEntries());
  DenseMap<int64_t, int64_t> sharers;
  for (const CollectiveList::Entry &entry : entries)
    for (int64_t id : entry.ids)
      ++sharers[id];
  for (auto &[id, sends] : exchanges)
    if (!sharers.contains(id))
      entries.push_back({sends.front().getKindAttr(), {id}});

  Builder b(function.getContext());
  return b.getArrayAttr(llvm::map_to_vector(entries, [&](const auto &entry) {
    SmallVector<SendOp> sends;
    for (int64_t id : entry.ids)
      llvm::append_range(sends, exchanges[id]);
    Half whole{false, entry.ids.empty()
                          ? "its result is unused, or is that of an equal one"
                          : "no data leaves a rank"};
    if (!sends.empty()) {
      whole = describeExchanges(sends);
      // The sends of one phase share its handshake, its fence and its
      // transfers.
      int64_t count = 0;
      for (SendOp send :
           sends.front()->getParentOfType<PhaseOp>().getOps<SendOp>())
        if (send.getKind() == sends.front().getKind())
          count += sharers.lookup(send.getIdAttr().getInt());
      if (count > 1)
        whole.text +=
            llvm::formatv("; one of {0} that share an exchange", count);
    }
    return Attribute(b.getDictionaryAttr(
        {{"kind", entry.kind},
         {"transport", b.getStringAttr(describeRoutes(sends, transport))},
         {"fused", b.getBoolAttr(whole.isFused)},
         {"reason", b.getStringAttr(whole.text)}}));
  }));
}
