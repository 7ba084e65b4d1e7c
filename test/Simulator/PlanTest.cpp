//===- PlanTest.cpp - What the compiler's own plans must achieve ----------===//

#include "Support.h"

#include "Simulator/ItemReader.h"
#include "pkb/Compiler.h"
#include "pkb/Pipelines.h"
#include "pkb/Protocol.h"
#include "pkb/TileGrid.h"

#include "mlir/Pass/PassManager.h"

#include <set>

using namespace mlir;
using namespace mlir::pkb;
using testing::HasSubstr;

constexpr auto kPeer = ArtifactTransport::Peer;
constexpr auto kNccl = ArtifactTransport::Nccl;
constexpr std::array kWorlds = {2, 3, 4, 8};
constexpr std::array kExamples = {"ag_gemm", "gemm_rs", "gemm_ar", "tp_mlp"};

static std::string getExample(StringRef name) {
  return readSource(("examples/" + name + ".mlir").str());
}

static std::string getType(int rows, int columns, StringRef element = "bf16") {
  return llvm::formatv("tensor<{0}x{1}x{2}>", rows, columns, element);
}

/// A graph whose `body` makes %y.
static std::string makeGraph(int world, const Twine &arguments,
                             const Twine &body, StringRef result) {
  return llvm::formatv(R"(module attributes {{pkb.world_size = {0} : i32} {{
                            func.func @f({1}) -> {3} {{ {2} return %y : {3} }
                          })",
                       world, arguments.str(), body.str(), result);
}

/// One collective from %x to %y, along `axis` unless it keeps the type. A
/// permute sends to the next rank.
static std::string makeCollective(int world, StringRef kind,
                                  const std::string &from,
                                  const std::string &to, int axis = 0) {
  if (kind == "all_to_all")
    return llvm::formatv("%y = pkb.{0} %x split {1} concat {1} : {2} -> {3}",
                         kind, axis, from, to);
  if (kind == "permute") {
    auto pairs = llvm::map_range(llvm::seq(world), [&](int rank) {
      return llvm::formatv("[{0}, {1}]", rank, (rank + 1) % world).str();
    });
    return llvm::formatv("%y = pkb.permute %x pairs [{0}] : {1}",
                         llvm::join(llvm::to_vector(pairs), ", "), to);
  }
  if (from == to)
    return llvm::formatv("%y = pkb.{0} %x : {1}", kind, to);
  return llvm::formatv("%y = pkb.{0} %x axis {1} : {2} -> {3}", kind, axis,
                       from, to);
}

static std::string makeCollectiveGraph(int world, StringRef kind,
                                       const std::string &from,
                                       const std::string &to, int axis = 0) {
  return makeGraph(world, "%x: " + from,
                   makeCollective(world, kind, from, to, axis), to);
}

/// A GEMM of sizes M, N and K, and a collective of its result.
static std::string makeSentGemm(int world, StringRef kind,
                                std::array<int, 3> sizes, int axis = 0) {
  auto [m, n, k] = sizes;
  std::string lhs = getType(m, k), rhs = getType(n, k), partial = getType(m, n);
  std::string part = axis == 0 ? getType(m / world, n) : getType(m, n / world);
  std::string result = kind == "reduce_scatter" ? part : partial;
  return makeGraph(
      world, "%a: " + lhs + ", %b: " + rhs,
      llvm::formatv("%x = pkb.gemm %a, %b transposed : {0}, {1} -> {2} {3}",
                    lhs, rhs, partial,
                    makeCollective(world, kind, partial, result, axis)),
      result);
}

namespace {

class Plans : public IRTest {
protected:
  ModuleOp lower(StringRef graph, ArtifactTransport transport,
                 bool fuse = true) {
    FailureOr<TileModule> tile = lowerToTile(
        parse(graph), {.fuse = fuse, .plan = Departures()}, transport);
    return keep(succeeded(tile) ? std::move(tile->module) : nullptr);
  }

  /// Why the proof rejects a copy of `module` after `mutate`, or nothing.
  std::string getRejection(ModuleOp module,
                           function_ref<void(IRMapping &)> mutate) {
    IRMapping copies;
    ModuleOp copy = keep(cast<ModuleOp>(module->clone(copies)));
    mutate(copies);
    std::string message;
    ScopedDiagnosticHandler handler(
        &context, [&](Diagnostic &diagnostic) { message = diagnostic.str(); });
    EXPECT_EQ(failed(verifyProtocol(getProgram(copy))), !message.empty());
    return message;
  }

  /// Mutates each `Op` of each example in turn, and expects a rejection that
  /// matches `pattern`. `mutate` says whether it changed anything.
  template <typename Op>
  void expectRejections(ArtifactTransport transport, const char *pattern,
                        function_ref<bool(Op)> mutate) {
    for (const char *name : kExamples) {
      ModuleOp module = lower(getExample(name), transport);
      int numMutants = 0;
      module.walk([&](Op op) {
        bool isMutant = false;
        std::string rejection = getRejection(module, [&](IRMapping &copies) {
          isMutant = mutate(cast<Op>(copies.lookup(op.getOperation())));
        });
        if (isMutant)
          EXPECT_THAT(rejection, testing::ContainsRegex(pattern))
              << name << ", mutant " << numMutants;
        numMutants += isMutant;
      });
      EXPECT_GT(numMutants, 0) << name;
    }
  }

  bool overlapsGemm(int world, StringRef kind, ArtifactTransport transport,
                    bool fuse);
  double getShareBeforeSending(int world, StringRef kind,
                               ArtifactTransport transport, bool fuse);
  void expectEarlyTransfers(const std::string &graph, size_t mostLaunches);
};

} // namespace

//===----------------------------------------------------------------------===//
// Mutants
//===----------------------------------------------------------------------===//

static bool erase(Operation *op) {
  op->erase();
  return true;
}

TEST_F(Plans, NeedEveryWaitForData) {
  expectRejections<tile::WaitOp>(kPeer, "races|may have ended", [](auto wait) {
    return !wait.getFlags().ends_with("_ready") && erase(wait);
  });
}

TEST_F(Plans, NeedEverySignal) {
  expectRejections<tile::SignalOp>(kPeer, "never signals it", erase);
}

TEST_F(Plans, NeedEveryFence) {
  expectRejections<tile::FenceOp>(kPeer, "races|may have ended", erase);
}

TEST_F(Plans, NeedSystemScopeBetweenRanks) {
  expectRejections<tile::FenceOp>(
      kPeer, "races|may have ended", [](auto fence) {
        if (fence.getKind() != tile::FenceKind::ReleaseSystem)
          return false;
        fence.setKind(tile::FenceKind::ReleaseDevice);
        return true;
      });
}

// One such wait alone may be spare, if data has come from the receiver before.
TEST_F(Plans, MayNotPutBeforeTheReceiverIsReady) {
  expectRejections<tile::ProgramOp>(kPeer, "previous call", [](auto program) {
    program.walk([](tile::WaitOp wait) {
      if (wait.getFlags().ends_with("_ready"))
        wait.erase();
    });
    return true;
  });
}

TEST_F(Plans, NeedTheEventsBetweenStreams) {
  for (bool ofLaunches : {false, true})
    expectRejections<tile::PlanOp>(kNccl, "races", [&](tile::PlanOp plan) {
      for (Operation &step : plan.getOps())
        if (isa<tile::LaunchOp>(step) == ofLaunches)
          step.setOperands({});
      return true;
    });
}

TEST_F(Plans, MayNotOverlapLiveBuffers) {
  for (ArtifactTransport transport : {kPeer, kNccl}) {
    ModuleOp module = lower(getExample("tp_mlp"), transport);
    EXPECT_THAT(getRejection(module,
                             [&](IRMapping &copies) {
                               copies.lookup(module.getOperation())
                                   ->walk([](tile::BufferOp buffer) {
                                     if (buffer.getSpace() ==
                                         tile::Space::Workspace)
                                       buffer.setPosition(0);
                                   });
                             }),
                HasSubstr("races"));
  }
}

//===----------------------------------------------------------------------===//
// Fused means overlapped
//===----------------------------------------------------------------------===//

namespace {

/// An item that writes the result, and the first and last byte that it writes.
struct ResultTile {
  int64_t item, first, last;
};

} // namespace

/// The items of a rank that write the result, in the rank's order.
static std::vector<ResultTile> getResultTiles(ModuleOp module, int rank) {
  auto program = llvm::cantFail(sim::Program::decode(getProgram(module)));
  std::vector<ResultTile> tiles;
  for (const sim::Step &step : program.plans[rank][0]) {
    const auto &launch = std::get<sim::Launch>(step.action);
    auto outline =
        llvm::cantFail(sim::Outline::create(program.kernels[launch.kernel]));
    sim::ItemReader reader(program, outline, launch, rank);
    for (sim::Item item; llvm::cantFail(reader.read(item));)
      for (const sim::Strand &strand : item.strands)
        for (const sim::Event &event : strand)
          if (const auto *touched = event.getIf<sim::Touched>();
              touched &&
              program.buffers[touched->buffer].space == tile::Space::Result)
            tiles.push_back({item.number, touched->bytes.begin,
                             touched->bytes.getEnd() - 1});
  }
  return tiles;
}

/// Whether, with any one rank stopped, each other rank multiplies its own shard
/// and every tile before the first that needs the stopped one. A transfer also
/// waits for the ranks that it sends to, so on NCCL only the own shard counts.
bool Plans::overlapsGemm(int world, StringRef kind, ArtifactTransport transport,
                         bool fuse) {
  constexpr int kRows = 256, kColumns = 320, kShardBytes = kRows * kColumns * 2;
  std::string whole = getType(world * kRows, 64);
  std::string sent = kind == "all_gather" ? getType(kRows, 64) : whole;
  std::string weight = getType(64, kColumns);
  std::string result = getType(world * kRows, kColumns);
  std::string collective = makeCollective(world, kind, sent, whole);
  ModuleOp module = lower(
      makeGraph(world, "%x: " + sent + ", %w: " + weight,
                llvm::formatv("%a{0} %y = pkb.gemm %a, %w : {1}, {2} -> {3}",
                              collective.substr(2), whole, weight, result),
                result),
      transport, fuse);

  for (int stopped = 0; stopped < world; ++stopped) {
    std::set<std::pair<int, int64_t>> done;
    SimulatorOptions options{.stoppedRank = stopped,
                             .residentBlocks = 1 + (stopped % 3)};
    options.observer = [&](const SimulatorEvent &event) {
      if (event.kind == SimulatorEvent::Kind::ItemFinished &&
          event.op->getParentOfType<tile::RoleOp>().getKind() ==
              tile::RoleKind::Compute &&
          event.op->walk([](tile::MmaOp) { return WalkResult::interrupt(); })
              .wasInterrupted())
        done.emplace(event.rank, event.value);
    };
    EXPECT_THAT(getFailure(module, options),
                HasSubstr("rank " + std::to_string(stopped) + " is stopped"));

    for (int rank = 0; rank < world; ++rank) {
      bool isBeforeStopped = transport == kPeer;
      for (auto [item, first, last] : getResultTiles(module, rank)) {
        auto needs = [&](int shard) {
          if (kind == "permute")
            return (shard + 1) % world == rank;
          return first / kShardBytes <= shard && shard <= last / kShardBytes;
        };
        isBeforeStopped &= !needs(stopped);
        if (rank != stopped && (isBeforeStopped || needs(rank)) &&
            !done.contains({rank, item}))
          return false;
      }
    }
  }
  return true;
}

TEST_F(Plans, ArrivalOverlapsItsGemm) {
  for (int world : kWorlds) {
    for (const char *kind : {"all_gather", "all_to_all"}) {
      for (ArtifactTransport transport : {kPeer, kNccl}) {
        SCOPED_TRACE(llvm::formatv("{0} on {1} ranks, {2}", kind, world,
                                   transport == kPeer ? "peer" : "nccl")
                         .str());
        EXPECT_TRUE(overlapsGemm(world, kind, transport, /*fuse=*/true));
        EXPECT_FALSE(overlapsGemm(world, kind, transport, /*fuse=*/false));
      }
    }
  }
  // A rank multiplies what its source sends, though its own target is stopped.
  EXPECT_TRUE(overlapsGemm(3, "permute", kPeer, /*fuse=*/true));
  EXPECT_FALSE(overlapsGemm(3, "permute", kPeer, /*fuse=*/false));
}

/// The largest share of its products that a rank finishes before it sends.
double Plans::getShareBeforeSending(int world, StringRef kind,
                                    ArtifactTransport transport, bool fuse) {
  ModuleOp module =
      lower(makeSentGemm(world, kind, {3072, 512, 8}), transport, fuse);

  std::vector<int> products(world);
  std::vector<std::optional<int>> productsAtFirstSend(world);
  SimulatorOptions options{.residentBlocks = 1};
  options.observer = [&](const SimulatorEvent &event) {
    if (event.kind == SimulatorEvent::Kind::ProductDone)
      ++products[event.rank];
    else if ((event.kind == SimulatorEvent::Kind::BytesPut ||
              event.kind == SimulatorEvent::Kind::TransferStarted) &&
             event.value > 0 && !productsAtFirstSend[event.rank])
      productsAtFirstSend[event.rank] = products[event.rank];
  };
  EXPECT_EQ(getFailure(module, options), "");
  double share = 0;
  for (auto [all, before] : llvm::zip(products, productsAtFirstSend))
    share = std::max(share, static_cast<double>(before.value_or(all)) / all);
  return share;
}

TEST_F(Plans, SendingStartsBeforeAQuarterOfTheProducts) {
  for (int world : kWorlds) {
    for (const char *kind :
         {"reduce_scatter", "all_reduce", "all_to_all", "permute"}) {
      for (ArtifactTransport transport : {kPeer, kNccl}) {
        SCOPED_TRACE(llvm::formatv("{0} on {1} ranks, {2}", kind, world,
                                   transport == kPeer ? "peer" : "nccl")
                         .str());
        EXPECT_LT(getShareBeforeSending(world, kind, transport, /*fuse=*/true),
                  0.25);
        EXPECT_EQ(getShareBeforeSending(world, kind, transport, /*fuse=*/false),
                  1);
      }
    }
  }
}

/// Reads from each rank's plan that the GEMM which `graph` starts with sends
/// before a quarter of its tiles, in a bounded number of launches.
void Plans::expectEarlyTransfers(const std::string &graph,
                                 size_t mostLaunches) {
  SCOPED_TRACE(graph);
  tile::ProgramOp program = getProgram(lower(graph, kNccl));
  EXPECT_TRUE(succeeded(verifyProtocol(program)));

  ModuleOp fused = parse(graph);
  PassManager passes(&context);
  buildFusePipeline(passes, {.transport = tile::Transport::Nccl});
  ASSERT_TRUE(succeeded(passes.run(fused)));
  uint64_t tiles = 0;
  fused.walk([&](PhaseOp phase) {
    if (phase.getAnchor() == Anchor::Gemm)
      tiles = TileGrid(phase).getItems();
  });

  for (auto plan : program.getOps<tile::PlanOp>()) {
    auto transfer = *plan.getOps<tile::TransferOp>().begin();
    auto launch = transfer.getAfter().front().getDefiningOp<tile::LaunchOp>();
    EXPECT_LT(4 * launch.getEnd(), tiles);
    EXPECT_LE(llvm::count_if(plan.getOps<tile::LaunchOp>(),
                             [&](tile::LaunchOp other) {
                               return other.getKernel() == launch.getKernel() &&
                                      other.getBegin() < tiles;
                             }),
              mostLaunches);
  }
}

TEST_F(Plans, TransfersStartEarlyInFewLaunches) {
  constexpr size_t kMostLaunches = 9;
  for (const char *name : {"gemm_rs", "gemm_ar"})
    expectEarlyTransfers(getExample(name), kMostLaunches);
  // More waves of tiles in a part than rows of them.
  expectEarlyTransfers(makeSentGemm(2, "reduce_scatter", {768, 65536, 1024}),
                       kMostLaunches);
  for (int world : kWorlds) {
    for (auto [m, n] : {std::pair(8192, 4096), {8011, 4001}, {1001, 777}}) {
      expectEarlyTransfers(makeSentGemm(world, "all_reduce", {m, n, 64}),
                           kMostLaunches);
      for (int axis : {0, 1})
        expectEarlyTransfers(
            makeSentGemm(world, "reduce_scatter",
                         {m / world * world, n / world * world, 64}, axis),
            kMostLaunches);
    }
  }
}

//===----------------------------------------------------------------------===//
// Progress, links and shared workspace
//===----------------------------------------------------------------------===//

TEST_F(Plans, ExamplesFinishWithOneResidentBlock) {
  for (const char *name : kExamples)
    for (ArtifactTransport transport : {kPeer, kNccl})
      EXPECT_EQ(
          getFailure(lower(getExample(name), transport), {.residentBlocks = 1}),
          "")
          << name;
}

TEST_F(Plans, LinkBytesAreNearTheLeast) {
  auto expectNear = [&](const std::string &graph, double least) {
    for (ArtifactTransport transport : {kPeer, kNccl}) {
      auto bytes = static_cast<double>(
          verifyProtocol(getProgram(lower(graph, transport)))->linkBytes);
      EXPECT_GE(bytes, least) << graph;
      EXPECT_LE(bytes, 1.05 * least) << graph;
    }
  };
  for (int world : kWorlds) {
    for (auto [rows, columns] : {std::pair(1024, 1024), {1031, 1001}, {3, 7}}) {
      std::string shard = getType(rows, columns);
      double others = 2.0 * rows * columns * (world - 1);
      for (int axis : {0, 1}) {
        std::string whole = axis == 0 ? getType(world * rows, columns)
                                      : getType(rows, world * columns);
        expectNear(makeCollectiveGraph(world, "all_gather", shard, whole, axis),
                   others);
        expectNear(
            makeCollectiveGraph(world, "reduce_scatter", whole, shard, axis),
            others);
      }
    }
    for (auto [rows, columns] :
         {std::pair(1024, 1024), {1031, 1001}, {1, 1000003}, {5, 300007}}) {
      std::string type = getType(rows, columns);
      expectNear(makeCollectiveGraph(world, "all_reduce", type, type),
                 2.0 * rows * columns * 2 * (world - 1) / world);
    }
  }
}

TEST_F(Plans, ProgramsAlternateOnOneWorkspace) {
  constexpr int kWorld = 3, kCalls = 200;
  std::array<TensorSpec, 2> specs = {
      {{ElementType::F32, {1, 1024}}, {ElementType::F32, {257, 2048}}}};
  std::vector<ModuleOp> modules;
  for (const TensorSpec &spec : specs) {
    std::string type = "tensor<" + spec.str() + ">";
    modules.push_back(
        lower(makeCollectiveGraph(kWorld, "all_reduce", type, type), kPeer));
  }
  auto devices = llvm::cantFail(createSimulators(
      modules, {.lateRank = 1, .firstEpoch = UINT32_MAX - (kCalls / 4)}));

  // Waiting now and then keeps few calls' tensors in memory.
  constexpr int kBatch = 20;
  for (int first = 0; first < kCalls; first += kBatch) {
    for (int call = first; call < first + kBatch; ++call) {
      CallTensors arguments(kWorld, {HostTensor(specs[call % 2])});
      for (int rank = 0; rank < kWorld; ++rank)
        for (int64_t i = 0; i < specs[call % 2].getNumElements(); ++i)
          arguments[rank][0].set(i, static_cast<float>(call + rank));
      llvm::cantFail(devices[call % 2]->enqueue(std::move(arguments)));
    }
    for (int program : {0, 1}) {
      int call = first + program;
      for (const CallTensors &results :
           llvm::cantFail(devices[program]->wait())) {
        for (const RankTensors &tensors : results)
          for (int64_t i = 0; i < tensors[0].getNumElements(); ++i)
            ASSERT_EQ(tensors[0].get(i),
                      (kWorld * call) + (kWorld * (kWorld - 1) / 2));
        call += 2;
      }
      ASSERT_EQ(call, first + kBatch + program);
    }
  }
}
