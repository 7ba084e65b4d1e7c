//===- Announcements.cpp - Telling peers that they may put ----------------===//

#include "Lowering.h"

using namespace mlir;
using namespace mlir::pkb;

void pkb::emitAnnouncements(KernelEmitter &b, KernelOp kernel) {
  SmallVector<Channel *> channels;
  kernel.walk([&](SendOp send) {
    if (b.memory.getChannel(send).hasPuts())
      channels.push_back(&b.memory.getChannel(send));
  });
  if (channels.empty())
    return;
  PhaseOp first = *kernel.getOps<PhaseOp>().begin();
  b.work(first.getAnchor() == Anchor::Relay ? Job::Relay : Job::Compute,
         getWarps(first), b.addQueue(1), [&](Int) {
           for (Channel *channel : channels)
             channel->announce(b);
         });
}
