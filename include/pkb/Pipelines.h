//===- Pipelines.h - The passes from one level to the next ------*- C++ -*-===//

#ifndef PKB_PIPELINES_H
#define PKB_PIPELINES_H

#include "Tile/TileOps.h"
#include "pkb/Machine.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::pkb {

/// A way in which a plan may depart from the rules of the passes.
/// docs/machines.md says what each does.
enum class Departure : uint8_t {
  OtherTiles,
  FineChunks,
  Puts,
  LateSums,
  DeepRelay,
  NoRelay,
  OneExchange,
  TwoExchanges,
  Unfused
};
using Departures = SmallVector<Departure, 2>;

/// A plan is written as "rules", or as its departures with "+" between them.
std::string printPlan(const Departures &plan);
llvm::Expected<Departures> parsePlan(StringRef text);

struct PipelineOptions {
  tile::Transport transport = tile::Transport::Peer;
  std::string machine = kDefaultMachine;
  bool fuse = true;
  /// The link rate in GB/s that senders hold to, or zero for none.
  double pace = 0;
  std::string target = kDefaultTarget.str();
  Departures plan;
};

/// From a graph to a fused graph. All three pipelines run on a module.
void buildFusePipeline(OpPassManager &pm, const PipelineOptions &options);

/// From a fused graph to a budgeted tile program.
void buildFusedToTilePipeline(OpPassManager &pm,
                              const PipelineOptions &options);

/// From a tile program to kernels in the `llvm` and `nvvm` dialects.
void buildTileToNVVMPipeline(OpPassManager &pm);

/// Makes each pass available by name, and the pipelines `pkb-fuse`,
/// `pkb-to-tile` and `pkb-to-nvvm`, which all start from a graph.
void registerPipelines();

} // namespace mlir::pkb

#endif // PKB_PIPELINES_H
