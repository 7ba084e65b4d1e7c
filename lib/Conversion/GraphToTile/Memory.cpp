//===- Memory.cpp - Where a fused graph's tensors live --------------------===//

#include "Memory.h"

using namespace mlir;
using namespace mlir::pkb;

Memory::Memory(func::FuncOp function, Declarations &declarations,
               bool isPaced) {
  auto declare = [&](Value value, tile::Space space, int64_t index) {
    auto type = cast<RankedTensorType>(value.getType());
    tile::BufferOp buffer = declarations.addBuffer(
        value.getLoc(), stringifySpace(space) + Twine(index), space, index,
        type.getNumElements(), type.getElementType());
    SmallVector<int64_t> products = getSuffixProducts(type.getShape());
    return Storage{buffer, llvm::to_vector(type.getShape()),
                   llvm::to_vector(llvm::drop_begin(products)), 0};
  };
  for (BlockArgument argument : function.getArguments())
    arguments.push_back(
        declare(argument, tile::Space::Argument, argument.getArgNumber()));
  for (OpOperand &use : function.front().getTerminator()->getOpOperands()) {
    auto result = cast<OpResult>(use.get());
    auto inner = cast<OpResult>(cast<KernelOp>(result.getOwner())
                           .getBody()
                           ->getTerminator()
                           ->getOperand(result.getResultNumber()));
    Value root = cast<PhaseOp>(inner.getOwner()).getRoot(inner.getResultNumber());
    results[inner].push_back(
        declare(root, tile::Space::Result, use.getOperandNumber()));
  }
  function.walk([&](SendOp send) {
    channels[send] = std::make_unique<Channel>(send, declarations, isPaced);
    if (send.getInPlace())
      channels[send]->deliverOwnPartTo(getResults(findReturningPhase(send).getResult(0)));
  });
}

const Storage &Memory::getStorage(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return arguments[argument.getArgNumber()];
  return getChannel(value.getDefiningOp<ReceiveOp>()).getStorage();
}
