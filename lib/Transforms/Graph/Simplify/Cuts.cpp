//===- Cuts.cpp - Shapes and views, in terms of row-major order -----------===//

#include "Cuts.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;

/// The cut outside `axis`.
static int64_t getCut(ArrayRef<int64_t> shape, uint64_t axis) {
  return llvm::product_of(shape.drop_front(axis));
}

SmallVector<int64_t> pkb::getCuts(ArrayRef<int64_t> shape) {
  SmallVector<int64_t> cuts{1};
  for (int64_t size : llvm::reverse(shape))
    if (size > 1)
      cuts.push_back(cuts.back() * size);
  return cuts;
}

bool pkb::isReshape(Operation *op) {
  auto view = dyn_cast_if_present<ViewOp>(op);
  return view ? view.isReshape() : isa_and_present<ReshapeOp>(op);
}

//===----------------------------------------------------------------------===//
// Cuts
//===----------------------------------------------------------------------===//

bool Cuts::admits(int64_t cut, int64_t grain) const {
  return cut <= grains.rbegin()->first && llvm::all_of(grains, [&](auto known) {
           auto [other, otherGrain] = known;
           return other == cut ||
                  (other < cut ? grain % other : otherGrain % cut) == 0;
         });
}

bool Cuts::admits(const Cuts &other) const {
  return llvm::all_of(other.grains,
                      [&](auto cut) { return admits(cut.first, cut.second); });
}

bool Cuts::add(int64_t cut, int64_t grain) {
  if (!admits(cut, grain))
    return false;
  auto [known, isNew] = grains.emplace(cut, grain);
  known->second = std::gcd(known->second, grain);
  return isNew;
}

void Cuts::add(const Cuts &other) {
  for (auto [cut, grain] : other.grains)
    add(cut, grain);
}

SmallVector<int64_t> Cuts::list() const {
  return llvm::to_vector_of<int64_t>(llvm::make_first_range(grains));
}

SmallVector<int64_t> Cuts::getShape(ArrayRef<int64_t> units) const {
  SmallVector<int64_t> shape;
  int64_t outer = grains.rbegin()->first;
  for (auto [cut, grain] : llvm::reverse(grains)) {
    if (cut < outer)
      shape.push_back(std::exchange(outer, cut) / cut);
    if (llvm::is_contained(units, cut))
      shape.push_back(1);
  }
  return shape;
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

FlatView::FlatView(const Placement &place) : offset(place.offset) {
  for (auto [size, stride] :
       llvm::reverse(llvm::zip_equal(place.shape, place.strides))) {
    if (!runs.empty() && stride == runs.back().size * runs.back().stride)
      runs.back().size *= size;
    else if (size > 1)
      runs.push_back({size, stride});
  }
}

FlatView::FlatView(ViewOp view)
    : FlatView(Placement::rowMajor(getShape(view.getSource())).view(view)) {}

SmallVector<int64_t> FlatView::getCuts() const {
  SmallVector<int64_t> cuts{1};
  for (Run run : runs)
    cuts.push_back(cuts.back() * run.size);
  return cuts;
}

bool FlatView::crosses(int64_t cut) const {
  int64_t last = offset % cut;
  for (Run run : runs)
    if (run.stride % cut != 0)
      last += (run.size - 1) * run.stride;
  return last >= cut;
}

int64_t FlatView::follow(int64_t cut) const {
  for (auto [run, inner] : llvm::zip(runs, getCuts()))
    if (run.stride > 0 && run.stride < cut && cut % run.stride == 0 &&
        run.size % (cut / run.stride) == 0)
      return inner * (cut / run.stride);
  return 0;
}

Value FlatView::build(GraphBuilder &b, Value source,
                      ArrayRef<int64_t> shape) const {
  FlatView fine = *this;
  fine.runs.clear();
  const Run *run = runs.begin();
  int64_t taken = 1;
  for (int64_t size : llvm::reverse(shape)) {
    fine.runs.push_back({size, size == 1 ? 0 : run->stride * taken});
    taken *= size;
    if (size > 1 && taken == run->size) {
      ++run;
      taken = 1;
    }
  }

  SmallVector<int64_t> cuts = pkb::getCuts(getShape(source));
  Cuts kept(cuts.back());
  for (int64_t cut : cuts)
    if (!fine.crosses(cut))
      kept.add(cut);
  if (kept.list() != cuts)
    source = b.reshape(source, kept.getShape());

  ArrayRef<int64_t> from = getShape(source);
  SmallVector<int64_t> offsets, axes, steps;
  for (auto [axis, size] : llvm::enumerate(from))
    offsets.push_back(offset / getCut(from, axis + 1) % size);
  for (auto [size, stride] : llvm::reverse(fine.runs)) {
    int64_t axis = -1;
    while (stride > 0 && getCut(from, axis + 1) > stride)
      ++axis;
    axes.push_back(axis);
    steps.push_back(stride / getCut(from, axis + 1));
  }
  return b.view(source, shape, offsets, axes, steps);
}

//===----------------------------------------------------------------------===//
// Stackings
//===----------------------------------------------------------------------===//

int64_t Stacking::Side::toPart(int64_t cut) const {
  if (cut <= at)
    return at % cut == 0 ? cut : 0;
  return cut % getBlock() == 0 ? cut / copies : 0;
}

int64_t Stacking::Side::toSide(int64_t cut, Side other) const {
  if (cut == at && cut == other.at && copies > 1)
    return cut;
  return other.fromPart(toPart(cut));
}

/// The attributes that name the axis of the operand and of the result.
static std::pair<StringRef, StringRef> getAxisNames(Operation *op) {
  if (isa<AllToAllOp>(op))
    return {"split_axis", "concat_axis"};
  if (isa<tensor::ConcatOp>(op))
    return {"dim", "dim"};
  if (isa<AllReduceOp, BroadcastOp, PermuteOp, ReduceOp>(op))
    return {};
  return {"axis", "axis"};
}

/// Whether `op` is a reduction or cumsum that would keep its direction.
static bool runsAlongLines(Operation *op) {
  if (auto cumsum = dyn_cast<CumsumOp>(op))
    return cumsum.getAxis() + 1 == getShape(cumsum).size();
  auto reduce = dyn_cast<ReduceAxisOp>(op);
  return reduce && (reduce.isAlongRows() || getShape(reduce).back() > 1);
}

std::optional<Stacking> Stacking::get(Operation *op) {
  if (!isa<CollectiveOpInterface, ShardOp, tensor::ConcatOp>(op) &&
      !runsAlongLines(op))
    return std::nullopt;
  auto merge = op->getOperand(0).getDefiningOp<MergeOp>();
  auto exchange = dyn_cast<AllToAllOp>(op);
  Stacking stacking{.op = op};
  stacking.counts = runsAlongLines(op) || (exchange && exchange.getSizes());
  for (OpOperand &input : (merge ? merge : op)->getOpOperands())
    stacking.inputs.push_back(&input);

  ArrayRef<int64_t> from = getShape(op->getOperand(0));
  ArrayRef<int64_t> to = getShape(op->getResult(0));
  auto [operandName, resultName] = getAxisNames(op);
  if (operandName.empty()) {
    stacking.partElements = getCut(from, 0);
    stacking.operand = stacking.result = {stacking.partElements, 1};
    stacking.inputSides.assign(stacking.inputs.size(), stacking.operand);
    return stacking;
  }

  int64_t split = op->getAttrOfType<IntegerAttr>(operandName).getInt();
  int64_t concat = op->getAttrOfType<IntegerAttr>(resultName).getInt();
  SmallVector<int64_t> part(from);
  if (stacking.counts) {
    part[split] = 1;
  } else if (exchange) {
    part[split] /= exchange.getGroupSize();
  } else {
    part[split] = to[split];
    for (OpOperand *input : stacking.inputs)
      part[split] = std::gcd(part[split], getShape(input->get())[split]);
  }
  auto getSide = [&](ArrayRef<int64_t> shape, int64_t axis) {
    return Side{getCut(part, axis), shape[axis] / part[axis]};
  };
  stacking.partElements = getCut(part, 0);
  stacking.operand = getSide(from, split);
  stacking.result = getSide(to, concat);
  for (OpOperand *input : stacking.inputs)
    stacking.inputSides.push_back(getSide(getShape(input->get()), split));
  return stacking;
}

Cuts Stacking::getNeeds(Side side) const {
  Cuts needs(partElements * side.copies);
  needs.add(side.getBlock(), side.at);
  needs.add(side.fromPart(operand.at));
  needs.add(side.fromPart(result.at));
  if (counts)
    needs.add(side.at, runsAlongLines(op) ? 1 : side.at);
  return needs;
}

Value Stacking::build(GraphBuilder &b, ValueRange values, Side side,
                      ArrayRef<int64_t> cuts) const {
  Cuts chosen = getNeeds(side), partCuts(partElements);
  for (int64_t cut : cuts)
    chosen.add(cut);
  for (int64_t cut : chosen.list())
    partCuts.add(side.toPart(cut));

  // The copies are stacked on an axis of size 1, or else on the outermost axis
  // inside their cut. Either is the first axis that the cut is outside of.
  SmallVector<int64_t> units;
  if (counts || (side.copies > 1 && chosen.contains(side.at)))
    units.push_back(side.at);
  if (operand.at == 1 || result.at == 1)
    units.push_back(1);
  SmallVector<int64_t> part = partCuts.getShape(units);
  auto getAxis = [&](Side stack) {
    int64_t axis = 0;
    while (getCut(part, axis) != stack.at)
      ++axis;
    return axis;
  };
  auto getType = [&](Side stack) {
    SmallVector<int64_t> shape(part);
    shape[getAxis(stack)] *= stack.copies;
    return RankedTensorType::get(shape, getElementTypeOrSelf(values.front()));
  };

  SmallVector<Value> operands;
  for (auto [value, stack] : llvm::zip_equal(values, inputSides))
    operands.push_back(b.reshape(value, getType(stack).getShape()));
  if (auto merge = op->getOperand(0).getDefiningOp<MergeOp>())
    operands = {MergeOp::create(b, merge.getLoc(), getType(operand), operands,
                                merge.getRanks())};
  Operation *clone = b.clone(*op);
  clone->setOperands(operands);
  clone->getResult(0).setType(getType(result));
  if (auto [operandName, resultName] = getAxisNames(op); !operandName.empty()) {
    clone->setAttr(operandName, b.getI64IntegerAttr(getAxis(operand)));
    clone->setAttr(resultName, b.getI64IntegerAttr(getAxis(result)));
  }
  return clone->getResult(0);
}
