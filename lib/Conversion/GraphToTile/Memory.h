//===- Memory.h - Where a fused graph's tensors live ------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_MEMORY_H
#define PKB_CONVERSION_GRAPHTOTILE_MEMORY_H

#include "Channel.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::pkb {

/// Where the tensors of a fused graph live in its program.
class Memory {
public:
  Memory(func::FuncOp function, Declarations &declarations, bool isPaced);

  Channel &getChannel(SendOp send) { return *channels.at(send); }
  Channel &getChannel(ReceiveOp receive) {
    return getChannel(receive.getSender());
  }
  /// The storage of an argument, or of what a channel without a sum delivers.
  const Storage &getStorage(Value value);
  /// The function's results that a phase's `result` is, in the shape of its root.
  ArrayRef<Storage> getResults(Value result) { return results[result]; }

private:
  SmallVector<Storage, 0> arguments;
  DenseMap<Value, SmallVector<Storage, 0>> results;
  DenseMap<Operation *, std::unique_ptr<Channel>> channels;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_MEMORY_H
