//===- Results.cpp - The ops that only a result needs ---------------------===//

#include "Results.h"

#include "../Simplify/Simplify.h"
#include "Loop.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

using namespace mlir;
using namespace mlir::pkb;

bool pkb::renamesResult(Operation *op) {
  return isa_and_present<ReshapeOp>(op) &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<func::ReturnOp>);
}

bool pkb::isLargeLeaf(GemmOp gemm) {
  constexpr int64_t kLargeBytes = 4 << 20;
  return llvm::all_of(gemm->getUsers(),
                      [](Operation *user) {
                        return isa<func::ReturnOp>(user) || renamesResult(user);
                      }) &&
         llvm::any_of(gemm->getOperands().take_front(2), [](Value factor) {
           Value base = getBase(factor);
           return base.getDefiningOp<ReceiveOp>() &&
                  countBytes(base) >= kLargeBytes;
         });
}

void pkb::separateReshapedResults(func::FuncOp function) {
  Operation *terminator = function.front().getTerminator();
  OpBuilder builder(terminator);
  for (OpOperand &use : terminator->getOpOperands()) {
    Value root = use.get();
    while (root.getDefiningOp<ReshapeOp>() ||
           (root.getDefiningOp<ViewOp>() &&
            root.getDefiningOp<ViewOp>().isReshape()))
      root = root.getDefiningOp()->getOperand(0);
    // What only arrives can be copied in any shape.
    if (auto receive = root.getDefiningOp<ReceiveOp>();
        receive && hasTinyMatrices(getShape(root)) && !feedsTensorCores(root) &&
        receive.getType().getNumElements() <= kMaxAxisSize)
      root = ReshapeOp::create(
          builder, root.getLoc(),
          receive.getType().clone(receive.getType().getNumElements()), root);
    if (root != use.get())
      use.set(ReshapeOp::create(builder, use.get().getLoc(),
                                use.get().getType(), root));
  }
}
