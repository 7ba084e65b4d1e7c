//===- LauncherTest.cpp - Finding the other processes ---------------------===//
//
// Reading a launcher's environment, and the rendezvous.
//
//===----------------------------------------------------------------------===//

#include "Launcher.h"
#include "Rendezvous.h"
#include "Support.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

namespace pkb::test {
namespace {

using runtime::Launcher;

std::string getError(const std::function<void()> &body) {
  try {
    body();
    return "";
  } catch (const std::runtime_error &error) {
    return error.what();
  }
}

TEST(Launcher, IsAbsentWithoutItsVariables) {
  setLauncher({{"MASTER_PORT", "1"}});
  EXPECT_FALSE(Launcher::fromEnvironment());
}

TEST(Launcher, ReadsTorchrunBeforeMpirun) {
  setLauncher({{"RANK", "5"},
               {"WORLD_SIZE", "8"},
               {"LOCAL_RANK", "1"},
               {"LOCAL_WORLD_SIZE", "4"},
               {"MASTER_ADDR", "node0"},
               {"MASTER_PORT", "29500"},
               {"OMPI_COMM_WORLD_SIZE", "2"}});
  Launcher launcher = Launcher::fromEnvironment().value();
  EXPECT_EQ(launcher.rank, 5);
  EXPECT_EQ(launcher.worldSize, 8);
  EXPECT_EQ(launcher.localRank, 1);
  EXPECT_EQ(launcher.masterAddress, "node0");
  EXPECT_EQ(launcher.masterPort, 29500);
  EXPECT_FALSE(launcher.isOneHost());
}

TEST(Launcher, ReadsOpenMpiAndMpich) {
  setLauncher({{"OMPI_COMM_WORLD_RANK", "2"},
               {"OMPI_COMM_WORLD_SIZE", "3"},
               {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
               {"PMIX_NAMESPACE", "job7"}});
  Launcher launcher = Launcher::fromEnvironment().value();
  EXPECT_EQ(launcher.rank, 2);
  EXPECT_EQ(launcher.job, "job7");
  EXPECT_TRUE(launcher.isOneHost());

  setLauncher({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}});
  launcher = Launcher::fromEnvironment().value();
  EXPECT_EQ(launcher.localRank, 1);
  EXPECT_TRUE(launcher.isOneHost());
}

TEST(Launcher, NamesTheVariableThatIsWrong) {
  auto read = [] { Launcher::fromEnvironment(); };
  setLauncher({{"RANK", "2"}, {"WORLD_SIZE", "2"}});
  EXPECT_EQ(getError(read),
            "expected RANK to be a number from 0 to 1, but it is '2'");
  setLauncher({{"RANK", "0"}, {"WORLD_SIZE", "2x"}});
  EXPECT_THAT(getError(read), HasSubstr("expected WORLD_SIZE to be a number"));
  setLauncher({{"PMI_SIZE", "2"}});
  EXPECT_EQ(getError(read), "PMI_SIZE is set, but PMI_RANK is not");
}

/// The parameter says whether the ranks take themselves to be on one host.
/// Either way they meet on this one.
class Rendezvous : public testing::TestWithParam<bool> {
protected:
  Rendezvous() {
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    auto *generic = reinterpret_cast<sockaddr *>(&address);
    socklen_t size = sizeof(address);
    int on = 1;
    // Bound but not listening, this keeps the port from other processes.
    setsockopt(reservation, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    EXPECT_EQ(bind(reservation, generic, size), 0);
    getsockname(reservation, generic, &size);
    port = ntohs(address.sin_port);
  }
  ~Rendezvous() override { close(reservation); }

  /// Returns the id that the rank ends up with, or the error.
  std::string meet(int rank, int worldSize, double timeout, char seed = 'a') {
    Launcher launcher = {.rank = rank,
                         .worldSize = worldSize,
                         .localWorldSize = GetParam() ? worldSize : 1,
                         .masterAddress = "127.0.0.1",
                         .masterPort = port - 1,
                         .job = concat("test-", getpid())};
    pkb_unique_id id = {{static_cast<char>(seed + rank)}};
    std::string error = getError(
        [&] { runtime::rendezvous(launcher, runtime::Seconds(timeout), id); });
    return error.empty() ? id.bytes : error;
  }

  int reservation = socket(AF_INET, SOCK_STREAM, 0);
  int port = 0;
};

INSTANTIATE_TEST_SUITE_P(OneHostOrSeveral, Rendezvous, testing::Bool());

TEST_P(Rendezvous, HandsOutTheIdOfALateRankZeroAndCanBeRepeated) {
  auto twice = [&](int rank) {
    if (rank == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::string first = meet(rank, 3, 30, 'a');
    return first + meet(rank, 3, 30, 'p');
  };
  EXPECT_THAT(onRanks(3, twice), Each("ap"));
}

TEST_P(Rendezvous, TellsEveryoneWhoIsMissing) {
  ExpectDeadline deadline;
  EXPECT_THAT(
      onRanks(2, [&](int i) { return meet(2 * i, 4, kShortTimeout); }),
      Each("rank 0 timed out after 0.5 s waiting for ranks 1, 3 in set-up"));
}

TEST_P(Rendezvous, GivesUpOnRankZero) {
  ExpectDeadline deadline;
  EXPECT_THAT(meet(1, 2, kShortTimeout),
              HasSubstr("rank 1 timed out after 0.5 s waiting for rank 0"));
}

TEST_P(Rendezvous, RefusesRanksOfAnotherWorld) {
  EXPECT_THAT(
      onRanks(2, [&](int rank) { return meet(rank, 2 + rank, 30); }),
      Each(
          "rank 1 was launched in a world of 3 ranks, but rank 0 in one of 2"));
}

TEST_P(Rendezvous, RefusesARankTwice) {
  EXPECT_THAT(onRanks(3, [&](int i) { return meet(std::min(i, 1), 3, 30); }),
              Each("two processes were launched as rank 1"));
}

class NetworkRendezvous : public Rendezvous {};

INSTANTIATE_TEST_SUITE_P(SeveralHosts, NetworkRendezvous,
                         testing::Values(false));

TEST_P(NetworkRendezvous, GivesUpOnARankZeroThatListensAndStalls) {
  ASSERT_EQ(listen(reservation, 1), 0);
  ExpectDeadline deadline;
  EXPECT_THAT(meet(1, 2, kShortTimeout), HasSubstr("rank 1 lost rank 0"));
}

} // namespace
} // namespace pkb::test
