//===- ChannelOps.cpp - The two halves of an exchange ---------------------===//

#include "Graph/GraphOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// SendOp
//===----------------------------------------------------------------------===//

void SendOp::build(OpBuilder &builder, OperationState &state, Value input,
                   StringRef reason) {
  state.addOperands(input);
  state.addTypes(ChannelType::get(builder.getContext(),
                                  cast<RankedTensorType>(input.getType())));
  if (!reason.empty())
    state.getOrAddProperties<Properties>().reason =
        builder.getStringAttr(reason);
}

bool SendOp::canWiden(Type sent, Type received) {
  return isa<BFloat16Type, Float16Type>(getElementTypeOrSelf(sent)) &&
         getElementTypeOrSelf(received).isF32();
}

int64_t SendOp::getGroupSize() {
  if (isLocal())
    return 1;
  return getGroups() ? std::ssize(cast<ArrayAttr>(getGroupsAttr()[0]))
                     : getWorldSize(*this);
}

int64_t SendOp::getPartSize() {
  int64_t whole = getConcat() ? getType().getTensor().getDimSize(*getConcat())
                              : getInput().getType().getDimSize(*getSplit());
  return llvm::divideCeilSigned(whole, getGroupSize());
}

SmallVector<ReceiveOp> SendOp::getReceivers() {
  SmallVector<ReceiveOp> receivers;
  for (SmallVector<Value> names{getChannel()}; !names.empty();) {
    for (OpOperand &use : names.pop_back_val().getUses()) {
      Operation *user = use.getOwner();
      if (auto receive = dyn_cast<ReceiveOp>(user))
        receivers.push_back(receive);
      else if (isa<YieldOp>(user))
        names.push_back(user->getParentOp()->getResult(use.getOperandNumber()));
    }
  }
  return receivers;
}

/// Whether `table` has rows of `columns` numbers from 0 up to `end`.
static bool isTable(ArrayAttr table, int64_t columns, int64_t end) {
  return llvm::all_of(table.getAsRange<ArrayAttr>(), [&](ArrayAttr row) {
    return std::ssize(row) == columns &&
           llvm::all_of(row.getAsRange<IntegerAttr>(), [&](IntegerAttr entry) {
             return entry.getInt() >= 0 && entry.getInt() < end;
           });
  });
}

/// Checks who sends to whom.
static LogicalResult verifyLinks(SendOp send) {
  int64_t world = getWorldSize(send);
  if (failed(verifyGroups(send, send.getGroupsAttr())))
    return failure();
  int64_t members = send.getGroupSize();
  if (std::cmp_greater_equal(send.getFrom().value_or(send.getTo().value_or(0)),
                             members) ||
      (send.getFrom() && send.getTo()))
    return send.emitOpError("expected at most one root, below ") << members;
  if (llvm::any_of(send.getRanks().value_or(ArrayRef<int32_t>()),
                   [&](int32_t rank) { return rank < 0 || rank >= world; }))
    return send.emitOpError("expected ranks below ") << world;

  if (ArrayAttr pairs = send.getPairsAttr()) {
    DenseSet<Attribute> sources, targets;
    auto isNew = [&](ArrayAttr pair) {
      return sources.insert(pair[0]).second && targets.insert(pair[1]).second;
    };
    if (!isTable(pairs, 2, world) ||
        !llvm::all_of(pairs.getAsRange<ArrayAttr>(), isNew))
      return send.emitOpError("expected pairs of ranks below ")
             << world << ", with each at most once on each side";
    if (send.getGroups() || send.getFrom() || send.getTo() || send.getSplit())
      return send.emitOpError("expected no groups, root or split with pairs");
  }
  bool hasOneSource = send.getFrom() || send.getPairs();
  if (hasOneSource + send.sums() + send.getConcat().has_value() != 1)
    return send.emitOpError("expected exactly one of 'from', 'pairs', 'by' and "
                            "'concat'");
  return success();
}

/// Checks that the parts in `sizes` fit both tensors.
static LogicalResult verifySizes(SendOp send) {
  ArrayAttr sizes = send.getSizesAttr();
  int64_t members = send.getGroupSize();
  std::optional<uint64_t> axis =
      send.getSplit() ? send.getSplit() : send.getConcat();
  if (!axis || send.getConcat().value_or(*axis) != *axis ||
      std::ssize(sizes) != members || !isTable(sizes, members, INT32_MAX))
    return send.emitOpError("expected sizes along one axis, from each of ")
           << members << " members to each";
  auto isUniform = [](ArrayAttr array) { return llvm::all_equal(array); };
  if ((!send.getConcat() && !isUniform(sizes)) ||
      (!send.getSplit() &&
       !llvm::all_of(sizes.getAsRange<ArrayAttr>(), isUniform)))
    return send.emitOpError("expected sizes that vary by sender only with "
                            "'concat', and by receiver only with 'split'");

  SmallVector<int64_t> received(members);
  for (auto [member, row] : llvm::enumerate(sizes.getAsRange<ArrayAttr>())) {
    int64_t sent = 0;
    for (auto [total, entry] :
         llvm::zip_equal(received, row.getAsRange<IntegerAttr>())) {
      int64_t size = entry.getInt();
      sent = send.getSplit() ? sent + size : std::max(sent, size);
      total = send.getConcat() ? total + size : std::max(total, size);
    }
    // With `ranks`, a row may be meant for another send's input.
    if (!send.getRanks() && sent > send.getInput().getType().getDimSize(*axis))
      return send.emitOpError("expected an input with room for the ")
             << sent << " indices of member " << member;
  }
  int64_t most = *llvm::max_element(received);
  if (most > send.getType().getTensor().getDimSize(*axis))
    return send.emitOpError("expected a channel with room for ")
           << most << " indices";
  return success();
}

LogicalResult SendOp::verify() {
  if (isLocal() ? getSplit() || getConcat() || sums() || getSizes() ||
                      getFrom() || getTo() || getGroups() || getPairs()
                : !getKind() || !getId())
    return emitOpError("expected a route, a kind and an id exactly if it "
                       "crosses ranks");
  if (!isLocal() && failed(verifyLinks(*this)))
    return failure();

  RankedTensorType input = getInput().getType(), whole = getType().getTensor();
  size_t rank = std::min(input.getRank(), whole.getRank());
  if (getSplit() >= rank || getConcat() >= rank)
    return emitOpError("expected to split and concat along axes below ")
           << rank;
  if (getSizes() && failed(verifySizes(*this)))
    return failure();

  // What a member sends to another must be what that one has room for.
  auto getPart = [&](RankedTensorType type, std::optional<uint64_t> axis) {
    SmallVector<int64_t> shape(type.getShape());
    if (getSizes())
      shape[getSplit() ? *getSplit() : *getConcat()] = ShapedType::kDynamic;
    else if (axis)
      shape[*axis] = llvm::divideCeilSigned(shape[*axis], getGroupSize());
    return type.clone(shape);
  };
  if (sums() && canWiden(input, whole))
    whole = whole.clone(input.getElementType());
  Type sent = getPart(input, getSplit()), kept = getPart(whole, getConcat());
  if (sent != kept)
    return emitOpError("expected a member's part to be ")
           << sent << ", found " << kept;

  if (!getCuts())
    return success();
  if (getRoute() != Route::Nccl || getSizes() || rank == 0)
    return emitOpError("expected cuts only in even parts that go via nccl");
  int64_t end = cast<RankedTensorType>(sent).getDimSize(0);
  SmallVector<int64_t> bounds{0};
  llvm::append_range(bounds, *getCuts());
  bounds.push_back(end);
  if (llvm::adjacent_find(bounds, std::greater_equal()) != bounds.end())
    return emitOpError("expected cuts that rise strictly between 0 and ")
           << end;
  return success();
}

//===----------------------------------------------------------------------===//
// ReceiveOp
//===----------------------------------------------------------------------===//

static SendOp findSender(Value channel) {
  return getYieldedValue(channel).getDefiningOp<SendOp>();
}

SmallVector<SendOp, 1> ReceiveOp::getSenders() {
  return llvm::map_to_vector<1>(getChannels(), findSender);
}

SendOp ReceiveOp::getSender() { return findSender(getChannels().front()); }

/// All that the sends into one tensor have in common.
static SendOp::Properties getWay(SendOp send) {
  SendOp::Properties way = send.getProperties();
  way.ranks = nullptr;
  way.cuts = nullptr;
  return way;
}

LogicalResult ReceiveOp::verify() {
  SmallVector<SendOp> senders = getSenders();
  if (llvm::is_contained(senders, SendOp()))
    return emitOpError("expected a channel that a pkb.send fills");
  if (senders.front().getSkipSelf() != static_cast<bool>(getOwn()))
    return emitOpError("expected 'own' exactly if its sender has 'skip_self'");
  if (senders.size() == 1)
    return success();

  DenseSet<int32_t> ranks;
  auto isNew = [&](int32_t rank) { return ranks.insert(rank).second; };
  for (SendOp send : senders)
    if (send.isLocal() || getWay(send) != getWay(senders.front()) ||
        !send.getRanks() || !llvm::all_of(*send.getRanks(), isNew))
      return emitOpError("expected sends of one exchange, from different ranks")
                 .attachNote(send.getLoc())
             << "see this send";
  return success();
}
