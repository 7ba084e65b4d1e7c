//===- Launcher.h - What torchrun or mpirun says ----------------*- C++ -*-===//
//
// Reads a process's place in the world from its environment.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_LAUNCHER_H
#define PKB_RUNTIME_LAUNCHER_H

#include <optional>
#include <string>

namespace pkb::runtime {

/// The abort word has 16 bits for a rank.
inline constexpr int kMaxWorldSize = 0xFFFF;

struct Launcher {
  /// Returns nothing without a launcher, and fails on values that are unsound.
  static std::optional<Launcher> fromEnvironment();

  /// The same, but takes variables that make no sense for no launcher. A script
  /// that starts its own ranks may have set only some of them.
  static std::optional<Launcher> guess();

  bool isOneHost() const { return localWorldSize == worldSize; }

  int rank = 0;
  int worldSize = 1;
  int localRank = 0;
  /// The ranks on this host, or 0 if that is unknown.
  int localWorldSize = 0;
  /// MASTER_ADDR and MASTER_PORT, or empty and 0.
  std::string masterAddress;
  int masterPort = 0;
  /// Tells this launch from others on the host.
  std::string job;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_LAUNCHER_H
