//===- MapItem.cpp - One item of a phase without products -----------------===//
//
// An item waits for its sources, takes its tile through registers in steps, and
// publishes it. A strip is the steps that cover the same lines:
//
//   for each strip:
//     for each sweep:
//       for each step:  accumulate pointwise, and write what is ready
//       reduce across threads
//     write the results that have one element for each line
//   reduce and write those that combine the lines
//
// If one step holds whole lines, all sweeps share its loads and its values.
//
//===----------------------------------------------------------------------===//

#include "Bands.h"
#include "Combine.h"
#include "EarlyLoads.h"
#include "Expression.h"
#include "Indexing.h"
#include "MapPhase.h"
#include "Padding.h"
#include "Sweeps.h"

#include "pkb/Access.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

using Values = Emitter::Values;

static Value reduceTile(Emitter &b, ReduceAxisOp op, Value tile) {
  return reduceTile(b, op.getKind(), op.isAlongRows(), tile);
}

namespace {
class Item {
public:
  Item(KernelEmitter &b, PhaseOp phase, Footprint footprint, Sinks &sinks,
       ArrayRef<int64_t> step, tile::LayoutAttr layout)
      : b(b), phase(phase), footprint(std::move(footprint)), sinks(sinks),
        step{step[0], step[1]}, layout(layout), sweeps(phase),
        side(sweeps.side) {}

  void emit();

private:
  RankedTensorType getStepType(Value like) const {
    return RankedTensorType::get({footprint.size() > 1 ? step[0] : 1, step[1]},
                                 getElementTypeOrSelf(like), layout);
  }
  Int countSteps(int along) const;
  Box getBox(Int strip, Int index) const;
  Values loop(Int count, ValueRange inits, bool isInnermost,
              function_ref<Values(Int, ValueRange)> body);

  Value getTerms(ReduceAxisOp op, Expression &expression);
  Value scan(Operation *op, Expression &expression, Value carry);
  Values emitHeldStrip(Int strip, ValueRange across);
  void emitLongStrip(Int strip);
  void emitStrips();

  KernelEmitter &b;
  PhaseOp phase;
  Footprint footprint;
  Sinks &sinks;
  std::array<int64_t, 2> step;
  tile::LayoutAttr layout;
  Sweeps sweeps;
  int side;
};
} // namespace

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

Int Item::countSteps(int along) const {
  int64_t axis = std::ssize(footprint) - 2 + along;
  if (axis < 0 || std::min(footprint[axis].bound,
                           PhaseOp(phase).getShape()[axis]) <= step[along])
    return 1;
  return ceilDiv(footprint[axis].size, step[along]);
}

/// The window ends with the item, whose tile need not be of whole steps.
Box Item::getBox(Int strip, Int index) const {
  Footprint piece = footprint;
  for (auto [along, span] : llvm::zip(std::array{1, 0}, llvm::reverse(piece))) {
    Int skipped = (along == side ? index : strip) * step[along];
    span = {span.first + skipped,
            span.size.isMultipleOf(step[along]) ? step[along]
                                                : span.size - skipped,
            step[along]};
  }
  return {piece, step, layout};
}

Values Item::loop(Int count, ValueRange inits, bool isInnermost,
                  function_ref<Values(Int, ValueRange)> body) {
  auto emit = [&] { return b.forRange(0, count, inits, body); };
  if (isInnermost && phase.getStages() > 1U && count.getConstant() != 1)
    return loadAhead(b, emit);
  return emit();
}

/// A step's elements of the source.
Value Item::getTerms(ReduceAxisOp op, Expression &expression) {
  Value terms =
      widenTile(b, expression.evaluate(op.getSource()), getStepType(op));
  return clipTerms(b, op.getKind(), op.isAlongRows(), terms,
                   expression.getBox());
}

/// `carry` is the sum of the steps before, if there are any. Returns the next.
Value Item::scan(Operation *op, Expression &expression, Value carry) {
  if (auto sort = dyn_cast<pkb::ArgsortOp>(op)) {
    expression.bind(sort, emitArgsort(expression, sort, expression.getBox()));
    return nullptr;
  }
  RankedTensorType type = getStepType(op->getResult(0));
  Value terms = widenTile(b, expression.evaluate(op->getOperand(0)), type);
  Value sums = tile::ScanOp::create(b, terms);
  if (carry) {
    Value total = tile::ReduceOp::create(b, tile::Combiner::Sum,
                                         tile::Lines::Rows, terms);
    sums = combine(b, Reduction::Sum, widenTile(b, carry, type), sums);
    carry = combine(b, Reduction::Sum, carry, total);
  }
  expression.bind(op->getResult(0), sums);
  return carry;
}

//===----------------------------------------------------------------------===//
// Strips
//===----------------------------------------------------------------------===//

Values Item::emitHeldStrip(Int strip, ValueRange across) {
  Expression expression(b, getBox(strip, 0));
  DenseSet<Operation *> scanned;
  Values next;
  for (Sweep &sweep : sweeps.list) {
    for (Operation *op : sweep.scans)
      if (scanned.insert(op).second)
        scan(op, expression, nullptr);
    sinks.write(sweep.results, expression);
    for (ReduceAxisOp op : sweep.across)
      next.push_back(combine(b, op.getKind(), across[next.size()],
                             getTerms(op, expression)));
    // Reductions that follow each other share a barrier.
    Values terms = llvm::map_to_vector(
        sweep.along, [&](ReduceAxisOp op) { return getTerms(op, expression); });
    for (auto [op, tile] : llvm::zip_equal(sweep.along, terms))
      expression.bind(op, reduceTile(b, op, tile));
  }
  sinks.write(sweeps.perLine, expression);
  return next;
}

void Item::emitLongStrip(Int strip) {
  SmallVector<std::pair<Value, Value>> reduced;
  auto bindReduced = [&](Expression &expression) {
    for (auto [value, tile] : reduced)
      expression.bind(value, tile);
  };
  for (Sweep &sweep : sweeps.list) {
    Values inits;
    for (ReduceAxisOp op : sweep.along)
      inits.push_back(getIdentity(b, op.getKind(), getStepType(op)));
    for (Operation *op : sweep.scans) {
      RankedTensorType type = getStepType(op->getResult(0));
      auto carry = RankedTensorType::get(
          {type.getDimSize(0), 1}, type.getElementType(), type.getEncoding());
      inits.push_back(getIdentity(b, Reduction::Sum, carry));
    }

    Values accumulated =
        loop(countSteps(side), inits, true, [&](Int index, ValueRange carried) {
          Expression expression(b, getBox(strip, index));
          bindReduced(expression);
          Values next(carried);
          loadFirst(b, phase.getStages() != 1U, [&] {
            for (auto [op, carry] : llvm::zip_equal(
                     sweep.scans, llvm::drop_begin(next, sweep.along.size())))
              carry = scan(op, expression, carry);
            for (auto [op, sum] : llvm::zip(sweep.along, next))
              sum = combine(b, op.getKind(), sum, getTerms(op, expression));
            sinks.write(sweep.results, expression);
          });
          return next;
        });
    for (auto [op, tile] : llvm::zip(sweep.along, accumulated))
      reduced.emplace_back(op, reduceTile(b, op, tile));
  }
  Expression expression(b, getBox(strip, 0));
  bindReduced(expression);
  sinks.write(sweeps.perLine, expression);
}

void Item::emit() {
  LimitOp limit = findLimit(phase);
  DenseI64ArrayAttr padded = phase.getPaddedAxisAttr();
  if (!limit && !padded && countSteps(0).getConstant() == 1 &&
      countSteps(1).getConstant() == 1)
    sinks.awaitRoomLate();
  else
    sinks.awaitRoom();
  awaitSources(b, phase, footprint);
  if (!limit && !padded)
    return emitStrips();

  int64_t axis = limit ? limit.getAxis() : padded[0];
  footprint = limit
                  ? clipToLimit(b, phase, footprint,
                                layout.getWarpRows() * layout.getWarpColumns())
                  : clipToCount(b, phase, footprint);
  // An item of padding alone must still give its sums along that axis.
  if (llvm::any_of(llvm::seq(phase.getNumResults()), [&](unsigned result) {
        return !findInRoot(phase, result, axis);
      }))
    footprint[axis].size = max(footprint[axis].size, 1);
  b.when(b.less(0, footprint[axis].size), [&] { emitStrips(); });
}

void Item::emitStrips() {
  if (countSteps(side).getConstant() != 1)
    return b.forRange(0, countSteps(1 - side),
                      [&](Int strip) { emitLongStrip(strip); });

  SmallVector<ReduceAxisOp> across;
  for (Sweep &sweep : sweeps.list)
    llvm::append_range(across, sweep.across);
  Values inits = llvm::map_to_vector(across, [&](ReduceAxisOp op) {
    return getIdentity(b, op.getKind(), getStepType(op));
  });
  Values accumulated = loop(
      countSteps(1 - side), inits, true, [&](Int strip, ValueRange carried) {
        Values next;
        loadFirst(b, phase.getStages() != 1U,
                  [&] { next = emitHeldStrip(strip, carried); });
        return next;
      });
  Expression expression(b, getBox(0, 0));
  for (auto [op, tile] : llvm::zip_equal(across, accumulated))
    expression.bind(op, reduceTile(b, op, tile));
  sinks.write(sweeps.perItem, expression);
}

void pkb::emitMapItem(KernelEmitter &b, PhaseOp phase, Int item,
                      ArrayRef<int64_t> warps, ArrayRef<int64_t> step,
                      std::optional<Int> target) {
  Footprint footprint = locateItem(b, phase, item);
  Sinks sinks(b, phase, footprint, target);
  ArrayRef<int64_t> lanes = *phase.getLanes();
  auto layout = tile::LayoutAttr::get(b.getContext(), warps[0], warps[1],
                                      lanes[0], lanes[1], getVector(phase));
  if (phase.getAnchor() == Anchor::Recurrence)
    emitRecurrence(b, phase, footprint, sinks,
                   Box(footprint, {step[0], step[1]}, layout));
  else
    Item(b, phase, footprint, sinks, step, layout).emit();
  sinks.publish();
}
