//===- Planning.cpp - Lets the time model choose a plan -------------------===//
//
// The passes decide by local rules. A search tries one departure from them
// after another, and keeps each that the model finds faster. It then tries
// to do without each of those.
//
//===----------------------------------------------------------------------===//

#include "Planning.h"

#include "Decisions.h"
#include "Graph/GraphOps.h"
#include "pkb/Access.h"
#include "pkb/Links.h"
#include "pkb/TileGrid.h"
#include "pkb/TimeModel.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::pkb;

/// A gain below the model's own error is no reason to leave the rules.
constexpr double kClearGain = 0.92;

bool mlir::pkb::isFused(ModuleOp graph) {
  return graph.walk([](KernelOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

namespace {
class Planner {
public:
  Planner(ModuleOp graph, const CompileOptions &options,
          ArtifactTransport transport)
      : graph(graph), options(options), transport(transport) {}

  FailureOr<TileModule> fuse(const Departures &plan) const;
  LogicalResult lower(TileModule &fused) const;
  FailureOr<SmallVector<RankedPlan, 0>> search() const;

private:
  PipelineOptions getPipeline(const Departures &plan) const {
    return {toTile(transport), options.machine, options.fuse,
            options.pace,      options.target,  plan};
  }

  ModuleOp graph;
  const CompileOptions &options;
  ArtifactTransport transport;
};
} // namespace

FailureOr<TileModule> Planner::fuse(const Departures &plan) const {
  TileModule fused{.module = ModuleOp(graph).clone(), .plan = plan};
  PassManager pm(graph->getContext());
  if (!isFused(graph))
    buildFusePipeline(pm, getPipeline(plan));
  if (failed(pm.run(*fused.module)))
    return failure();
  fused.decisions = describeDecisions(*fused.module);
  return fused;
}

LogicalResult Planner::lower(TileModule &fused) const {
  PassManager pm(graph->getContext());
  buildFusedToTilePipeline(pm, getPipeline(fused.plan));
  return pm.run(*fused.module);
}

FailureOr<SmallVector<RankedPlan, 0>> Planner::search() const {
  FailureOr<Machine> machine =
      Machine::get(options.machine, graph->getContext());
  if (failed(machine))
    return failure();
  SmallVector<RankedPlan, 0> ranking;
  llvm::StringSet<> seen;
  auto add = [&](const Departures &plan) {
    FailureOr<TileModule> tile = fuse(plan);
    if (failed(tile))
      return false;
    std::string text;
    llvm::raw_string_ostream(text) << *tile->module;
    if (!seen.insert(text).second || failed(lower(*tile)))
      return false;
    FailureOr<Estimate> estimate = estimateTime(tile->getProgram(), *machine);
    if (succeeded(estimate))
      ranking.push_back({plan, estimate->time});
    return succeeded(estimate);
  };
  if (!add({}))
    return failure();

  // A departure that cannot be carried out is simply not taken.
  ScopedDiagnosticHandler quiet(graph->getContext(), [](Diagnostic &) {});
  RankedPlan best = ranking.front();
  auto consider = [&](const Departures &plan) {
    if (add(plan) && ranking.back().time < best.time)
      best = ranking.back();
  };
  for (Departure how :
       llvm::enum_seq(Departure::OtherTiles, Departure::Unfused,
                      llvm::force_iteration_on_noniterable_enum)) {
    Departures plan = best.plan;
    if (how == Departure::NoRelay)
      llvm::erase(plan, Departure::DeepRelay);
    plan.push_back(how);
    consider(plan);
  }
  // An early departure may only have eased what a later one has removed.
  for (Departure how : Departures(best.plan)) {
    Departures plan = best.plan;
    llvm::erase(plan, how);
    consider(plan);
  }
  add({Departure::Unfused});
  llvm::sort(ranking, [](const RankedPlan &a, const RankedPlan &b) {
    return std::tie(a.time, a.plan) < std::tie(b.time, b.plan);
  });
  return ranking;
}

FailureOr<ArrayRef<RankedPlan>>
mlir::pkb::rankPlans(ModuleOp graph, const CompileOptions &options,
                     TileModule &tile) {
  if (tile.ranking.empty()) {
    auto ranking =
        Planner(graph, options, options.getTransports(graph).front()).search();
    if (failed(ranking))
      return failure();
    tile.ranking = std::move(*ranking);
  }
  return ArrayRef(tile.ranking);
}

/// Whether a search may pay for its time. A departure holds for all kernels, so
/// it seldom suits many. And the model does not know work that data decides.
static bool isWorthSearching(ModuleOp fused) {
  constexpr int64_t kMostKernels = 4, kMostItems = 1 << 17;
  int64_t kernels = 0, bytes = 0, items = 0;
  bool hasGemm = false, isKnown = true;
  fused.walk([&](Operation *op) {
    kernels += isa<KernelOp>(op);
    if (auto send = dyn_cast<SendOp>(op); send && !send.isLocal())
      bytes += std::max(countBytes(send.getInput().getType()),
                        countBytes(send.getType().getTensor()));
    if (auto phase = dyn_cast<PhaseOp>(op)) {
      items += TileGrid(phase).getItems();
      hasGemm |= phase.getAnchor() == Anchor::Gemm;
      isKnown &=
          !hasUnevenLoops(phase) && !phase.getPaddedAxis() && !findLimit(phase);
    }
  });
  return hasGemm && isKnown && kernels <= kMostKernels &&
         bytes > kOneExchangeBytes && items * getWorldSize(fused) <= kMostItems;
}

FailureOr<TileModule> mlir::pkb::lowerPlan(ModuleOp graph,
                                           const CompileOptions &options,
                                           ArtifactTransport transport) {
  Planner planner(graph, options, transport);
  FailureOr<TileModule> tile =
      planner.fuse(options.plan.value_or(Departures()));
  if (succeeded(tile) && options.fuse && !options.plan && !isFused(graph) &&
      isWorthSearching(*tile->module)) {
    auto ranking = planner.search();
    if (failed(ranking))
      return failure();
    auto *rules = llvm::find_if(
        *ranking, [](const RankedPlan &each) { return each.plan.empty(); });
    // Only a measurement justifies more bytes on links that others share.
    auto *best = llvm::find_if(*ranking, [](const RankedPlan &each) {
      return !llvm::is_contained(each.plan, Departure::OneExchange);
    });
    if (best->time < kClearGain * rules->time)
      tile = planner.fuse(best->plan);
    if (succeeded(tile))
      tile->ranking = std::move(*ranking);
  }
  if (failed(tile) || failed(planner.lower(*tile)))
    return failure();
  return tile;
}
