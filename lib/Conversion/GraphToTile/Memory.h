//===- Memory.h - Where a fused graph's tensors live ------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_MEMORY_H
#define PKB_CONVERSION_GRAPHTOTILE_MEMORY_H

#include "Sender.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <deque>

namespace mlir::pkb {

/// What a kernel tells and awaits on behalf of its channels, besides chunks.
struct Handshakes {
  /// One announcement serves all the kernel's puts within the same groups.
  struct Announcement {
    tile::FlagsOp ready;
    SmallVector<const Links *> sends;
  };

  SmallVector<Announcement, 1> announcements;
  /// The channels whose use ends here, and that outlast some rank's receivers.
  SmallVector<const Channel *> lingering;
};

/// Where the tensors of a fused graph live in its program.
class Memory {
public:
  Memory(func::FuncOp function, Declarations &declarations, bool isPaced);

  Sender &getSender(SendOp send) { return senders.at(send); }
  Channel &getChannel(SendOp send) { return *channelOfSend.at(send); }
  Channel &getChannel(ReceiveOp receive) {
    return getChannel(receive.getSender());
  }
  const Handshakes &getHandshakes(KernelOp kernel) {
    return handshakes[kernel];
  }

  /// The storage of an argument, or of what a channel without a sum delivers.
  const Storage &getStorage(Value value);
  /// The function's results that a phase's `result` is, in its root's shape.
  ArrayRef<Storage> getResults(Value result) { return results[result]; }

private:
  void declareSignature(func::FuncOp function, Declarations &declarations);
  void openChannel(SendOp send, Declarations &declarations, bool isPaced);
  /// The flags that say when the puts of `links` may start.
  tile::FlagsOp getReady(const Channel &channel, const Links &links,
                         Declarations &declarations);

  SmallVector<Storage, 0> arguments;
  DenseMap<Value, SmallVector<Storage, 0>> results;
  std::deque<Channel> channels;
  DenseMap<Operation *, Channel *> channelOfSend;
  DenseMap<Operation *, Sender> senders;
  DenseMap<Operation *, Handshakes> handshakes;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_MEMORY_H
