//===- Fabric.h - Memory and links, as time passes --------------*- C++ -*-===//
//
// Each is a pipe that takes bytes in the order in which they are booked. The
// functions book bytes at the time `now`, and say when the last has passed.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_FABRIC_H
#define PKB_SIMULATOR_FABRIC_H

#include "pkb/Machine.h"

namespace mlir::pkb::sim {

class Fabric {
public:
  /// A `pace` in bytes a microsecond limits what each rank sends.
  Fabric(const Machine &machine, int worldSize, double pace)
      : machine(machine), pace(pace), ranks(worldSize) {}

  double access(int rank, double bytes, double now) {
    return book(ranks[machine.sharesGpu ? 0 : rank].memory, now,
                bytes / machine.memoryRate);
  }

  /// How long `bytes` occupy the link between two ranks.
  double getDuration(int from, int to, double bytes) const {
    double unpaced = machine.sharesGpu   ? 0
                     : isLocal(from, to) ? bytes / machine.linkRate
                                         : bytes / machine.networkRate;
    return std::max(unpaced, bytes / pace);
  }
  double send(int from, int to, double bytes, double now) {
    double duration = getDuration(from, to, bytes);
    bool kind = isLocal(from, to);
    double sent = book(ranks[from].out[kind], now, duration);
    return machine.sharesGpu
               ? sent
               : std::max(sent, book(ranks[to].in[kind], now, duration));
  }
  double getLatency(int from, int to) const {
    return isLocal(from, to) ? machine.linkLatency : machine.networkLatency;
  }

private:
  bool isLocal(int from, int to) const {
    return machine.getHost(from) == machine.getHost(to);
  }
  static double book(double &busyUntil, double now, double duration) {
    return duration > 0 ? busyUntil = std::max(busyUntil, now) + duration : now;
  }

  struct Pipes {
    double memory = 0;
    /// The network's, and the host's own.
    std::array<double, 2> in = {}, out = {};
  };

  const Machine &machine;
  double pace;
  std::vector<Pipes> ranks;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_FABRIC_H
