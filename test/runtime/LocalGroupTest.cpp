//===- LocalGroupTest.cpp - All ranks in one process ----------------------===//
//
// What a call enqueues, which memory its kernels get, and how faults read.
//
//===----------------------------------------------------------------------===//

#include "MockFixture.h"

#include "pkb/internal.h"

#include <cmath>
#include <cstring>
#include <fstream>
#include <numeric>
#include <set>

namespace pkb::test {
namespace {

class LocalGroup : public MockFixture {
protected:
  std::string create(int worldSize) {
    program.reset();
    machine.worldSize = worldSize;
    pkb_group *created = nullptr;
    std::string error =
        take(pkb_group_create_local(worldSize, &options, &created));
    group.reset(created);
    return error;
  }

  /// Makes a group, loads makeProgram and calls it for each rank.
  void run(int worldSize) {
    machine.work.clear();
    ASSERT_EQ(create(worldSize), "");
    ASSERT_EQ(load(group, makeProgram(worldSize), program), "");
    for (int rank = 0; rank < worldSize; ++rank)
      ASSERT_EQ(call(program, rank), "");
  }

  static abi::Fault &getFault(int rank) {
    return *at<abi::Fault>(machine.work.at(rank).header.fault);
  }

  GroupPtr group;
  ProgramPtr program;
};

TEST_F(LocalGroup, PacksTheParameters) {
  options.timeout_seconds = 2.5;
  ASSERT_NO_FATAL_FAILURE(run(3));
  std::set<uint64_t> distinct;
  for (uint32_t rank = 0; rank < 3; ++rank) {
    const mock::Work &launch = machine.work.at(rank);
    EXPECT_EQ(launch.stream, pkb_group_stream(group.get(), rank));
    EXPECT_EQ(launch.threads, 384U);
    EXPECT_EQ(launch.sharedBytes, 200000U);
    EXPECT_THAT(launch.header, testing::FieldsAre(2500000000U, testing::Ne(0U),
                                                  rank, rank, 9U, 0U));
    EXPECT_THAT(launch.maps,
                ElementsAre(testing::FieldsAre(addressOf(argument) + 32, 16U,
                                               4U, 64U, 64U, 128U, 0U, 0U)));
    const abi::PeerMemory &own = launch.peers[rank];
    EXPECT_THAT(launch.pointers,
                ElementsAre(addressOf(result) + 8, own.workspace + 256));
    EXPECT_THAT(machine.work[0].peers[rank],
                testing::FieldsAre(own.workspace, own.state, own.abort));
    distinct.insert({own.workspace, own.state, own.abort, launch.header.fault});
  }
  EXPECT_EQ(distinct.size(), 12U);

  argument = &memory[16];
  ASSERT_EQ(call(program, 0), "");
  EXPECT_EQ(machine.work.back().maps[0].address, addressOf(argument) + 32);
}

TEST_F(LocalGroup, InitialisesMemory) {
  options.first_epoch = 0xFFFFFFF0;
  ASSERT_NO_FATAL_FAILURE(run(2));
  for (const abi::PeerMemory &peer : machine.work[0].peers) {
    auto *state = at<uint32_t>(peer.state);
    EXPECT_THAT(std::vector(state, state + 64), Each(0U));
    EXPECT_THAT(std::vector(state + 64, state + 67),
                ElementsAre(0xFFFFFFF0, 0xFFFFFFF0, 0U));
    auto *workspace = at<uint8_t>(peer.workspace);
    EXPECT_THAT(std::vector(workspace, workspace + 4096), Each(0xFF));
    EXPECT_EQ(*at<uint32_t>(peer.abort), 0U);
  }
}

TEST_F(LocalGroup, SharesTheWorkspaceAndMovesItToGrow) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  auto getMemory = [&](const ProgramPtr &called) {
    EXPECT_EQ(call(called, 0), "");
    return machine.work.back().peers[0];
  };
  abi::PeerMemory first = getMemory(program);

  ProgramT largeSource = makeProgram(1);
  largeSource.variants[0]->workspace_bytes = 3 << 20;
  largeSource.variants[0]->counter_words = 1 << 20;
  ProgramPtr same, large, later;
  ASSERT_EQ(load(group, makeProgram(1), same), "");
  ASSERT_EQ(load(group, largeSource, large), "");
  ASSERT_EQ(load(group, makeProgram(1), later), "");

  EXPECT_EQ(getMemory(same).workspace, getMemory(large).workspace);
  EXPECT_GE(getMemory(same).state, first.state + (66 * sizeof(uint32_t)));
  EXPECT_NE(getMemory(large).workspace, first.workspace);
  EXPECT_EQ(getMemory(large).abort, first.abort);
  EXPECT_EQ(getMemory(later).workspace, getMemory(large).workspace);
  EXPECT_EQ(getMemory(program).workspace, getMemory(large).workspace);
  EXPECT_EQ(getMemory(program).state, first.state);
  EXPECT_EQ(pkb_internal_group_workspace_bytes(group.get()), 4U << 20);
}

TEST_F(LocalGroup, NeverMovesAWorkspaceThatWasCaptured) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  CUstream_st captured = {.capturing = true};
  ASSERT_EQ(call(program, 0, &captured), "");
  uint64_t first = machine.work.back().peers[0].workspace;

  ProgramT source = makeProgram(1);
  source.variants[0]->workspace_bytes = 3 << 20;
  ProgramPtr large;
  ASSERT_EQ(load(group, source, large), "");
  ASSERT_EQ(call(large, 0), "");
  EXPECT_NE(machine.work.back().peers[0].workspace, first);
  ASSERT_EQ(call(program, 0), "");
  EXPECT_EQ(machine.work.back().peers[0].workspace, first);
  EXPECT_EQ(pkb_internal_group_workspace_bytes(group.get()), 6U << 20);
}

TEST_F(LocalGroup, CopiesAnArgumentIntoTheResultThatUpdatesIt) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  source.results[0]->updates = 0;
  EXPECT_THAT(load(group, source, program),
              HasSubstr("cannot update argument 0"));

  source.results[0]->dtype = source.arguments[0]->dtype;
  source.results[0]->shape = source.arguments[0]->shape;
  ASSERT_EQ(load(group, source, program), "");
  memory[255] = 7;
  ASSERT_EQ(call(program, 0), "");
  EXPECT_EQ(memory[511], 7);
}

TEST_F(LocalGroup, MakesFewWorkspacesForRisingSizes) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  std::set<uint64_t> workspaces;
  CUstream_st captured = {.capturing = true};
  for (uint64_t step = 1; step <= 20; ++step) {
    ProgramT source = makeProgram(1);
    source.variants[0]->workspace_bytes = step << 21;
    ASSERT_EQ(load(group, source, program), "");
    ASSERT_EQ(call(program, 0, &captured), "");
    workspaces.insert(machine.work.back().peers[0].workspace);
  }
  EXPECT_LE(workspaces.size(), 8U);
}

TEST_F(LocalGroup, DividesAGpuEqually) {
  for (auto [worldSize, blocks] :
       {std::pair{1, 132U}, {2, 64U}, {3, 40U}, {8, 16U}}) {
    ASSERT_NO_FATAL_FAILURE(run(worldSize));
    EXPECT_THAT(machine.work,
                Each(testing::Field(&mock::Work::blocks, blocks)));
  }
  machine.clusteredSms = 120;
  ASSERT_NO_FATAL_FAILURE(run(2));
  EXPECT_EQ(machine.work[1].blocks, 66U);
  EXPECT_EQ(create(67), "cannot divide a GPU's 132 SMs among 67 ranks");
}

TEST_F(LocalGroup, SpreadsOverGpus) {
  machine.gpus = 2;
  ASSERT_NO_FATAL_FAILURE(run(3));
  std::vector<std::pair<int, unsigned>> places;
  for (const mock::Work &launch : machine.work)
    places.emplace_back(launch.device, launch.blocks);
  EXPECT_EQ(places, (decltype(places){{0, 64}, {0, 64}, {1, 132}}));
  EXPECT_EQ(machine.peerLinks, 4);

  machine.peerAccess = false;
  EXPECT_THAT(create(2), HasSubstr("rank 0 cannot map the memory of rank 1"));
}

TEST_F(LocalGroup, LimitsTheSmsOfLaterCalls) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  auto countBlocks = [&](int32_t limit) {
    EXPECT_EQ(take(pkb_group_limit_sms(group.get(), limit)), "");
    EXPECT_EQ(call(program, 0), "");
    return machine.work.back().blocks;
  };
  EXPECT_EQ(countBlocks(26), 26U);
  EXPECT_EQ(countBlocks(1000), 132U);
  EXPECT_EQ(countBlocks(0), 132U);
  EXPECT_THAT(take(pkb_group_limit_sms(group.get(), -1)),
              HasSubstr("but got -1"));
}

TEST_F(LocalGroup, StacksBlocksOnlyIfItMayUseEverySm) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  source.variants[0]->kernels[0]->blocks_per_sm = 4;
  ASSERT_EQ(load(group, source, program), "");
  for (auto [limit, blocks] : {std::pair{0, 528U}, {132, 528U}, {131, 131U}}) {
    EXPECT_EQ(take(pkb_group_limit_sms(group.get(), limit)), "");
    EXPECT_EQ(call(program, 0), "");
    EXPECT_EQ(machine.work.back().blocks, blocks);
  }
}

TEST_F(LocalGroup, StartsLightKernelsEarlyWithABlockForEachItem) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  VariantT &variant = *source.variants[0];
  append(variant.kernels, KernelT(*variant.kernels[0]));
  variant.kernels[0]->light = true;
  addStep(*variant.plans[0], LaunchT{.kernel = 0, .max_blocks = 5000});
  addStep(*variant.plans[0], LaunchT{.kernel = 1, .max_blocks = 5000});
  ASSERT_EQ(load(group, source, program), "");
  EXPECT_EQ(call(program, 0), "");

  auto launches = machine.work.end() - 3;
  EXPECT_FALSE(launches[0].startsEarly);
  EXPECT_TRUE(launches[1].startsEarly);
  EXPECT_EQ(launches[1].blocks, 5000U);
  EXPECT_FALSE(launches[2].startsEarly);
  EXPECT_EQ(launches[2].blocks, 132U);
}

TEST_F(LocalGroup, StartsAKernelThatWaitsByItselfBesideTheCallersWork) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  source.variants[0]->kernels[0]->starts_early = true;
  ASSERT_EQ(load(group, source, program), "");
  EXPECT_EQ(call(program, 0), "");
  EXPECT_TRUE(machine.work.back().startsEarly);
}

TEST_F(LocalGroup, PrefersPairsOfBlocksInAnEvenGrid) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  VariantT &variant = *source.variants[0];
  source.target = "sm_100";
  variant.kernels[0]->prefers_pairs = true;
  addStep(*variant.plans[0], LaunchT{.max_blocks = 7});
  addStep(*variant.plans[0], LaunchT{.max_blocks = 1});
  ASSERT_EQ(load(group, source, program), "");
  ASSERT_EQ(call(program, 0), "");

  auto launches = machine.work.end() - 2;
  EXPECT_EQ(launches[0].blocks, 6U);
  EXPECT_EQ(launches[0].cluster, 1U);
  EXPECT_EQ(launches[0].preferredCluster, 2U);
  EXPECT_FALSE(launches[0].startsEarly);
  EXPECT_EQ(launches[1].blocks, 1U);
  EXPECT_EQ(launches[1].preferredCluster, 0U);
}

TEST_F(LocalGroup, HasOnlyPairsOnHopper) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  source.variants[0]->kernels[0]->prefers_pairs = true;
  addStep(*source.variants[0]->plans[0], LaunchT{.max_blocks = 7});
  ASSERT_EQ(load(group, source, program), "");
  ASSERT_EQ(call(program, 0), "");
  EXPECT_EQ(machine.work.back().blocks, 6U);
  EXPECT_EQ(machine.work.back().cluster, 2U);
  EXPECT_EQ(machine.work.back().preferredCluster, 0U);
}

TEST_F(LocalGroup, PassesConstantsAndBatchesToKernelsOfOneSymbol) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  VariantT &variant = *source.variants[0];
  KernelT &twin = append(variant.kernels, KernelT(*variant.kernels[0]));
  twin.shared_bytes = 100;
  *twin.parameters[2] = ParameterT();
  twin.parameters[2]->space = Space::Constant;
  twin.parameters[2]->value = -(int64_t{5} << 32);
  TensorMapT &map = *twin.parameters[0]->tensor_map;
  map.rows = map.batches = 2;
  map.batch_pitch = 128;
  addStep(*variant.plans[0], LaunchT{.kernel = 1, .max_blocks = 1});
  ASSERT_EQ(load(group, source, program), "");

  ASSERT_EQ(call(program, 0), "");
  EXPECT_EQ(machine.work.at(0).sharedBytes, 200000U);
  EXPECT_EQ(machine.work.at(1).name, machine.work[0].name);
  EXPECT_EQ(machine.work[1].pointers[1], -(uint64_t{5} << 32));
  EXPECT_THAT(machine.work[1].maps[0],
              testing::FieldsAre(addressOf(argument) + 32, 16U, 2U, 64U, 64U,
                                 128U, 2U, 128U));
}

TEST_F(LocalGroup, GivesEachRankItsOwnSignature) {
  ASSERT_EQ(create(3), "");
  ProgramT source = makeProgram(3);
  source.arguments[0]->ranks = {0};
  source.results[0]->ranks = {0, 1};
  append(source.arguments,
         {.name = "i", .dtype = DType::I16, .shape = {9}, .ranks = {1}});
  source.variants[0]->kernels[0]->parameters[2]->space = Space::Argument;
  source.variants[0]->kernels[0]->parameters[2]->index = 1;
  source.variants[0]->kernels[0]->parameters[2]->offset = 2;
  ASSERT_EQ(load(group, source, program), "");

  EXPECT_STREQ(pkb_program_argument(program.get(), 0)->name, "x");
  EXPECT_EQ(pkb_program_argument(program.get(), 1), nullptr);
  EXPECT_STREQ(pkb_program_rank_argument(program.get(), 1, 0)->dtype, "i16");
  EXPECT_STREQ(pkb_program_rank_result(program.get(), 1, 0)->name, "y");
  for (int rank : {-1, 2, 3})
    EXPECT_EQ(pkb_program_rank_result(program.get(), rank, 0), nullptr);

  ASSERT_EQ(call(program, 0), "");
  ASSERT_EQ(call(program, 1), "");
  EXPECT_EQ(call(program, 2), "expected 0 arguments, but got 1");
  ASSERT_EQ(
      take(pkb_program_call(program.get(), 2, nullptr, 0, nullptr, 0, nullptr)),
      "");
  uint64_t y = addressOf(result) + 8;
  EXPECT_THAT(machine.work[0].pointers, ElementsAre(y, 0U));
  EXPECT_THAT(machine.work[1].pointers,
              ElementsAre(y, addressOf(argument) + 2));
  EXPECT_EQ(machine.work[1].maps[0].address, 0U);
  EXPECT_THAT(machine.work[2].pointers, ElementsAre(0U, 0U));
}

TEST_F(LocalGroup, StagesTensorsThatAreAlignedOnlyToTheirElements) {
  // Copies the end of the argument to the result.
  machine.kernel = [](const mock::Work &launch) {
    uint64_t x = launch.maps[0].address - 32, y = launch.pointers[0] - 8;
    EXPECT_EQ((x | y) % 16, 0U);
    std::memcpy(at<char>(y), at<char>(x + 224), 32);
  };
  std::iota(memory.begin(), memory.begin() + 300, 1);
  result = &memory[320];
  ASSERT_NO_FATAL_FAILURE(run(2));
  EXPECT_THAT(machine.pooled, ElementsAre());

  argument = &memory[2];
  result = &memory[404];
  int waits = machine.waits, alive = machine.created - machine.destroyed;
  for (int rank : {0, 1})
    ASSERT_EQ(call(program, rank), "");
  EXPECT_EQ(std::memcmp(result, &memory[226], 32), 0);
  EXPECT_THAT((std::array{memory[403], memory[436]}), Each(0));
  EXPECT_EQ(machine.waits, waits);
  EXPECT_EQ(machine.created - machine.destroyed, alive);
  ASSERT_EQ(machine.pooled.size(), 4U);
  EXPECT_NE(machine.pooled[0].first, machine.pooled[2].first);
  EXPECT_EQ(machine.pooled[2].second, pkb_group_stream(group.get(), 1));

  argument = &memory[16];
  ASSERT_EQ(call(program, 0), "");
  EXPECT_EQ(std::memcmp(result, &memory[240], 32), 0);
  EXPECT_EQ(machine.pooled.size(), 5U);
}

TEST_F(LocalGroup, StagesOnAStreamThatIsCaptured) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  CUstream_st captured = {.capturing = true};
  argument = &memory[2];
  ASSERT_EQ(call(program, 0, &captured), "");
  EXPECT_THAT(machine.pooled,
              ElementsAre(testing::Pair(testing::_, &captured)));
}

TEST_F(LocalGroup, NeedsAlignedTensorsOnAGpuWithoutPools) {
  machine.hasPools = false;
  ASSERT_NO_FATAL_FAILURE(run(1));
  argument = &memory[2];
  EXPECT_THAT(call(program, 0), HasSubstr("must be aligned to 16 bytes"));
}

TEST_F(LocalGroup, NamesTheOpThatFoundABadIndex) {
  ASSERT_EQ(create(3), "");
  ProgramT source = makeProgram(3);
  source.variants[0]->index_checks = {"put at a.mlir:2:8",
                                      "take at a.mlir:3:8"};
  ASSERT_EQ(load(group, source, program), "");
  for (int rank = 0; rank < 3; ++rank)
    ASSERT_EQ(call(program, rank), "");
  getFault(0).abort = abi::encodeIndexAbort(2);
  getFault(1).flag = 11;
  getFault(2).check = 2;
  const char *error = "index out of range in take at a.mlir:3:8 on rank 2";
  EXPECT_EQ(call(program, 0), error);
  EXPECT_EQ(check(group), error);
}

TEST_F(LocalGroup, CallsAnArtifactOfFormatVersion1) {
  std::ifstream file(PKB_OLD_ARTIFACT, std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  ASSERT_EQ(GetEnvelope(bytes.data())->format_version(), 1U);
  ASSERT_EQ(create(2), "");
  pkb_program *loaded = nullptr;
  ASSERT_EQ(
      take(pkb_program_load(group.get(), bytes.data(), bytes.size(), &loaded)),
      "");
  program.reset(loaded);
  machine.parameters = "pp";
  ASSERT_EQ(call(program, 1), "");
  EXPECT_THAT(
      machine.work.at(0).pointers,
      testing::UnorderedElementsAre(addressOf(argument), addressOf(result)));
  EXPECT_GT(machine.work[0].blocks, 0U);
}

TEST_F(LocalGroup, OrdersCallsOnDifferentStreamsUnlessCaptured) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  CUstream_st other;
  CUstream_st captured = {.capturing = true};
  ASSERT_EQ(call(program, 0, &other), "");
  ASSERT_EQ(call(program, 0, &captured), "");
  ASSERT_EQ(call(program, 0), "");
  EXPECT_THAT(machine.work[1].history, ElementsAre(0));
  EXPECT_THAT(machine.work[2].history, ElementsAre());
  EXPECT_THAT(machine.work[3].history, ElementsAre(0, 1));
}

TEST_F(LocalGroup, OrdersCallsOnTwoStreamsThatHaveOneHandle) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  CUstream_st stream = {.id = 2};
  ASSERT_EQ(call(program, 0, &stream), "");
  stream = {.id = 3};
  ASSERT_EQ(call(program, 0, &stream), "");
  EXPECT_THAT(machine.work[2].history, ElementsAre(0, 1));
}

TEST_F(LocalGroup, NamesTheOpAndTheMissingRank) {
  options.timeout_seconds = 5;
  const std::vector<std::pair<uint32_t, const char *>> cases = {
      {10, "rank 2 in all_gather"},  {12, "rank 2 in all_gather"},
      {13, "rank 3 in all_gather"},  {15, "rank 3 in all_gather"},
      {9, "state word 9 in a call"}, {16, "state word 16 in a call"}};
  for (auto [word, expected] : cases) {
    ASSERT_NO_FATAL_FAILURE(run(4));
    getFault(0).abort = abi::encodeAbort(1, 2);
    getFault(1).flag = 1 + word;
    EXPECT_EQ(check(group), "rank 1 timed out after 5 s waiting for " +
                                std::string(expected) + " of program 'mlp'");
  }
}

TEST_F(LocalGroup, FailsAtOnceAfterAPeerGaveUp) {
  ASSERT_NO_FATAL_FAILURE(run(3));
  ProgramPtr other;
  ASSERT_EQ(load(group, makeProgram(3), other), "");
  getFault(0).abort = abi::encodeAbort(2, 1);
  program.reset();

  std::string error = call(other, 0);
  EXPECT_EQ(error, "rank 0 abandoned a call of program 'mlp' because rank 2 "
                   "timed out waiting for rank 1");
  EXPECT_EQ(machine.work.size(), 3U);
  EXPECT_EQ(check(group), error);
  EXPECT_EQ(load(group, makeProgram(3), program), error);
}

TEST_F(LocalGroup, FailsForGoodIfALaunchDoes) {
  ASSERT_NO_FATAL_FAILURE(run(2));
  machine.launchesFail = true;
  std::string error = call(program, 0);
  EXPECT_THAT(error, HasSubstr("cuLaunchKernelEx failed"));
  machine.launchesFail = false;
  EXPECT_EQ(call(program, 1), error);
}

TEST_F(LocalGroup, RefusesBadCallsAndStaysUsable) {
  ASSERT_NO_FATAL_FAILURE(run(2));
  EXPECT_EQ(call(program, 2), "this process does not hold rank 2");
  CUstream_st other;
  EXPECT_THAT(call(program, 0, &other), HasSubstr("only on its own stream"));
  EXPECT_EQ(take(pkb_program_call(program.get(), 0, &argument, 1, nullptr, 0,
                                  nullptr)),
            "expected 1 results, but got 0");
  result = &memory[258];
  EXPECT_THAT(call(program, 0),
              HasSubstr("result 0 ('y') must be aligned to 4 bytes"));
  argument = nullptr;
  EXPECT_EQ(call(program, 0), "argument 0 ('x') is null");
  EXPECT_EQ(machine.work.size(), 2U);
  EXPECT_EQ(check(group), "");
}

TEST_F(LocalGroup, RefusesBadProgramsAndStaysUsable) {
  ASSERT_EQ(create(2), "");
  EXPECT_EQ(load(group, makeProgram(4), program),
            "program 'mlp' was compiled for 4 ranks, but was launched with 2");
  ProgramT source = makeProgram(2);
  source.variants[0]->workspace_bytes = uint64_t{1} << 40;
  EXPECT_THAT(load(group, source, program),
              HasSubstr("cannot allocate 1099511627776 bytes"));
  source.variants[0]->cubin[0] = 'x';
  EXPECT_THAT(load(group, source, program), HasSubstr("compiled for sm_90a"));
  source.variants.erase(source.variants.begin());
  EXPECT_THAT(load(group, source, program),
              HasSubstr("only for the nccl transport"));
  EXPECT_EQ(load(group, makeProgram(2), program), "");
}

TEST_F(LocalGroup, TakesThePtxIfTheCubinIsForAnotherGpu) {
  ASSERT_EQ(create(1), "");
  ProgramT source = makeProgram(1);
  source.variants[0]->cubin[0] = 'x';
  source.variants[0]->ptx = "good";
  ASSERT_EQ(load(group, source, program), "");
  EXPECT_EQ(call(program, 0), "");
}

TEST_F(LocalGroup, RefusesBadOptions) {
  EXPECT_THAT(create(0), HasSubstr("but got 0"));
  options.transport = PKB_TRANSPORT_NCCL;
  EXPECT_THAT(create(2), HasSubstr("needs a process for each rank"));
  options.transport = 3;
  EXPECT_EQ(create(1), "there is no transport 3");
  for (double timeout : {-1.0, 1e300, std::nan("")}) {
    options.timeout_seconds = timeout;
    EXPECT_THAT(create(1), HasSubstr("expected a timeout"));
  }
  options = {};
  EXPECT_THAT(create(1), HasSubstr("size must be set"));
}

TEST_F(LocalGroup, ReadsOptionsOfOtherReleases) {
  options = {offsetof(pkb_group_options, transport), 1, /*transport=*/99};
  EXPECT_EQ(create(1), "");

  struct {
    pkb_group_options known;
    uint64_t added;
  } newer = {{sizeof(newer)}, 1};
  pkb_group *created = nullptr;
  EXPECT_THAT(take(pkb_group_create_local(1, &newer.known, &created)),
              HasSubstr("does not know"));
  newer.added = 0;
  EXPECT_EQ(take(pkb_group_create_local(1, &newer.known, &created)), "");
  pkb_group_destroy(created);
}

TEST_F(LocalGroup, DescribesTensors) {
  ASSERT_NO_FATAL_FAILURE(run(1));
  const pkb_tensor_info *info = pkb_program_argument(program.get(), 0);
  EXPECT_STREQ(info->name, "x");
  EXPECT_STREQ(info->dtype, "bf16");
  EXPECT_THAT(std::vector(info->shape, info->shape + info->num_dimensions),
              ElementsAre(4, 32));
  EXPECT_STREQ(pkb_program_result(program.get(), 0)->dtype, "f32");
  EXPECT_EQ(pkb_program_result(program.get(), 1), nullptr);
}

TEST_F(LocalGroup, CopiesAndTimesForCallersWithoutCuda) {
  ASSERT_NO_FATAL_FAILURE(run(2));
  void *block = nullptr;
  std::string text = "pkb.";
  ASSERT_EQ(take(pkb_memory_allocate(group.get(), 1, 4, &block)), "");
  ASSERT_EQ(take(pkb_memory_copy(group.get(), 1, block, "abc", 3)), "");
  ASSERT_EQ(take(pkb_memory_copy(group.get(), 1, text.data(), block, 4)), "");
  EXPECT_EQ(text, "abc\xFF");
  int destroyed = machine.destroyed;
  pkb_memory_free(group.get(), 1, block);
  EXPECT_EQ(machine.destroyed, destroyed + 1);

  double seconds = 0;
  EXPECT_EQ(take(pkb_timer_stop(group.get(), &seconds)),
            "the timer was not started");
  ASSERT_EQ(take(pkb_timer_start(group.get())), "");
  for (int rank : {0, 1, 0})
    ASSERT_EQ(call(program, rank), "");
  ASSERT_EQ(take(pkb_timer_stop(group.get(), &seconds)), "");
  EXPECT_DOUBLE_EQ(seconds, 2e-3);
}

TEST_F(LocalGroup, ReleasesEverythingWithItsLastProgram) {
  ASSERT_NO_FATAL_FAILURE(run(2));
  void *forgotten = nullptr;
  ASSERT_EQ(take(pkb_memory_allocate(group.get(), 0, 0, &forgotten)), "");
  group.reset();
  EXPECT_EQ(call(program, 0), "");
  program.reset();
  EXPECT_EQ(machine.destroyed, machine.created);
}

} // namespace
} // namespace pkb::test
