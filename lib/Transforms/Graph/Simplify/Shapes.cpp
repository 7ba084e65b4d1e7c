//===- Shapes.cpp - Chooses the shape to compute each tensor in -----------===//

#include "Shapes.h"
#include "Simplify.h"

#include "pkb/Access.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::pkb;

/// A matrix that no op needs as one stays one if its rows fill tiles, or if it
/// is too small for that to matter.
constexpr int64_t kFullRow = 64;
constexpr int64_t kSmallTensor = 4096;

bool pkb::touchesHugeTensor(Operation *op) {
  auto isHuge = [](Value value) {
    return isTensor(value) && llvm::product_of(getShape(value)) > kMaxAxisSize;
  };
  return llvm::any_of(op->getOperands(), isHuge) ||
         llvm::any_of(op->getResults(), isHuge);
}

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

Shapes::Region &Shapes::Region::getLeader() {
  Region *region = this;
  for (; region->parent; region = region->parent)
    if (region->parent->parent)
      region->parent = region->parent->parent;
  return *region;
}

SmallVector<int64_t> Shapes::Region::getShape() const {
  // Tiles span the last two axes, so an axis of size 1 among them wastes most
  // of a tile, except in a lone row or in what a reduction leaves.
  bool isFit =
      written.size() <= 2 && (claim == Reduction || written.size() < 2 ||
                              written[0] == 1 || written[1] > 1);
  if (claim == Exact || (isFit && cuts.list() == getCuts(written)))
    return llvm::to_vector(written);
  return cuts.getShape(units);
}

Shapes::Region &Shapes::getRegion(Value value) {
  Region *&region = regionOfValue[value];
  if (!region)
    region = &regions.emplace_back(getShape(value));
  return region->getLeader();
}

Shapes::Region &Shapes::getRegion(OpOperand &use) {
  if (!shapeless.contains(use.get()))
    return getRegion(use.get());
  Region *&region = regionOfUse[&use];
  if (!region)
    region = &regions.emplace_back(getShape(use.get()));
  return region->getLeader();
}

void Shapes::unite(Region &one, Region &other) {
  if (&one == &other || !one.cuts.admits(other.cuts))
    return;
  for (auto [region, giver] : {std::pair(&one, &other), {&other, &one}})
    for (int64_t cut : giver->cuts.list())
      if (!region->cuts.contains(cut))
        for (Edge &edge : region->edges)
          pending.emplace_back(edge.to, edge.follow(cut));

  one.cuts.add(other.cuts);
  if (other.edges.size() > one.edges.size())
    std::swap(one.edges, other.edges);
  llvm::move(other.edges, std::back_inserter(one.edges));
  if (other.claim > one.claim) {
    one.claim = other.claim;
    one.written = other.written;
    one.units = other.units;
  }
  one.isViewed |= other.isViewed;
  other.parent = &one;
}

void Shapes::connect(Region &from, Region &to,
                     std::function<int64_t(int64_t)> follow) {
  for (int64_t cut : from.cuts.list())
    pending.emplace_back(&to, follow(cut));
  from.edges.push_back({&to, std::move(follow)});
}

void Shapes::connect(const Stacking &stacking) {
  Region &result = getRegion(stacking.op->getResult(0));
  for (auto [input, side] :
       llvm::zip_equal(stacking.inputs, stacking.inputSides)) {
    connect(getRegion(*input), result,
            [from = side, to = stacking.result](int64_t cut) {
              return from.toSide(cut, to);
            });
    connect(result, getRegion(*input),
            [from = stacking.result, to = side](int64_t cut) {
              return from.toSide(cut, to);
            });
  }
}

void Shapes::spread() {
  for (; !pending.empty(); pending.pop_front()) {
    Region &region = pending.front().first->getLeader();
    int64_t cut = pending.front().second;
    if (cut > 0 && region.cuts.add(cut))
      for (Edge &edge : region.edges)
        pending.emplace_back(edge.to, edge.follow(cut));
  }
}

void Shapes::wish(Region &region, ArrayRef<int64_t> cuts) {
  for (int64_t cut : cuts)
    pending.emplace_back(&region, cut);
  spread();
}

//===----------------------------------------------------------------------===//
// Needs and wishes
//===----------------------------------------------------------------------===//

void Shapes::pin(Region &region, ArrayRef<int64_t> shape) {
  int64_t inner = 1;
  for (int64_t cut : getCuts(shape))
    region.cuts.add(cut, std::exchange(inner, cut));
  region.claim = Region::Exact;
}

void Shapes::collectNeeds(ViewOp view) {
  for (int64_t cut : FlatView(view).getCuts())
    getRegion(view.getResult()).cuts.add(cut);
  getRegion(view.getSourceMutable()).isViewed = true;
}

void Shapes::collectNeeds(const Stacking &stacking) {
  if (isa<CollectiveOpInterface>(stacking.op))
    return;
  for (auto [input, side] :
       llvm::zip_equal(stacking.inputs, stacking.inputSides))
    getRegion(*input).cuts.add(stacking.getNeeds(side));
  Region &result = getRegion(stacking.op->getResult(0));
  result.cuts.add(stacking.getNeeds(stacking.result));
  if (isa<ReduceAxisOp>(stacking.op) && stacking.result.copies == 1) {
    result.claim = Region::Reduction;
    result.units = {stacking.result.at};
  }
}

/// Whether any shape of this operand can be read as the one that `use` takes.
static bool onlyWishes(OpOperand &use) {
  return isa<func::ReturnOp, MergeOp>(use.getOwner()) || readsFromMemory(use);
}

void Shapes::collectNeeds(Operation *op) {
  auto operands = llvm::make_filter_range(
      op->getOpOperands(), [](OpOperand &use) { return isTensor(use.get()); });
  bool isHuge = touchesHugeTensor(op);
  if (!isHuge) {
    if (isSplat(op) ||
        (isa<IotaOp>(op) && getShape(op->getResult(0)).size() == 1) ||
        (isReshape(op) && shapeless.contains(op->getOperand(0)))) {
      shapeless.insert(op->getResult(0));
      return;
    }
    if (isReshape(op))
      return;
    if (isPointwise(op)) {
      for (OpOperand &use : operands)
        unite(getRegion(use), getRegion(op->getResult(0)));
      return;
    }
    if (auto view = dyn_cast<ViewOp>(op))
      return collectNeeds(view);
    if (std::optional<Stacking> stacking = Stacking::get(op))
      return collectNeeds(*stacking);
  }
  for (OpOperand &use : operands)
    if (!onlyWishes(use))
      pin(getRegion(use), getShape(use.get()));
  for (Value result : llvm::make_filter_range(op->getResults(), isTensor))
    pin(getRegion(result), getShape(result));
}

void Shapes::grantWishes(Block &body) {
  for (Operation &op : body) {
    if (touchesHugeTensor(&op))
      continue;
    if (isa<CollectiveOpInterface>(op)) {
      Stacking stacking = *Stacking::get(&op);
      connect(stacking);
      for (auto [input, side] :
           llvm::zip_equal(stacking.inputs, stacking.inputSides))
        wish(getRegion(*input), stacking.getNeeds(side).list());
    } else if (auto view = dyn_cast<ViewOp>(op); view && !view.isReshape()) {
      SmallVector<int64_t> cuts = getCuts(getShape(view.getSource()));
      FlatView flat(view);
      llvm::erase_if(cuts, [&](int64_t cut) { return flat.crosses(cut); });
      wish(getRegion(view.getSourceMutable()), cuts);
    }
  }

  // Only the whole of an operand's shape would save its reshape.
  for (Operation &op : body) {
    for (OpOperand &use : op.getOpOperands()) {
      if (!isTensor(use.get()) || !readsFromMemory(use))
        continue;
      SmallVector<int64_t> cuts = getCuts(getShape(use.get()));
      if (llvm::includes(cuts, getRegion(use).cuts.list()))
        wish(getRegion(use), cuts);
    }
  }

  for (Region &region : regions) {
    ArrayRef<int64_t> shape = region.written;
    if (!region.parent && !region.isViewed && shape.size() == 2 &&
        region.cuts.list().size() == 2 &&
        (shape[1] % kFullRow == 0 || shape[0] * shape[1] < kSmallTensor))
      wish(region, shape[1]);
  }
}

/// Whether `reshape` takes a product to concats, which read it from memory. Its
/// rows would only get in the way of what follows them.
static bool isStoredAnyway(Operation *reshape) {
  return getBase(reshape->getResult(0)).getDefiningOp<GemmOp>() &&
         llvm::all_of(reshape->getUsers(), llvm::IsaPred<tensor::ConcatOp>);
}

Shapes::Shapes(Block &body) {
  shapeless.insert_range(body.getArguments());
  for (Operation &op : body)
    collectNeeds(&op);

  for (Operation &op : body) {
    if (touchesHugeTensor(&op) || isa<CollectiveOpInterface>(op))
      continue;
    if (auto view = dyn_cast<ViewOp>(op); view && !view.isReshape())
      connect(
          getRegion(view.getSourceMutable()), getRegion(view.getResult()),
          [flat = FlatView(view)](int64_t cut) { return flat.follow(cut); });
    else if (std::optional<Stacking> stacking = Stacking::get(&op))
      connect(*stacking);
  }
  spread();

  for (Operation &op : body) {
    if (isReshape(&op) && !shapeless.contains(op.getResult(0)) &&
        !isStoredAnyway(&op)) {
      unite(getRegion(op.getOpOperand(0)), getRegion(op.getResult(0)));
      spread();
    }
  }
  grantWishes(body);
}
