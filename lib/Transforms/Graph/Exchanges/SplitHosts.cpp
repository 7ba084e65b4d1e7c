//===- SplitHosts.cpp - Collectives over several hosts, in two stages -----===//
//
// Two hosts of three ranks. A group's rows lie in one host, and its columns
// cross the network:
//
//   0 1 2
//   3 4 5
//
// A gather goes down the columns first, and a scatter along the rows first. So
// only a third of the tensor passes through each rank's network port.
//
//===----------------------------------------------------------------------===//

#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SPLITHOSTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
/// The rows or the columns of all groups.
struct Stage {
  ArrayAttr groups;
  int64_t members;
};

class Stager {
public:
  /// Nothing unless each group fills several rows of one length above 1.
  static std::optional<Stager> create(CollectiveOpInterface op,
                                      const Machine &machine);

  Value rewrite(AllGatherOp op);
  Value rewrite(ReduceScatterOp op);
  Value rewrite(AllReduceOp op);

private:
  Stager(Operation *op, Stage inside, Stage across)
      : b(GraphBuilder::decomposing(op)), inside(inside), across(across) {}

  /// Cuts an `axis` into three, of which the last takes the rest.
  Value cut(Value tensor, int64_t axis, int64_t first, int64_t second);
  /// A sum is rounded only once, after its last stage.
  Value widen(Value tensor, Reduction by);
  Value gather(Value tensor, int64_t axis, Stage stage);
  Value scatter(Value tensor, int64_t axis, Stage stage, Reduction by);
  Value reduce(Value tensor, Stage stage, Reduction by) {
    return AllReduceOp::create(b, tensor.getType(), tensor, stage.groups, by);
  }

  GraphBuilder b;
  Stage inside, across;
};
} // namespace

std::optional<Stager> Stager::create(CollectiveOpInterface op,
                                     const Machine &machine) {
  auto getHost = [&](int64_t rank) { return machine.getHost(rank); };
  auto groups = op.getRankLists();
  ArrayRef<int64_t> first = groups.front();
  size_t width = first
                     .take_while([&](int64_t rank) {
                       return getHost(rank) == getHost(first.front());
                     })
                     .size();
  if (width == 1 || width == first.size() || first.size() % width != 0)
    return std::nullopt;

  Builder b(op);
  SmallVector<Attribute> rows, columns;
  for (ArrayRef<int64_t> group : groups) {
    SmallVector<SmallVector<int64_t>> down(width);
    while (!group.empty()) {
      ArrayRef<int64_t> row = group.take_front(width);
      group = group.drop_front(width);
      if (!llvm::all_equal(llvm::map_range(row, getHost)))
        return std::nullopt;
      rows.push_back(b.getI64ArrayAttr(row));
      for (auto [column, rank] : llvm::zip_equal(down, row))
        column.push_back(rank);
    }
    for (ArrayRef<int64_t> column : down)
      columns.push_back(b.getI64ArrayAttr(column));
  }
  auto members = static_cast<int64_t>(width);
  return Stager(op, {b.getArrayAttr(rows), members},
                {b.getArrayAttr(columns), std::ssize(first) / members});
}

Value Stager::cut(Value tensor, int64_t axis, int64_t first, int64_t second) {
  SmallVector<int64_t> shape(getShape(tensor));
  shape[axis] /= first * second;
  shape.insert(shape.begin() + axis, {first, second});
  return b.reshape(tensor, shape);
}

Value Stager::widen(Value tensor, Reduction by) {
  Type element = getElementTypeOrSelf(tensor);
  bool rounds = by != Reduction::Min && by != Reduction::Max &&
                (element.isBF16() || element.isF16());
  return rounds ? b.convert(tensor, b.getF32Type()) : tensor;
}

static Type resize(Value tensor, int64_t axis, int64_t size) {
  SmallVector<int64_t> shape(getShape(tensor));
  shape[axis] = size;
  return cast<RankedTensorType>(tensor.getType()).clone(shape);
}

Value Stager::gather(Value tensor, int64_t axis, Stage stage) {
  Type type = resize(tensor, axis, getShape(tensor)[axis] * stage.members);
  return AllGatherOp::create(b, type, tensor, axis, stage.groups);
}

Value Stager::scatter(Value tensor, int64_t axis, Stage stage, Reduction by) {
  Type type = resize(tensor, axis, getShape(tensor)[axis] / stage.members);
  return ReduceScatterOp::create(b, type, tensor, axis, stage.groups, by);
}

Value Stager::rewrite(AllGatherOp op) {
  int64_t axis = op.getAxisAttr().getInt();
  Value column = gather(op.getInput(), axis, across);
  Value whole = gather(cut(column, axis, across.members, 1), axis + 1, inside);
  return b.reshape(whole, getShape(op));
}

Value Stager::rewrite(ReduceScatterOp op) {
  int64_t axis = op.getAxisAttr().getInt();
  Reduction by = op.getReduction();
  Value parts = cut(op.getInput(), axis, across.members, inside.members);
  Value column = scatter(widen(parts, by), axis + 1, inside, by);
  Value own = b.reshape(scatter(column, axis, across, by), getShape(op));
  return b.convert(own, getElementTypeOrSelf(op));
}

Value Stager::rewrite(AllReduceOp op) {
  Reduction by = op.getReduction();
  Type element = getElementTypeOrSelf(op);
  Value wide = widen(op.getInput(), by);
  ArrayRef<int64_t> shape = getShape(op);
  int64_t axis =
      llvm::find_if(shape,
                    [&](int64_t size) { return size % inside.members == 0; }) -
      shape.begin();
  if (axis == std::ssize(shape))
    return b.convert(reduce(reduce(wide, inside, by), across, by), element);
  Value own = reduce(scatter(wide, axis, inside, by), across, by);
  return gather(b.convert(own, element), axis, inside);
}

namespace {
struct SplitHosts : pkb::impl::SplitHostsPassBase<SplitHosts> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    auto split = [&](auto op) {
      // Only a collective can take the operand of several functions.
      if (op.getInput().template getDefiningOp<MergeOp>())
        return;
      if (std::optional<Stager> stager = Stager::create(op, *found)) {
        op.replaceAllUsesWith(stager->rewrite(op));
        op.erase();
      }
    };
    for (Operation &op : llvm::make_early_inc_range(getOperation().getOps()))
      llvm::TypeSwitch<Operation *>(&op)
          .Case<AllGatherOp, AllReduceOp, ReduceScatterOp>(split);
  }
};
} // namespace
