//===- JoinedGroupTest.cpp - A process for each rank ----------------------===//
//
// How ranks agree, what the NCCL transport enqueues, and what becomes of a rank
// whose peer is gone.
//
//===----------------------------------------------------------------------===//

#include "MockFixture.h"
#include "pkb/internal.h"

#include <barrier>
#include <cstring>
#include <numeric>
#include <span>

namespace pkb::test {
namespace {

class JoinedGroup : public MockFixture {
protected:
  ~JoinedGroup() override { destroyAll(); }

  void prepare(int worldSize) {
    machine.gpus = machine.worldSize = worldSize;
    groups.resize(worldSize);
    programs.resize(worldSize);
    ASSERT_EQ(take(pkb_unique_id_create(&id)), "");
  }

  std::string join(int rank, const pkb_group_options &own) {
    pkb_group *created = nullptr;
    std::string error = take(
        pkb_group_create(&id, rank, machine.worldSize, rank, &own, &created));
    groups[rank].reset(created);
    return error;
  }

  std::vector<std::string> joinAll(int worldSize) {
    prepare(worldSize);
    return onRanks(worldSize, [&](int rank) { return join(rank, options); });
  }

  std::vector<std::string>
  loadAll(const std::function<void(int, ProgramT &)> &edit = nullptr) {
    return onRanks(machine.worldSize, [&](int rank) {
      ProgramT source = makeProgram(machine.worldSize);
      if (edit)
        edit(rank, source);
      return load(groups[rank], source, programs[rank]);
    });
  }

  void start(int worldSize, pkb_transport transport) {
    options.transport = transport;
    ASSERT_THAT(joinAll(worldSize), Each(""));
    ASSERT_THAT(loadAll(), Each(""));
  }

  std::string destroy(int rank) {
    programs[rank].reset();
    groups[rank].reset();
    return "";
  }

  void destroyAll() {
    onRanks(static_cast<int>(groups.size()),
            [&](int rank) { return destroy(rank); });
  }

  pkb_unique_id id = {};
  std::vector<GroupPtr> groups;
  std::vector<ProgramPtr> programs;
};

/// Ranks that are set up through an all-gather on the host.
class HostedGroup : public JoinedGroup {
protected:
  static constexpr int kWorldSize = 3;

  static bool allGather(const void *own, void *all, size_t bytes) {
    static std::barrier barrier(kWorldSize);
    static std::array<const void *, kWorldSize> records;
    if (peersAreLost)
      return false;
    records[ownRank] = own;
    barrier.arrive_and_wait();
    for (size_t rank = 0; rank < records.size(); ++rank)
      std::memcpy(static_cast<char *>(all) + (rank * bytes), records[rank],
                  bytes);
    barrier.arrive_and_wait();
    return true;
  }

  std::vector<std::string> joinAndLoad() {
    prepare(kWorldSize);
    peersAreLost = false;
    return onRanks(kWorldSize, [&](int rank) {
      ownRank = rank;
      pkb_group *created = nullptr;
      std::string error = take(pkb_internal_group_create(
          allGather, rank, kWorldSize, rank, &options, &created));
      groups[rank].reset(created);
      return error.empty()
                 ? load(groups[rank], makeProgram(kWorldSize), programs[rank])
                 : error;
    });
  }

  static inline thread_local int ownRank = 0;
  static inline bool peersAreLost = false;
};

TEST_F(HostedGroup, NeedsNoNcclOnPeerMemoryAndEndsAlone) {
  ASSERT_THAT(joinAndLoad(), Each(""));
  EXPECT_EQ(machine.ncclMaxBlocks, 0) << "a communicator was made";
  for (int rank : {1, 2})
    ASSERT_EQ(call(programs[rank], rank), "");
  EXPECT_EQ(machine.work[0].name, "peer");
  EXPECT_EQ(machine.work[0].peers[2].workspace,
            machine.work[1].peers[2].workspace);
  destroy(0);
  EXPECT_EQ(machine.unsafeFrees, 0);
}

TEST_F(HostedGroup, MakesACommunicatorIfOneCannotMap) {
  machine.ipcFailsOn = 2;
  ASSERT_THAT(joinAndLoad(), Each(""));
  machine.work.clear();
  ASSERT_EQ(call(programs[0], 0), "");
  EXPECT_EQ(machine.work.at(0).name, "nccl");
  destroy(0);
  EXPECT_EQ(machine.aborts, 0) << "that could drop what a peer still awaits";
}

TEST_F(HostedGroup, FailsWithItsAllGather) {
  ASSERT_THAT(joinAndLoad(), Each(""));
  peersAreLost = true;
  ProgramPtr other;
  std::string error = "rank 1 lost its peers while loading a program";
  EXPECT_EQ(load(groups[1], makeProgram(kWorldSize), other), error);
  EXPECT_EQ(call(programs[1], 1), error);
}

TEST_F(HostedGroup, TakesAPackedCall) {
  ASSERT_THAT(joinAndLoad(), Each(""));
  CUstream_st stream;
  std::array<void *, 7> words = {
      programs[2].get(), at<void>(2),   at<void>(1), at<void>(1),
      &stream,           memory.data(), result};
  ASSERT_EQ(take(pkb_internal_program_call(words.data())), "");
  ASSERT_EQ(call(programs[2], 2, &stream), "");
  EXPECT_EQ(machine.work[0].stream, &stream);
  EXPECT_EQ(machine.work[0].header.rank, 2U);
  EXPECT_EQ(machine.work[0].pointers, machine.work[1].pointers);
  EXPECT_EQ(machine.work[0].maps.at(0).address,
            machine.work[1].maps.at(0).address);
}

TEST_F(JoinedGroup, MapsThePeersAndUnmapsThemBeforeFreeing) {
  ASSERT_NO_FATAL_FAILURE(start(3, PKB_TRANSPORT_AUTO));
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(pkb_group_transport(groups[rank].get()), PKB_TRANSPORT_PEER);
    ASSERT_EQ(call(programs[rank], rank), "");
    const abi::PeerMemory &own = machine.work.back().peers[rank];
    EXPECT_THAT(machine.work[0].peers[rank],
                testing::FieldsAre(own.workspace, own.state, own.abort));
  }
  EXPECT_EQ(machine.work[0].name, "peer");
  EXPECT_EQ(machine.work[0].stream, nullptr);
  EXPECT_EQ(call(programs[0], 1), "this process does not hold rank 1");

  destroyAll();
  EXPECT_EQ(machine.unsafeFrees, 0);
  EXPECT_EQ(machine.destroyed, machine.created);
}

TEST_F(JoinedGroup, MovesTheWorkspaceUnlessAnyRankHasCapturedIt) {
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_PEER));
  auto grow = [&](uint64_t bytes) {
    EXPECT_THAT(loadAll([&](int, ProgramT &source) {
                  source.variants[0]->workspace_bytes = bytes;
                }),
                Each(""));
    return pkb_internal_group_workspace_bytes(groups[0].get());
  };
  EXPECT_EQ(grow(4 << 20), 4U << 20);
  EXPECT_EQ(machine.unsafeFrees, 0);
  CUstream_st captured = {.capturing = true};
  ASSERT_EQ(call(programs[1], 1, &captured), "");
  EXPECT_EQ(grow(8 << 20), 12U << 20);
}

TEST_F(JoinedGroup, KeepsNothingOfAnAllocationThatFailsOnOneRank) {
  ASSERT_NO_FATAL_FAILURE(start(3, PKB_TRANSPORT_PEER));
  auto enlarge = [](int, ProgramT &source) {
    source.variants[0]->workspace_bytes = 8 << 20;
  };
  for (int *fault : {&machine.fullGpu, &machine.ipcFailsOn}) {
    programs = std::vector<ProgramPtr>(3);
    int held = machine.created - machine.destroyed;
    *fault = 1;
    EXPECT_THAT(loadAll(enlarge), Each(HasSubstr("rank 1: ")));
    *fault = -1;
    EXPECT_EQ(machine.created - machine.destroyed, held);
  }
  EXPECT_EQ(machine.unsafeFrees, 0);
  ASSERT_THAT(loadAll(enlarge), Each(""));
  EXPECT_EQ(call(programs[1], 1), "");
}

TEST_F(JoinedGroup, IsReplacedAfterAnErrorOfNccl) {
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_NCCL));
  machine.transfersFail = true;
  for (int rank : {0, 1}) {
    std::string error = call(programs[rank], rank);
    EXPECT_THAT(error, HasSubstr("NCCL"));
    EXPECT_THAT(error, HasSubstr("rank " + std::to_string(rank)));
    EXPECT_EQ(check(groups[rank]), error);
  }
  machine.transfersFail = false;
  destroyAll();
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_NCCL));
  EXPECT_EQ(call(programs[0], 0), "");
  EXPECT_EQ(check(groups[0]), "");
}

TEST_F(JoinedGroup, FailsIfNcclRefusesOneMessageOfATransfer) {
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_NCCL));
  machine.receivesAreRefused = true;
  for (int rank : {0, 1})
    EXPECT_THAT(call(programs[rank], rank),
                HasSubstr("NCCL failed in a transfer with rank " +
                          std::to_string(1 - rank)));
}

TEST_F(JoinedGroup, NamesTheErrorOfNcclBehindATimeout) {
  options.timeout_seconds = kShortTimeout;
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_NCCL));
  machine.transfersHang = machine.networkIsDown = true;
  ASSERT_EQ(call(programs[0], 0), "");
  EXPECT_THAT(check(groups[0]),
              testing::EndsWith("program 'mlp'; NCCL reports: mock error"));
  EXPECT_THAT(load(groups[1], makeProgram(2), programs[1]),
              testing::EndsWith("a program; NCCL reports: mock error"));
}

TEST_F(JoinedGroup, CopiesRowsThatAreTooFarApartForTheDriver) {
  machine.maxPitch = 9;
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_NCCL));
  ASSERT_EQ(call(programs[0], 0), "");
  auto *workspace = at<char>(machine.work.back().peers[0].workspace);
  std::iota(workspace, workspace + 12, 1);
  ASSERT_EQ(call(programs[0], 0), "");
  for (int row = 0; row < 3; ++row)
    EXPECT_THAT(std::span(workspace + 100 + (10 * row), 3),
                ElementsAre((4 * row) + 1, (4 * row) + 2, '\xFF'));
}

TEST_F(JoinedGroup, OrdersAnotherStreamAfterAnyRunOfCallsOnTheDefault) {
  ASSERT_NO_FATAL_FAILURE(start(1, PKB_TRANSPORT_AUTO));
  CUstream_st other;
  for (size_t calls : {1, 16, 17, 18, 40, 1}) {
    for (CUstream stream : {CUstream(), &other})
      for (size_t i = 0; i < calls; ++i)
        ASSERT_EQ(call(programs[0], 0, stream), "");
  }
  for (size_t i = 1; i < machine.work.size(); ++i)
    ASSERT_THAT(machine.work[i].history, testing::Contains(i - 1));
}

TEST_F(JoinedGroup, AllTakeNcclIfOneCannotMap) {
  machine.ipcFailsOn = 2;
  ASSERT_NO_FATAL_FAILURE(start(3, PKB_TRANSPORT_AUTO));
  for (const GroupPtr &group : groups)
    EXPECT_EQ(pkb_group_transport(group.get()), PKB_TRANSPORT_NCCL);
  EXPECT_THAT(
      loadAll([](int, ProgramT &source) { source.variants.pop_back(); }),
      Each(HasSubstr("only for the peer transport, but this group uses nccl")));
  destroyAll();
  EXPECT_EQ(machine.unsafeFrees, 0);

  options.transport = PKB_TRANSPORT_PEER;
  EXPECT_THAT(
      joinAll(3),
      Each(HasSubstr(
          "can map each other's memory: rank 2: cuIpcOpenMemHandle failed")));
}

TEST_F(JoinedGroup, RunsAnArtifactForNcclAloneOnNccl) {
  ASSERT_THAT(joinAll(2), Each(""));
  ASSERT_THAT(loadAll([](int, ProgramT &source) {
                source.variants.erase(source.variants.begin());
              }),
              Each(""));
  machine.work.clear();
  ASSERT_EQ(call(programs[0], 0), "");
  EXPECT_EQ(machine.work.at(0).name, "nccl");
}

TEST_F(JoinedGroup, EnqueuesAPlanWithExactlyItsOrder) {
  machine.sms = 32;
  ASSERT_NO_FATAL_FAILURE(start(3, PKB_TRANSPORT_NCCL));
  EXPECT_EQ(machine.work.size(), 3U) << "each rank connects when it loads";
  machine.work.clear();
  int created = machine.created;
  int waits = machine.waits;

  // Captured, so that only the plan itself orders one call after the other.
  CUstream_st stream = {.capturing = true};
  ASSERT_EQ(call(programs[1], 1, &stream), "");
  ASSERT_EQ(machine.work.size(), 6U);
  EXPECT_THAT(stream.history, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(machine.created, created);
  EXPECT_EQ(machine.waits, waits);

  std::vector<std::vector<size_t>> histories;
  for (size_t i = 0; i < 6; ++i) {
    EXPECT_EQ(machine.work[i].stream == &stream, i % 2 == 0);
    histories.push_back(machine.work[i].history);
  }
  EXPECT_EQ(histories,
            (decltype(histories){
                {}, {0}, {0}, {0, 1}, {0, 1, 2, 3}, {0, 1, 2, 3, 4}}));
  EXPECT_THAT(machine.work[1].messages,
              ElementsAre("send 64 to 2", "receive 64 from 0"));
  EXPECT_EQ(machine.work[0].blocks, 5U);
  EXPECT_EQ(machine.work[2].blocks, 28U);
  EXPECT_EQ(machine.ncclMaxBlocks, 4);
  EXPECT_EQ(machine.work[4].blocks, 32U);
  EXPECT_EQ(machine.work[4].header.begin, 2U);

  auto *workspace = at<uint8_t>(machine.work[0].peers[1].workspace);
  std::iota(workspace, workspace + 12, 0);
  ASSERT_EQ(call(programs[1], 1, &stream), "");
  EXPECT_THAT(std::vector(workspace + 109, workspace + 113),
              ElementsAre(0xFF, 4, 5, 0xFF));
  EXPECT_EQ(workspace[121], 9);
}

TEST_F(JoinedGroup, ForksTheSecondStreamFromTheCallers) {
  options.transport = PKB_TRANSPORT_NCCL;
  ASSERT_THAT(joinAll(2), Each(""));
  ASSERT_THAT(loadAll([](int, ProgramT &source) {
                source.variants[1]->plans[0]->steps[1]->after.clear();
              }),
              Each(""));
  machine.work.clear();
  CUstream_st stream = {.capturing = true, .history = {100}};
  ASSERT_EQ(call(programs[0], 0, &stream), "");
  EXPECT_THAT(machine.work.at(1).history, testing::Contains(100));
}

TEST_F(JoinedGroup, ShowsBothSidesWhenOptionsDiffer) {
  prepare(2);
  auto joinDifferently = [&](int rank) {
    return join(rank, {sizeof(options), 30, /*transport=*/rank + 1});
  };
  EXPECT_THAT(onRanks(2, joinDifferently),
              Each(AllOf(HasSubstr("rank 0 has transport peer"),
                         HasSubstr("rank 1 has transport nccl"))));
}

TEST_F(JoinedGroup, ShowsBothSidesWhenProgramsDifferAndStaysUsable) {
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_PEER));
  EXPECT_THAT(loadAll([](int rank, ProgramT &source) {
                source.results[0]->shape = {1024 - (2 * rank)};
              }),
              Each(testing::ContainsRegex(
                  "rank 0 has .*1024xf32.* rank 1 has .*1022xf32")));
  EXPECT_THAT(loadAll([](int rank, ProgramT &source) {
                if (rank == 1)
                  source.variants.clear();
              }),
              Each(HasSubstr("rank 1: the artifact is invalid")));
  EXPECT_THAT(loadAll(), Each(""));
}

TEST_F(JoinedGroup, NoticesAPeerThatLeavesInsteadOfLoading) {
  ASSERT_THAT(joinAll(2), Each(""));
  auto diverge = [&](int rank) {
    return rank == 1 ? destroy(1)
                     : load(groups[0], makeProgram(2), programs[0]);
  };
  EXPECT_EQ(onRanks(2, diverge)[0],
            "the ranks are out of step: rank 0 waits while loading a program, "
            "but rank 1 while destroying the group");
}

TEST_F(JoinedGroup, GivesUpOnAPeerThatNeverJoins) {
  prepare(2);
  options.timeout_seconds = kShortTimeout;
  ExpectDeadline deadline;
  EXPECT_EQ(join(0, options),
            "rank 0 timed out after 0.5 s waiting for rank 1 in set-up");
}

TEST_F(JoinedGroup, GivesUpOnAPeerThatNeverLoads) {
  options.timeout_seconds = kShortTimeout;
  ASSERT_THAT(joinAll(2), Each(""));
  ExpectDeadline deadline;
  std::string error = load(groups[0], makeProgram(2), programs[0]);
  EXPECT_EQ(error, "rank 0 timed out after 0.5 s waiting for rank 1 while "
                   "loading a program");
  EXPECT_EQ(check(groups[0]), error);
  destroy(0);
  EXPECT_EQ(machine.aborts, 1);
}

TEST_F(JoinedGroup, KeepsMemoryMappedForAPeerThatNeverLeaves) {
  options.timeout_seconds = kShortTimeout;
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_PEER));
  ExpectDeadline deadline;
  destroy(0);
  EXPECT_EQ(machine.unsafeFrees, 0);
}

TEST_F(JoinedGroup, AbortsATransferAtTheDeadline) {
  options.timeout_seconds = kShortTimeout;
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_NCCL));
  ASSERT_EQ(call(programs[0], 0), "");
  std::this_thread::sleep_for(
      std::chrono::duration<double>(1.5 * kShortTimeout));
  ASSERT_EQ(check(groups[0]), "") << "a finished transfer has no deadline";

  machine.work.clear();
  machine.transfersHang = true;
  ExpectDeadline deadline;
  ASSERT_EQ(call(programs[0], 0), "");
  std::string error = check(groups[0]);
  EXPECT_EQ(error, "rank 0 timed out after 0.5 s waiting for rank 1 in "
                   "all_gather of program 'mlp'");
  EXPECT_EQ(*at<uint32_t>(machine.work[0].peers[0].abort),
            abi::encodeAbort(0, 1));
  EXPECT_EQ(call(programs[0], 0), error);
  destroy(0);
  EXPECT_EQ(machine.aborts, 1);
}

TEST_F(JoinedGroup, TellsPeersOfABadIndexThroughNccl) {
  options.transport = PKB_TRANSPORT_NCCL;
  ASSERT_THAT(joinAll(2), Each(""));
  ASSERT_THAT(loadAll([](int, ProgramT &source) {
                source.variants[1]->checks = {
                    "index out of range in take at a.mlir:3:8"};
              }),
              Each(""));
  std::array<CUstream_st, 2> streams;
  for (int rank : {0, 1})
    ASSERT_EQ(call(programs[rank], rank, &streams[rank]), "");
  ASSERT_EQ(check(groups[0]), "");

  machine.kernel = [](const mock::Work &launch) {
    if (launch.header.rank != 1)
      return;
    at<abi::Fault>(launch.header.fault)->check = 1;
    *at<uint32_t>(launch.peers[1].abort) = abi::encodeIndexAbort(1);
  };
  for (int rank : {0, 1})
    ASSERT_EQ(call(programs[rank], rank, &streams[rank]), "");
  EXPECT_EQ(check(groups[1]),
            "index out of range in take at a.mlir:3:8 on rank 1");
  EXPECT_EQ(check(groups[0]),
            "rank 0 abandoned a call of program 'mlp' because "
            "rank 1 found an index out of range, or failed another check");
}

TEST_F(JoinedGroup, NoticesRanksThatSwapTwoProgramsOverNccl) {
  ASSERT_NO_FATAL_FAILURE(start(2, PKB_TRANSPORT_NCCL));
  std::vector<ProgramPtr> firsts =
      std::exchange(programs, std::vector<ProgramPtr>(2));
  ASSERT_THAT(loadAll(), Each(""));
  std::array<CUstream_st, 2> streams;
  auto callBoth = [&](const ProgramPtr &onFirst, const ProgramPtr &onSecond) {
    return call(onFirst, 0, streams.data()) + call(onSecond, 1, &streams[1]);
  };
  ASSERT_EQ(callBoth(firsts[0], firsts[1]), "");
  ASSERT_EQ(callBoth(programs[0], programs[1]), "");
  ASSERT_EQ(check(groups[0]), "");

  ASSERT_EQ(callBoth(firsts[0], programs[1]), "");
  EXPECT_THAT(check(groups[0]),
              HasSubstr("rank 0 and rank 1 have called different programs"));
  EXPECT_THAT(check(groups[1]),
              HasSubstr("rank 1 and rank 0 have called different programs"));
}

/// Four ranks that pass for two hosts, unless a test says otherwise.
class TwoHosts : public JoinedGroup {
protected:
  TwoHosts() { setRanksPerHost("2"); }
  ~TwoHosts() override { unsetenv("PKB_RANKS_PER_HOST"); }

  static void setRanksPerHost(const char *text) {
    setenv("PKB_RANKS_PER_HOST", text, /*overwrite=*/1);
  }

  /// Adds a variant like that for NCCL, that needs hosts of so many ranks.
  static auto mix(uint32_t ranksPerHost) {
    return [=](int, ProgramT &source) {
      VariantT &mixed = append(source.variants, *source.variants[1]);
      mixed.transport = Transport::Mixed;
      mixed.ranks_per_host = ranksPerHost;
      mixed.kernels[0]->symbol = "mixed";
    };
  }
};

TEST_F(TwoHosts, MapOnlyTheirOwnRanks) {
  ASSERT_THAT(joinAll(4), Each(""));
  ASSERT_THAT(loadAll(mix(2)), Each(""));
  EXPECT_EQ(pkb_group_transport(groups[0].get()), PKB_TRANSPORT_NCCL);
  machine.work.clear();
  machine.kernel = [](const mock::Work &launch) {
    if (launch.header.rank == 2)
      for (const abi::PeerMemory &peer : launch.peers)
        *at<uint32_t>(peer.abort) = abi::encodeAbort(2, 3);
  };
  std::array<CUstream_st, 4> streams;
  for (int rank : {3, 1, 0, 2})
    ASSERT_EQ(call(programs[rank], rank, &streams[rank]), "");

  const mock::Work &launch = machine.work.front();
  EXPECT_EQ(launch.name, "mixed");
  for (int peer : {0, 1, 2, 3})
    EXPECT_EQ(launch.peers[peer].workspace != 0, peer >= 2) << peer;
  EXPECT_THAT(check(groups[0]),
              HasSubstr("because rank 2 timed out waiting for rank 3"));
}

TEST_F(TwoHosts, TakeNcclAloneIfTheProgramNeedsLargerOnes) {
  ASSERT_THAT(joinAll(4), Each(""));
  ASSERT_THAT(loadAll(mix(4)), Each(""));
  machine.work.clear();
  ASSERT_EQ(call(programs[0], 0), "");
  EXPECT_EQ(machine.work.at(0).name, "nccl");
}

TEST_F(TwoHosts, OfUnequalSizesMapNothing) {
  setRanksPerHost("3");
  ASSERT_THAT(joinAll(4), Each(""));
  EXPECT_EQ(pkb_internal_group_mapped_ranks(groups[0].get()), 1);
}

TEST_F(TwoHosts, CannotHavePeerMemoryAlone) {
  options.transport = PKB_TRANSPORT_PEER;
  EXPECT_THAT(joinAll(4),
              Each(HasSubstr("rank 0 and rank 2 are on different hosts")));
}

TEST_F(TwoHosts, NeedANumber) {
  setRanksPerHost("2 ranks");
  EXPECT_THAT(
      joinAll(4),
      Each(HasSubstr(
          "PKB_RANKS_PER_HOST to be a positive number, but it is '2 ranks'")));
}

TEST_F(JoinedGroup, RefusesAPlaceOutsideTheWorld) {
  pkb_group *group = nullptr;
  EXPECT_EQ(take(pkb_group_create(&id, 2, 2, 0, nullptr, &group)),
            "there is no rank 2 in a world of 2");
  EXPECT_EQ(take(pkb_group_create(&id, 0, 2, 1, nullptr, &group)),
            "there is no GPU 1: this process sees 1");
  EXPECT_THAT(take(pkb_group_create(nullptr, 0, 2, 0, nullptr, &group)),
              HasSubstr("needs a unique id"));
  EXPECT_THAT(take(pkb_group_create_from_environment(nullptr, &group)),
              HasSubstr("not started by torchrun"));
}

/// NCCL's environment is prepared once in a process, so this runs in a new one.
/// It prints the error of a rank whose peer never comes, and that environment.
[[noreturn]] void launchAlone(int gpus, int ncclVersion) {
  machine = {.gpus = gpus, .ncclVersion = ncclVersion};
  setLauncher({{"PMI_RANK", "0"},
               {"PMI_SIZE", "2"},
               {"PMIX_NAMESPACE", std::to_string(getpid()).c_str()}});
  auto names = {"NCCL_SOCKET_IFNAME", "NCCL_HOSTID",
                "NCCL_MULTI_RANK_GPU_ENABLE"};
  for (const char *name : names)
    unsetenv(name);
  pkb_group_options options = {sizeof(options), 0.01};
  pkb_group *group = nullptr;
  std::cerr << take(pkb_group_create_from_environment(&options, &group));
  for (const char *name : names)
    std::cerr << "," << (getenv(name) ? getenv(name) : "");
  std::exit(0);
}

TEST(LaunchedGroupDeathTest, TellsNcclWhenRanksShareAGpu) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::ExitedWithCode exits(0);
  EXPECT_EXIT(launchAlone(2, 22809), exits, "for rank 1 in set-up,lo,,$");
  EXPECT_EXIT(launchAlone(1, 22809), exits, ",lo,pkb-0-[0-9]+,$");
  EXPECT_EXIT(launchAlone(1, 23003), exits, ",lo,,1$");
  EXPECT_EXIT(launchAlone(1, 21605), exits, "NCCL is too old: expected 2.17");
}

} // namespace
} // namespace pkb::test
