//===- Launcher.cpp - What torchrun or mpirun says ------------------------===//
//
// Knows the variables of torchrun, Open MPI and MPICH.
//
//===----------------------------------------------------------------------===//

#include "Launcher.h"

#include "Error.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <unistd.h>

namespace pkb::runtime {
namespace {

struct Variables {
  const char *rank;
  const char *worldSize;
  const char *localRank;
  const char *localWorldSize;
};

// torchrun comes first, because mpirun may have started one on each host.
constexpr std::array<Variables, 3> kLaunchers = {{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
}};

} // namespace

static std::string getText(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

static std::optional<int> getNumber(const char *name, int least, int most) {
  std::string text = getText(name);
  if (text.empty())
    return std::nullopt;
  int value = 0;
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < least || value > most)
    fail("expected ", name, " to be a number from ", least, " to ", most,
         ", but it is '", text, "'");
  return value;
}

static std::string getJob() {
  for (const char *name : {"MASTER_PORT", "PMIX_NAMESPACE",
                           "OMPI_MCA_ess_base_jobid", "PMI_JOBID"})
    if (std::string job = getText(name); !job.empty())
      return job;
  return concat("parent-", getppid());
}

std::optional<Launcher> Launcher::fromEnvironment() {
  for (const Variables &names : kLaunchers) {
    std::optional<int> size = getNumber(names.worldSize, 1, kMaxWorldSize);
    if (!size)
      continue;
    std::optional<int> rank = getNumber(names.rank, 0, *size - 1);
    if (!rank)
      fail(names.worldSize, " is set, but ", names.rank, " is not");

    Launcher launcher;
    launcher.rank = *rank;
    launcher.worldSize = *size;
    launcher.localRank =
        getNumber(names.localRank, 0, *size - 1).value_or(*rank);
    launcher.masterAddress = getText("MASTER_ADDR");
    launcher.masterPort = getNumber("MASTER_PORT", 1, 0xFFFF).value_or(0);
    launcher.job = getJob();
    const std::string &master = launcher.masterAddress;
    bool isLoopback = master.empty() || master == "localhost" ||
                      master == "::1" || master.starts_with("127.");
    launcher.localWorldSize = getNumber(names.localWorldSize, 1, *size)
                                  .value_or(isLoopback ? *size : 0);
    return launcher;
  }
  return std::nullopt;
}

std::optional<Launcher> Launcher::guess() {
  try {
    return fromEnvironment();
  } catch (const std::runtime_error &) {
    return std::nullopt;
  }
}

} // namespace pkb::runtime
