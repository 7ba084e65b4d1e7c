//===- Announcements.cpp - When peers may put, and when they have ---------===//
//
// A put must fall between the start of the receiver's kernel that sends, and
// the end of its last kernel that receives, since the memory has other uses
// outside. The announcement sees to the first bound. Reading a chunk sees to
// the second, so only chunks that a rank may never read need a wait of their
// own. So do the peers' loads of a gather that is pulled.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

using namespace mlir;
using namespace mlir::pkb;

/// The members that wait for an announcement from `rank`.
static Interval getAudience(const Handshakes::Announcement &announcement,
                            int64_t rank) {
  Interval audience;
  for (const Links *links : announcement.sends)
    audience = audience.hull(links->getSources(rank));
  return audience;
}

/// Adds an item that all ranks run, on the warps of `phase`.
static void addItem(KernelEmitter &b, PhaseOp phase,
                    function_ref<void()> body) {
  b.work(getJob(phase), getWarps(phase), b.addQueue(1), [&](Int) { body(); });
}

void pkb::emitAnnouncements(KernelEmitter &b, KernelOp kernel) {
  const auto &announcements = b.memory.getHandshakes(kernel).announcements;
  if (announcements.empty())
    return;
  addItem(b, *kernel.getOps<PhaseOp>().begin(), [&] {
    for (const Handshakes::Announcement &announcement : announcements) {
      Peers peers(b, *announcement.sends.front());
      Span audience = peers.getByRank(
          [&](int64_t rank) { return getAudience(announcement, rank); });
      audience.forEach(b, [&](Int member) {
        tile::SignalOp::create(b,
                               tile::FlagsOp(announcement.ready).getSymName(),
                               b.i32(peers.getMember()), peers.getRank(member));
      });
    }
  });
}

void pkb::emitFinalWaits(KernelEmitter &b, KernelOp kernel) {
  const auto &lingering = b.memory.getHandshakes(kernel).lingering;
  if (lingering.empty())
    return;
  b.startPhase(nullptr);
  addItem(b, cast<PhaseOp>(kernel.getBody()->back().getPrevNode()), [&] {
    for (const Channel *channel : lingering)
      channel->awaitEnd(b);
  });
}

bool pkb::takesPart(Memory &memory, KernelOp kernel, int64_t rank) {
  const Handshakes &handshakes = memory.getHandshakes(kernel);
  return llvm::any_of(kernel.getOps<PhaseOp>(),
                      [&](PhaseOp phase) { return phase.runsOn(rank); }) ||
         llvm::any_of(handshakes.announcements,
                      [&](const Handshakes::Announcement &announcement) {
                        return !getAudience(announcement, rank).empty();
                      }) ||
         llvm::any_of(handshakes.lingering, [&](const Channel *channel) {
           return channel->outlastsReceivers(rank);
         });
}
