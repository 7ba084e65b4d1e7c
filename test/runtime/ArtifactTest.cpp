//===- ArtifactTest.cpp - Reading artifacts -------------------------------===//
//
// A file that is cut, damaged, newer or inconsistent is refused with its cause.
//
//===----------------------------------------------------------------------===//

#include "Support.h"

namespace pkb::test {
namespace {

std::string getError(std::span<const uint8_t> bytes) {
  std::string error;
  bool isParsed = parse(bytes, error).has_value();
  EXPECT_EQ(isParsed, error.empty());
  return error;
}

TEST(Artifact, SurvivesARoundTripFromUnalignedMemory) {
  ProgramT program = makeProgram(3);
  program.source = "module {}";
  program.options = std::make_unique<CompileOptionsT>(
      CompileOptionsT{.machine = "h100", .fuse = false, .pace = 12.5});
  std::vector<uint8_t> bytes = serialize(program);
  std::vector<uint8_t> shifted = bytes;
  shifted.insert(shifted.begin(), 0);

  std::string error;
  std::optional<Artifact> parsed = parse(std::span(shifted).subspan(1), error);
  ASSERT_TRUE(parsed) << error;
  EXPECT_EQ(parsed->program.source, "module {}");
  EXPECT_FALSE(parsed->program.options->fuse);
  EXPECT_EQ(parsed->program.options->pace, 12.5);
  EXPECT_EQ(serialize(parsed->program), bytes);
}

TEST(Artifact, RefusesOtherFiles) {
  std::vector<uint8_t> text(100, 'x');
  EXPECT_EQ(getError(text), "not a pkb artifact");
  EXPECT_EQ(getError({}), "not a pkb artifact");
}

TEST(Artifact, RefusesEveryCut) {
  std::vector<uint8_t> bytes = serialize(makeProgram(2));
  for (size_t size = 8; size < bytes.size(); ++size)
    ASSERT_THAT(getError(std::span(bytes).first(size)), HasSubstr("cut short"))
        << size;
}

TEST(Artifact, NoFlippedBitChangesTheProgram) {
  const std::vector<uint8_t> bytes = serialize(makeProgram(2));
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::vector<uint8_t> damaged = bytes;
    damaged[bit / 8] ^= 1 << (bit % 8);
    // The envelope has padding, in which a flip is harmless.
    std::string error;
    if (std::optional<Artifact> parsed = parse(damaged, error))
      ASSERT_EQ(serialize(parsed->program), bytes) << bit;
  }
  std::vector<uint8_t> damaged = bytes;
  damaged.back() ^= 1;
  EXPECT_THAT(getError(damaged), HasSubstr("checksum does not match"));
}

TEST(Artifact, RefusesANewerVersionBeforeReadingItsPayload) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<uint8_t> payload = {1, 2, 3};
  FinishEnvelopeBuffer(
      builder, CreateEnvelopeDirect(builder, kFormatVersion + 1, 0, &payload));
  EXPECT_THAT(getError({builder.GetBufferPointer(), builder.GetSize()}),
              HasSubstr("has format version 4, but this release reads only up "
                        "to version 3"));
}

TEST(Artifact, RefusesEachIndexOrRangeThatIsWrong) {
  ProgramT program;
  auto variant = [&]() -> VariantT & { return *program.variants[1]; };
  auto flags = [&]() -> FlagsT & { return *program.variants[0]->flags[0]; };
  auto parameter = [&](int i) -> ParameterT & {
    return *variant().kernels[0]->parameters[i];
  };
  auto step = [&](int i) -> StepT & { return *variant().plans[1]->steps[i]; };
  auto sends = [&]() -> auto & { return step(1).action.AsTransfer()->sends; };
  constexpr uint64_t kHuge = UINT64_MAX - 15;

  const std::vector<std::pair<const char *, std::function<void()>>> cases = {
      {"a world size of 0", [&] { program.world_size = 0; }},
      {"no code for any", [&] { program.variants.clear(); }},
      {"argument 0: an extent of -1",
       [&] { program.arguments[0]->shape = {-1}; }},
      {"result 0: an extent",
       [&] { program.results[0]->shape = {4, INT64_MAX}; }},
      {"unknown element type", [&] { program.results[0]->dtype = DType{12}; }},
      {"not in rising order", [&] { program.results[0]->ranks = {1, 1}; }},
      {"result 0: there is no rank 2",
       [&] { program.results[0]->ranks = {2}; }},
      {"0 blocks for each SM",
       [&] { variant().kernels[0]->blocks_per_sm = 0; }},
      {"over a constant", [&] { parameter(0).space = Space::Constant; }},
      {"2 matrices does not fit",
       [&] {
         parameter(0).tensor_map->batches = 2;
         parameter(0).tensor_map->batch_pitch = 16;
       }},
      {"1 plans for 2 ranks", [&] { variant().plans.pop_back(); }},
      {"neither a cubin nor PTX", [&] { variant().cubin.clear(); }},
      {"a row of senders", [&] { flags().senders.pop_back(); }},
      {"past the state words", [&] { flags().first_word = 61; }},
      {"flag range 0: there is no rank 2", [&] { flags().senders[3] = 2; }},
      {"a block of 0 threads", [&] { variant().kernels[0]->threads = 0; }},
      {"there is no tensor 1", [&] { parameter(1).index = 1; }},
      {"offset 33 is past 32 bytes", [&] { parameter(1).offset = 33; }},
      {"multiples of 16", [&] { parameter(0).offset = 8; }},
      {"5x16 does not fit", [&] { parameter(0).tensor_map->rows = 5; }},
      {"4x16 does not fit", [&] { parameter(0).tensor_map->pitch = 128; }},
      {"too large for TMA", [&] { parameter(0).tensor_map->pitch = kHuge; }},
      {"too large for TMA", [&] { parameter(0).tensor_map->batches = kHuge; }},
      {"2147483648 blocks",
       [&] { step(0).action.AsLaunch()->max_blocks = 1U << 31; }},
      {"a box of 128x128", [&] { parameter(0).tensor_map->box_columns = 128; }},
      {"step 2 cannot come after step 2", [&] { step(2).after = {2}; }},
      {"an unknown action", [&] { step(0).action.Reset(); }},
      {"variant 1: plan 1: step 0: there is no kernel 1",
       [&] { step(0).action.AsLaunch()->kernel = 1; }},
      {"no blocks", [&] { step(0).action.AsLaunch()->max_blocks = 0; }},
      {"step 1: there is no rank 7", [&] { sends() = {{7, 0, 64}}; }},
      {"past the workspace", [&] { sends() = {{0, kHuge, 64}}; }},
      {"rank 1 sends is not what rank 0 receives",
       [&] { sends() = {{0, 0, 32}}; }},
      {"on the peer transport", [&] { variant().transport = Transport::Peer; }},
      {"a copy does not fit", [&] { step(3).action.AsCopy()->height = 401; }},
  };
  for (const auto &[expected, damage] : cases) {
    program = makeProgram(2);
    damage();
    EXPECT_THAT(getError(serialize(program)), HasSubstr(expected));
  }
}

} // namespace
} // namespace pkb::test
