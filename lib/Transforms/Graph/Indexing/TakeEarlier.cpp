//===- TakeEarlier.cpp - Computes only the elements that are taken --------===//

#include "TakeEarlier.h"

#include "../Simplify/Simplify.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

/// The one operand of `tensor`'s op that varies along `axis`, if the op is
/// pointwise and has just one.
static Value findVarying(Value tensor, int64_t axis) {
  Operation *op = tensor.getDefiningOp();
  if (!op || !isPointwise(op))
    return nullptr;
  SetVector<Value> varying;
  for (Value operand : op->getOperands())
    if (variesAlong(operand, axis))
      varying.insert(operand);
  return varying.size() == 1 ? varying.front() : nullptr;
}

static unsigned countStoredBits(Value tensor) {
  return isa<BlockArgument>(getBase(tensor))
             ? 0
             : getElementTypeOrSelf(tensor).getIntOrFloatBitWidth();
}

Value pkb::takeEarlier(TakeOp take) {
  constexpr int64_t kLeastSaving = 8;
  int64_t axis = take.getAxisAttr().getInt(), size = getShape(take)[axis];
  if (size * kLeastSaving > getShape(take.getInput())[axis])
    return nullptr;

  SmallVector<Value> line{take.getInput()};
  while (Value earlier = findVarying(line.back(), axis))
    line.push_back(earlier);
  Value *best = std::ranges::min_element(line, {}, countStoredBits);
  if (best == line.begin())
    return nullptr;

  GraphBuilder b(take.getLoc(), take);
  Value taken =
      TakeOp::create(b, take.getType().clone(getElementTypeOrSelf(*best)),
                     *best, take.getIndices(), axis);
  for (; best != line.begin(); --best) {
    Operation *op = best[-1].getDefiningOp();
    taken = b.repeat(op, llvm::map_to_vector(op->getOperands(), [&](Value in) {
                       return in == *best ? taken : b.slice(in, axis, 0, size);
                     }));
  }
  return taken;
}
