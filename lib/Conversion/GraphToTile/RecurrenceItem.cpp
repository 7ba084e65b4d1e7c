//===- RecurrenceItem.cpp - Some rows of a recurrence, through all time ---===//
//
// The states stay in registers, and each step loads the inputs of the next:
//
//   load the states
//   for each step:  evaluate the body on tiles, and write the outputs
//   write the last states
//
//===----------------------------------------------------------------------===//

#include "Combine.h"
#include "EarlyLoads.h"
#include "Expression.h"
#include "MapPhase.h"
#include "Operands.h"

#include "pkb/GraphBuilder.h"

using namespace mlir;
using namespace mlir::pkb;
using Values = Emitter::Values;

/// From the domain to a tensor, which is repeated along its shorter axes.
static IndexMap getMap(RecurrenceOp op, Value tensor) {
  IndexMap map = IndexMap::identity(op.getDomain().size());
  for (int64_t &axis : map.axes)
    if (getShape(tensor)[axis] < op.getDomain()[axis])
      axis = -1;
  return map;
}

/// Gives a tile for each result. `arguments` has one for each operand.
static Values evaluateBody(KernelEmitter &b, RecurrenceOp op,
                           ValueRange arguments, const Box &box) {
  Expression expression(b, box);
  for (auto [argument, tile] :
       llvm::zip_equal(op.getBody()->getArguments(), arguments))
    expression.bind(argument, tile);
  for (ReduceRowOp reduce : op.getOps<ReduceRowOp>()) {
    Value terms = clipTerms(b, reduce.getKind(), /*alongRows=*/true,
                            expression.evaluateWide(reduce.getSource()), box);
    expression.bind(reduce,
                    reduceTile(b, reduce.getKind(), /*alongRows=*/true, terms));
  }
  Values results;
  for (auto [result, element] :
       llvm::zip_equal(op.getResults(), op.getBody()->back().getOperands()))
    results.push_back(
        widenTile(b, expression.evaluate(element),
                  getMap(op, result).apply(box).getType(element.getType())));
  return results;
}

void pkb::emitRecurrence(KernelEmitter &b, PhaseOp phase, const Footprint &item,
                         Sinks &sinks, const Box &first) {
  RecurrenceOp op = getRecurrence(phase);
  sinks.awaitRoom();
  awaitSources(b, phase, item);
  for (Value operand : op.getOperands())
    awaitOperand(b, operand, getMap(op, operand).apply(item));

  auto load = [&](ValueRange operands, const Box &box) -> Values {
    return llvm::map_to_vector(operands, [&](Value operand) {
      return locateOperand(b.memory, operand)
          .load(b, getMap(op, operand).apply(box));
    });
  };
  auto write = [&](ValueRange results, ValueRange tiles, const Box &box,
                   bool inTime) {
    Expression expression(b, box);
    for (auto [result, tile] : llvm::zip_equal(results, tiles))
      expression.bind(result, tile);
    auto isDue = [&](unsigned root) {
      return llvm::is_contained(phase.getFrame(root), 0) == inTime;
    };
    sinks.write(llvm::filter_to_vector(llvm::seq(phase.getNumResults()), isDue),
                expression);
  };

  auto advance = [&](Int count, ValueRange states) {
    Box box =
        first.shift(0, op.getReverse() ? op.getSteps() - 1 - count : count);
    Values tiles(states);
    tiles.append(load(op.getInputs(), box));
    tiles = evaluateBody(b, op, tiles, box);
    write(op.getOutputs(), ValueRange(tiles).drop_front(states.size()), box,
          /*inTime=*/true);
    tiles.truncate(states.size());
    return tiles;
  };
  Values states = load(op.getStates(), first);
  states = loadAhead(
      b, [&] { return b.forRange(0, op.getSteps(), states, advance); });
  write(op.getLastStates(), states, first, /*inTime=*/false);
}
