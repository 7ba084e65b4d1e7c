//===- CollectiveOps.cpp - The ops in which ranks meet --------------------===//

#include "Graph/GraphOps.h"

#include "Graph/Verifiers.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/DenseSet.h"

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Groups and pairs
//===----------------------------------------------------------------------===//

SmallVector<SmallVector<int64_t>> pkb::resolveGroups(Operation *op,
                                                     ArrayAttr groups) {
  if (!groups)
    return {llvm::to_vector(llvm::seq<int64_t>(getWorldSize(op)))};
  SmallVector<SmallVector<int64_t>> resolved;
  for (auto group : groups.getAsRange<ArrayAttr>()) {
    SmallVector<int64_t> &ranks = resolved.emplace_back();
    for (auto rank : group.getAsRange<IntegerAttr>())
      ranks.push_back(rank.getInt());
  }
  return resolved;
}

/// Verifies that there is a world, and that `lists` name some of its ranks.
static LogicalResult verifyInWorld(Operation *op,
                                   ArrayRef<SmallVector<int64_t>> lists) {
  auto module = op->getParentOfType<ModuleOp>();
  if (!module || !module->hasAttr(kWorldSizeAttrName))
    return op->emitOpError("needs the number of ranks: write 'module "
                           "attributes {")
           << kWorldSizeAttrName << " = N : i32}' around the function";
  if (lists.empty() || llvm::is_contained(lists, SmallVector<int64_t>()))
    return op->emitOpError("expected ranks, but found an empty list");
  int64_t worldSize = getWorldSize(op);
  for (ArrayRef<int64_t> list : lists)
    for (int64_t rank : list)
      if (rank < 0 || rank >= worldSize)
        return op->emitOpError("expected ranks from 0 to ")
               << worldSize - 1 << ", but found " << rank;
  return success();
}

static LogicalResult verifyDisjoint(Operation *op,
                                    ArrayRef<SmallVector<int64_t>> groups) {
  SmallVector<std::optional<size_t>> groupOfRank(getWorldSize(op));
  for (auto [index, group] : llvm::enumerate(groups)) {
    for (int64_t rank : group) {
      std::optional<size_t> earlier = std::exchange(groupOfRank[rank], index);
      if (earlier == index)
        return op->emitOpError("has rank ")
               << rank << " twice in group " << index;
      if (earlier)
        return op->emitOpError("has rank ")
               << rank << " in two groups, " << *earlier << " and " << index;
    }
  }
  return success();
}

FailureOr<int64_t> pkb::verifyGroups(Operation *op, ArrayAttr attribute) {
  SmallVector<SmallVector<int64_t>> groups = resolveGroups(op, attribute);
  if (failed(verifyInWorld(op, groups)) || failed(verifyDisjoint(op, groups)))
    return failure();
  for (auto [index, group] : llvm::enumerate(groups))
    if (group.size() != groups.front().size())
      return op->emitOpError("expected groups of one size, but group 0 has ")
             << groups.front().size() << " ranks and group " << index << " has "
             << group.size();
  return std::ssize(groups.front());
}

/// The ranks that run `op`, in ascending order.
static SmallVector<int64_t> getRunningRanks(Operation *op) {
  if (auto function = op->getParentOfType<FunctionOpInterface>())
    return getFunctionRanks(function);
  return resolveGroups(op, nullptr).front();
}

/// With an `ownSide`, that side of every pair must be a rank that runs `op`.
static LogicalResult verifyPairs(Operation *op, ArrayAttr attribute,
                                 std::optional<size_t> ownSide = std::nullopt) {
  SmallVector<SmallVector<int64_t>> pairs = resolveGroups(op, attribute);
  if (failed(verifyInWorld(op, pairs)))
    return failure();
  SmallVector<int64_t> running = getRunningRanks(op);
  llvm::SmallDenseSet<std::pair<size_t, int64_t>> seen;
  for (auto [index, pair] : llvm::enumerate(pairs)) {
    if (pair.size() != 2)
      return op->emitOpError("expected a source and a target, but pair ")
             << index << " has " << pair.size() << " ranks";
    for (auto [side, rank] : llvm::enumerate(pair)) {
      StringRef role = side == 0 ? "source" : "target";
      if (!seen.insert({side, rank}).second)
        return op->emitOpError("has rank ") << rank << " twice as a " << role;
      if (side == ownSide && !llvm::binary_search(running, rank))
        return op->emitOpError("has the ")
               << role << " " << rank << ", which does not run this function";
    }
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

/// Verifies that the result is the input, cut among the members along `split`
/// and then joined from them along `concat`. Either axis may be null.
static LogicalResult verifyShards(CollectiveOpInterface op, IntegerAttr split,
                                  IntegerAttr concat) {
  RankedTensorType input = op.getInput().getType();
  int64_t members = std::ssize(op.getRankLists().front());
  SmallVector<int64_t> shape(input.getShape());
  if (split) {
    if (failed(verifyAxis(op, split, input)))
      return failure();
    int64_t &size = shape[split.getInt()];
    if (size % members != 0)
      return op.emitOpError("scatters axis ")
             << split.getInt() << " of size " << size
             << ", which does not divide among " << members << " ranks";
    size /= members;
  }
  if (concat) {
    if (failed(verifyAxis(op, concat, input)))
      return failure();
    int64_t &size = shape[concat.getInt()];
    if (llvm::MulOverflow(size, members, size))
      return op.emitOpError("gathers an axis whose size overflows 64 bits");
  }
  return verifyResultShape(op, shape);
}

/// Verifies the groups of `op`, and its root and reduction if it has them.
template <typename Op>
static LogicalResult verifyMembers(Op op) {
  FailureOr<int64_t> members = verifyGroups(op, op.getGroupsAttr());
  if (failed(members))
    return failure();
  if constexpr (requires { op.getRoot(); })
    if (std::cmp_greater_equal(op.getRoot(), *members))
      return op.emitOpError("expected a root that is a place in a group, from "
                            "0 to ")
             << *members - 1 << ", but found " << op.getRootAttr().getInt();
  std::optional<Reduction> reduction = op.getCombiner();
  return reduction ? verifyReduction(op, *reduction) : success();
}

static LogicalResult verifyUnevenParts(AllToAllOp op) {
  RankedTensorType input = op.getInput().getType();
  if (failed(verifyAxis(op, op.getSplitAxisAttr(), input)))
    return failure();
  if (op.getSplitAxis() != op.getConcatAxis())
    return op.emitOpError("expected uneven parts to be split and joined along "
                          "one axis");
  int64_t members = op.getGroupSize();
  SmallVector<SmallVector<int64_t>> sizes =
      resolveGroups(op, op.getSizesAttr());
  auto isRow = [&](ArrayRef<int64_t> row) {
    return std::ssize(row) == members && *llvm::min_element(row) >= 0;
  };
  if (std::ssize(sizes) != members || !llvm::all_of(sizes, isRow))
    return op.emitOpError("expected ")
           << members << " lists of " << members << " sizes, none negative";

  uint64_t axis = op.getSplitAxis();
  SmallVector<int64_t> shape(input.getShape());
  if (op.getType().getRank() == input.getRank())
    shape[axis] = op.getType().getDimSize(axis);
  if (failed(verifyResultShape(op, shape)))
    return failure();

  SmallVector<int64_t> running = getRunningRanks(op);
  for (ArrayRef<int64_t> group : op.getRankLists()) {
    for (auto [member, rank] : llvm::enumerate(group)) {
      if (!llvm::binary_search(running, rank))
        continue;
      uint64_t sent = 0, received = 0;
      for (int64_t other : llvm::seq(members)) {
        sent = llvm::SaturatingAdd<uint64_t>(sent, sizes[member][other]);
        received =
            llvm::SaturatingAdd<uint64_t>(received, sizes[other][member]);
      }
      if (std::cmp_greater(sent, input.getDimSize(axis)))
        return op.emitOpError("sends ")
               << sent << " indices from rank " << rank
               << ", but its input has " << input.getDimSize(axis);
      if (std::cmp_greater(received, shape[axis]))
        return op.emitOpError("sends ")
               << received << " indices to rank " << rank
               << ", but its result has " << shape[axis];
    }
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

LogicalResult AllGatherOp::verify() {
  return failure(failed(verifyMembers(*this)) ||
                 failed(verifyShards(*this, nullptr, getAxisAttr())));
}

LogicalResult ReduceScatterOp::verify() {
  return failure(failed(verifyMembers(*this)) ||
                 failed(verifyShards(*this, getAxisAttr(), nullptr)));
}

LogicalResult AllReduceOp::verify() { return verifyMembers(*this); }

LogicalResult AllToAllOp::verify() {
  if (failed(verifyMembers(*this)))
    return failure();
  if (getSizes())
    return verifyUnevenParts(*this);
  return verifyShards(*this, getSplitAxisAttr(), getConcatAxisAttr());
}

int64_t AllToAllOp::getPartSize(int64_t from, int64_t to) {
  if (ArrayAttr sizes = getSizesAttr())
    return cast<IntegerAttr>(cast<ArrayAttr>(sizes[from])[to]).getInt();
  return getInput().getType().getDimSize(getSplitAxis()) / getGroupSize();
}

LogicalResult BroadcastOp::verify() { return verifyMembers(*this); }

LogicalResult ReduceOp::verify() { return verifyMembers(*this); }

LogicalResult ScatterOp::verify() {
  return failure(failed(verifyMembers(*this)) ||
                 failed(verifyShards(*this, getAxisAttr(), nullptr)));
}

LogicalResult GatherOp::verify() {
  return failure(failed(verifyMembers(*this)) ||
                 failed(verifyShards(*this, nullptr, getAxisAttr())));
}

LogicalResult PermuteOp::verify() { return verifyPairs(*this, getPairs()); }

LogicalResult SendToOp::verify() {
  return verifyPairs(*this, getPairs(), /*ownSide=*/0);
}

LogicalResult ReceiveFromOp::verify() {
  return verifyPairs(*this, getPairs(), /*ownSide=*/1);
}

LogicalResult BarrierOp::verify() {
  return verifyGroups(*this, getGroupsAttr());
}

LogicalResult MergeOp::verify() {
  SmallVector<SmallVector<int64_t>> lists = getRankLists();
  if (lists.size() != getInputs().size())
    return emitOpError("expected a list of ranks for each of its ")
           << getInputs().size() << " inputs, but found " << lists.size();
  return failure(failed(verifyInWorld(*this, lists)) ||
                 failed(verifyDisjoint(*this, lists)));
}
