//===- Pipelines.cpp - The passes from one level to the next --------------===//

#include "pkb/Pipelines.h"

#include "pkb/Links.h"
#include "pkb/Passes.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::pkb;

void pkb::buildFusePipeline(OpPassManager &pm, const PipelineOptions &options) {
  auto departs = [&](Departure how) {
    return llvm::is_contained(options.plan, how);
  };
  bool fuse = options.fuse && !departs(Departure::Unfused);
  int64_t fineness = departs(Departure::FineChunks) ? 2 : 1;
  int64_t oneExchangeBytes =
      departs(Departure::OneExchange)    ? 8 * kOneExchangeBytes
      : departs(Departure::TwoExchanges) ? kOneExchangeBytes / 8
                                         : kOneExchangeBytes;

  pm.addNestedPass<func::FuncOp>(createCheckSupportPass());
  pm.addPass(createSetTargetPass({options.target}));
  pm.addNestedPass<func::FuncOp>(createLowerCountsPass());
  pm.addNestedPass<func::FuncOp>(createLowerScaledGemmsPass());
  pm.addPass(createJoinRanksPass());

  OpPassManager &function = pm.nest<func::FuncOp>();
  auto simplify = [&] {
    function.addPass(createSimplifyLayoutsPass());
    function.addPass(createCSEPass());
  };
  function.addPass(createListCollectivesPass());
  function.addPass(createLowerToCorePass());
  function.addPass(createOverwriteArgumentsPass());
  function.addPass(createUnrollPutsPass());
  function.addPass(createFoldCastsPass());
  function.addPass(createResolveIndicesPass());
  function.addPass(createDecomposeIndexingPass());
  if (fuse)
    function.addPass(createRecognizeAttentionPass());
  function.addPass(createSpreadAttentionPass({options.machine}));
  function.addPass(createDecomposeAttentionPass());
  function.addPass(createDecomposeNormsPass({options.machine}));
  function.addPass(createCSEPass());
  simplify();
  function.addPass(createSinkTransposesPass());
  if (fuse)
    function.addPass(createHoistShardsPass());
  function.addPass(createShapeGemmsPass());
  function.addPass(createSplitGemmsPass({options.machine}));
  simplify();
  if (fuse) {
    function.addPass(createShareExchangesPass());
    function.addPass(createShardRowWorkPass());
  }
  function.addPass(createSplitHostsPass({options.machine}));
  function.addPass(createSplitReductionsPass({options.machine}));
  simplify();
  function.addPass(createChoosePrecisionPass());
  if (fuse) {
    function.addPass(createComposeTakesPass());
    function.addPass(createLimitRowsPass());
  }
  function.addPass(createSplitCollectivesPass(
      {options.transport, options.machine, oneExchangeBytes}));
  function.addPass(createDecomposeConvolutionsPass());
  function.addPass(createStageOperandsPass());
  function.addPass(createFormPhasesPass({fuse}));
  function.addPass(createFormKernelsPass({fuse, options.machine}));
  if (!departs(Departure::NoRelay))
    function.addPass(createRelayGathersPass());
  function.addPass(createSkipPaddingPass());
  function.addPass(createChooseGemmTilesPass(
      {options.machine, departs(Departure::OtherTiles)}));
  function.addPass(createChooseAttentionTilesPass({options.machine}));
  function.addPass(
      createChooseTilesPass({options.machine, departs(Departure::DeepRelay)}));
  function.addPass(createOrderTilesPass({options.machine, fineness}));
  if (!departs(Departure::LateSums))
    function.addPass(createSumEarlyPass(
        {options.machine, fineness, !departs(Departure::Puts)}));
  function.addPass(createKeepOwnPartsPass());
  if (!departs(Departure::Puts))
    function.addPass(createPullGathersPass());
  function.addPass(
      createInterleavePhasesPass({options.transport, options.machine}));
  function.addPass(createPairBlocksPass({options.transport, options.machine}));
}

void pkb::buildFusedToTilePipeline(OpPassManager &pm,
                                   const PipelineOptions &options) {
  pm.addPass(createSetTargetPass({options.target}));
  pm.addPass(createGraphToTilePass(
      {options.transport, options.machine, options.pace}));
  OpPassManager &program = pm.nest<tile::ProgramOp>();
  program.addPass(createCSEPass());
  program.addPass(createPlanWorkspacePass());
  program.addPass(createBudgetPass());
}

void pkb::buildTileToNVVMPipeline(OpPassManager &pm) {
  pm.addPass(createTileToNVVMPass());
  pm.addPass(createFinalizeNVVMPass());
}

namespace {
#define GEN_PASS_REGISTRATION
#include "pkb/Passes.h.inc"

struct PipelineFlags : PassPipelineOptions<PipelineFlags> {
  PipelineOptions get() const {
    return {transport, machine, fuse, pace, target};
  }

  Option<tile::Transport> transport{
      *this, "transport", llvm::cl::desc("How data crosses ranks"),
      llvm::cl::init(tile::Transport::Peer), getTransportValues()};
  Option<std::string> machine{*this, "machine",
                              llvm::cl::desc("The machine to tune for"),
                              llvm::cl::init(kDefaultMachine)};
  Option<bool> fuse{*this, "fuse", llvm::cl::desc("Whether ops share kernels"),
                    llvm::cl::init(true)};
  Option<double> pace{*this, "pace",
                      llvm::cl::desc("The link rate in GB/s, or 0 for none"),
                      llvm::cl::init(0)};
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The GPU architecture"),
                             llvm::cl::init(kDefaultTarget.str())};
};
} // namespace

void pkb::registerPipelines() {
  registerPkbPasses();
  auto fuse = [](OpPassManager &pm, const PipelineFlags &flags) {
    buildFusePipeline(pm, flags.get());
  };
  auto toTile = [=](OpPassManager &pm, const PipelineFlags &flags) {
    fuse(pm, flags);
    buildFusedToTilePipeline(pm, flags.get());
  };
  auto toNVVM = [=](OpPassManager &pm, const PipelineFlags &flags) {
    toTile(pm, flags);
    buildTileToNVVMPipeline(pm);
  };
  using Registration = PassPipelineRegistration<PipelineFlags>;
  Registration("pkb-fuse", "Takes a graph to the fused graph", fuse);
  Registration("pkb-to-tile", "Takes a graph to the tile level", toTile);
  Registration("pkb-to-nvvm", "Takes a graph to NVVM", toNVVM);
}
