//===- Matches.cpp - Which ops of different functions meet ----------------===//

#include "Matches.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/InterleavedRange.h"

#include <map>

using namespace mlir;
using namespace mlir::pkb;

std::optional<int64_t> pkb::getUnevenAxis(Operation *op) {
  auto exchange = dyn_cast<AllToAllOp>(op);
  if (!exchange || !exchange.getSizes())
    return std::nullopt;
  return exchange.getSplitAxis();
}

std::string pkb::describeRanks(ArrayRef<int64_t> ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") +
         llvm::interleaved(ranks).str();
}

static std::string describeRunners(Operation *op) {
  return describeRanks(getFunctionRanks(op->getParentOfType<func::FuncOp>()));
}

/// All that a collective and its match must have in common.
static std::string describeCollective(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << op->getName().stripDialect();
  auto collective = dyn_cast<CollectiveOpInterface>(op);
  if (!collective)
    return text;
  for (StringRef name :
       {"axis", "split_axis", "concat_axis", "sizes", "root"}) {
    if (Attribute value = op->getAttr(name)) {
      stream << " " << name.split('_').first << " ";
      value.print(stream, /*elideType=*/true);
    }
  }
  if (std::optional<Reduction> reduction = collective.getCombiner())
    stream << " by " << stringifyEnum(*reduction);
  RankedTensorType type = collective.getInput().getType();
  SmallVector<int64_t> shape(type.getShape());
  if (std::optional<int64_t> axis = getUnevenAxis(op))
    shape[*axis] = ShapedType::kDynamic;
  stream << " of " << type.clone(shape);
  return text;
}

/// The function that each rank runs.
static FailureOr<SmallVector<func::FuncOp>> assignRanks(ModuleOp module) {
  SmallVector<func::FuncOp> functions(getWorldSize(module));
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.getBody().hasOneBlock())
      return emitError(function.getLoc(), "expected a body of one block");
    for (int64_t rank : getFunctionRanks(function)) {
      func::FuncOp other = std::exchange(functions[rank], function);
      if (!other)
        continue;
      InFlightDiagnostic error = emitError(function.getLoc());
      error << "expected each rank to run one function, but rank " << rank
            << " runs both @" << other.getName() << " and @"
            << function.getName() << "; list each one's ranks in '"
            << kRanksAttrName << "'";
      error.attachNote(other.getLoc()) << "the other function";
      return failure();
    }
  }
  for (auto [rank, function] : llvm::enumerate(functions))
    if (!function)
      return emitError(module.getLoc())
             << "expected each rank to run one function, but rank " << rank
             << " runs none";
  return functions;
}

static LogicalResult checkAgreement(Operation *op, Operation *other) {
  std::string own = describeCollective(op);
  std::string others = describeCollective(other);
  if (own == others)
    return success();
  InFlightDiagnostic error = emitError(op->getLoc());
  error << "ranks disagree on a collective: " << own << " on "
        << describeRunners(op) << ", but " << others << " on "
        << describeRunners(other);
  error.attachNote(other->getLoc()) << "the op on " << describeRunners(other);
  return failure();
}

/// Matches the collectives over one set of lists, given in the module's order.
static LogicalResult matchCollectives(const RankLists &lists,
                                      ArrayRef<Operation *> ops,
                                      ArrayRef<func::FuncOp> functionOfRank,
                                      Matches &matches) {
  llvm::MapVector<Operation *, SmallVector<Operation *>> held;
  for (ArrayRef<int64_t> list : lists)
    for (int64_t rank : list)
      held.try_emplace(functionOfRank[rank]);
  ArrayRef<Operation *> longest;
  for (Operation *op : ops)
    if (auto *entry = held.find(op->getParentOp()); entry != held.end())
      entry->second.push_back(op);
  for (ArrayRef<Operation *> own : llvm::make_second_range(held))
    if (own.size() > longest.size())
      longest = own;

  for (auto [index, first] : llvm::enumerate(longest)) {
    Matches::Collective &collective = matches.collectives.emplace_back();
    collective.lists = lists;
    for (auto &[function, own] : held) {
      if (index >= own.size()) {
        auto lacking = cast<func::FuncOp>(function);
        InFlightDiagnostic error = emitError(first->getLoc());
        error << "'" << first->getName() << "' on " << describeRunners(first)
              << " has no match on " << describeRanks(getFunctionRanks(lacking))
              << ": it is collective " << index + 1 << " with these "
              << (isa<PermuteOp>(first) ? "pairs" : "groups") << ", and @"
              << lacking.getName() << " has " << own.size();
        error.attachNote(lacking.getLoc()) << "the function that lacks it";
        return failure();
      }
      if (own[index] != first && failed(checkAgreement(own[index], first)))
        return failure();
      collective.ops[function] = own[index];
    }
  }
  return success();
}

namespace {
/// The ops between one source and one target, in order.
struct Link {
  SmallVector<SendToOp> sends;
  /// Each with the place of this link among its pairs.
  SmallVector<std::pair<ReceiveFromOp, size_t>> receives;
};
} // namespace

static LogicalResult matchPairs(int64_t source, int64_t target, Link &link,
                                Matches &matches) {
  for (auto [send, entry] : llvm::zip(link.sends, link.receives)) {
    auto [receive, place] = entry;
    Type sent = send.getInput().getType();
    if (sent != receive.getType()) {
      InFlightDiagnostic error = emitError(receive.getLoc());
      error << "ranks disagree on a message: rank " << target << " receives "
            << receive.getType() << ", but rank " << source << " sends "
            << sent;
      error.attachNote(send.getLoc()) << "the op on rank " << source;
      return failure();
    }
    matches.sends[receive][place] = send;
  }

  size_t sends = link.sends.size();
  size_t receives = link.receives.size();
  if (sends == receives)
    return success();
  Operation *extra = sends > receives ? link.sends[receives].getOperation()
                                      : link.receives[sends].first;
  return emitError(extra->getLoc())
         << "'" << extra->getName() << "' has no match: rank " << source
         << " sends " << sends << " to rank " << target << ", which receives "
         << receives << " from it";
}

FailureOr<Matches> Matches::find(ModuleOp module) {
  FailureOr<SmallVector<func::FuncOp>> functionOfRank = assignRanks(module);
  if (failed(functionOfRank))
    return failure();

  // Pairs never match groups, even where they are written alike.
  std::map<std::pair<bool, RankLists>, SmallVector<Operation *>> collectives;
  std::map<std::pair<int64_t, int64_t>, Link> links;
  Matches matches;
  for (auto function : module.getOps<func::FuncOp>()) {
    for (Operation &op : function.front()) {
      if (auto collective = dyn_cast<CollectiveOpInterface>(op)) {
        collectives[{isa<PermuteOp>(op), collective.getRankLists()}].push_back(
            &op);
      } else if (auto barrier = dyn_cast<BarrierOp>(op)) {
        collectives[{false, barrier.getRankLists()}].push_back(&op);
      } else if (auto send = dyn_cast<SendToOp>(op)) {
        for (ArrayRef<int64_t> pair : send.getRankLists())
          links[{pair[0], pair[1]}].sends.push_back(send);
      } else if (auto receive = dyn_cast<ReceiveFromOp>(op)) {
        RankLists pairs = receive.getRankLists();
        matches.sends[receive].resize(pairs.size());
        for (auto [place, pair] : llvm::enumerate(pairs))
          links[{pair[0], pair[1]}].receives.emplace_back(receive, place);
      }
    }
  }

  for (auto &[key, ops] : collectives)
    if (failed(matchCollectives(key.second, ops, *functionOfRank, matches)))
      return failure();
  for (auto &[pair, link] : links)
    if (failed(matchPairs(pair.first, pair.second, link, matches)))
      return failure();
  return matches;
}
