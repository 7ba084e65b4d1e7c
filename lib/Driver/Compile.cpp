//===- Compile.cpp - Takes a graph down through every level ---------------===//

#include "pkb/Compiler.h"

#include "Describe.h"
#include "Graph/GraphOps.h"
#include "Planning.h"
#include "pkb/Architecture.h"
#include "pkb/KernelInterface.h"
#include "pkb/Passes.h"
#include "pkb/Pipelines.h"
#include "pkb/Protocol.h"
#include "pkb/Target.h"

#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::pkb;
namespace artifact = ::pkb::artifact;

tile::Transport mlir::pkb::toTile(ArtifactTransport transport) {
  static_assert(static_cast<int>(ArtifactTransport::MAX) ==
                tile::getMaxEnumValForTransport());
  return static_cast<tile::Transport>(transport);
}

/// Returns the sends of a fused graph that cross ranks, each by a chosen route.
static SmallVector<SendOp> getRoutedSends(ModuleOp graph) {
  SmallVector<SendOp> sends;
  graph.walk([&](SendOp send) {
    if (send.getRoute())
      sends.push_back(send);
  });
  return sends;
}

static ArtifactTransport getTransport(SendOp send) {
  return send.getRoute() == Route::Peer ? ArtifactTransport::Peer
                                        : ArtifactTransport::Nccl;
}

SmallVector<ArtifactTransport, 3>
CompileOptions::getTransports(ModuleOp graph) const {
  using enum ArtifactTransport;
  if (transport)
    return {*transport};
  if (pace > 0)
    return {Peer};
  if (auto routes = llvm::map_to_vector(getRoutedSends(graph), getTransport);
      !routes.empty())
    return {llvm::all_equal(routes) ? routes.front() : Mixed};
  std::optional<Machine> found =
      llvm::expectedToOptional(Machine::parse(machine));
  if (!found || found->getHost(getWorldSize(graph) - 1) == 0)
    return {Peer, Nccl};
  if (found->ranksPerHost == 1)
    return {Nccl, Peer};
  return {Mixed, Nccl, Peer};
}

FailureOr<TileModule> mlir::pkb::lowerToTile(ModuleOp graph,
                                             const CompileOptions &options,
                                             ArtifactTransport transport) {
  for (SendOp send : getRoutedSends(graph))
    if (transport != ArtifactTransport::Mixed &&
        getTransport(send) != transport)
      return send.emitError("the graph is already fused to send this via ")
             << stringifyRoute(*send.getRoute())
             << ", but is being compiled for the transport "
             << stringifyTransport(toTile(transport));
  if (isFused(graph) &&
      (!options.fuse || !options.plan.value_or(Departures()).empty()))
    return emitError(graph.getLoc())
           << (options.fuse ? "--plan" : "--no-fuse")
           << " was given, but the graph is already fused";

  FailureOr<TileModule> tile = lowerPlan(graph, options, transport);
  if (failed(tile))
    return failure();
  FailureOr<ProtocolSummary> summary = verifyProtocol(tile->getProgram());
  if (failed(summary))
    return failure();
  tile->linkBytes = summary->linkBytes;

  if (options.addsStamps) {
    PassManager pm(graph.getContext());
    pm.addNestedPass<tile::ProgramOp>(createAddStampsPass());
    if (failed(pm.run(*tile->module)))
      return failure();
  }
  return tile;
}

/// Starts on the code of `variant`, and names the function of each kernel.
static FailureOr<CodeGenerator::Pending<Binary>>
startBinary(const TileModule &tile, CodeGenerator &generator,
            artifact::VariantT &variant) {
  OwningOpRef<ModuleOp> module = tile.module.get().clone();
  PassManager pm(module->getContext());
  buildTileToNVVMPipeline(pm);
  pm.addPass(LLVM::createDIScopeForLLVMFuncOpPass(
      {LLVM::DIEmissionKind::DebugDirectivesOnly}));
  if (failed(pm.run(*module)))
    return failure();
  if (auto shared =
          (*module)->getAttrOfType<DictionaryAttr>(kSharedFunctionsAttrName))
    for (auto &kernel : variant.kernels)
      if (auto function = shared.getAs<StringAttr>(kernel->symbol))
        kernel->symbol = function.str();
  return generator.start(*module);
}

FailureOr<Compilation> mlir::pkb::compile(ModuleOp graph,
                                          CompileOptions options) {
  Location nowhere = UnknownLoc::get(graph.getContext());
  llvm::Expected<CudaToolkit> toolkit = CudaToolkit::find();
  if (!toolkit)
    return emitError(nowhere, llvm::toString(toolkit.takeError()));

  FailureOr<Architecture> target =
      Architecture::get(options.target, graph.getContext());
  if (failed(target))
    return failure();

  // LLVM and ptxas work on one variant while MLIR lowers the next.
  Compilation compilation;
  std::vector<std::unique_ptr<artifact::VariantT>> variants;
  CodeGenerator generator(target->chip, *toolkit);
  SmallVector<CodeGenerator::Pending<Binary>, 3> binaries;
  for (ArtifactTransport transport : options.getTransports(graph)) {
    // A lone rank has nothing to transport.
    if (!variants.empty() && variants.front()->plans.size() == 1) {
      variants.push_back(
          std::make_unique<artifact::VariantT>(*variants.front()));
      variants.back()->transport = transport;
      binaries.push_back(binaries.front());
      continue;
    }
    FailureOr<TileModule> tile = lowerToTile(graph, options, transport);
    if (failed(tile))
      return failure();
    options.plan = tile->plan;
    variants.push_back(std::make_unique<artifact::VariantT>(
        describeVariant(tile->getProgram(), transport)));
    auto binary = startBinary(*tile, generator, *variants.back());
    if (failed(binary))
      return failure();
    binaries.push_back(std::move(*binary));
    if (!compilation.tile.module)
      compilation.tile = std::move(*tile);
  }

  llvm::StringSet<> warned;
  for (auto [variant, pending] : llvm::zip_equal(variants, binaries)) {
    const auto &[binary, error] = pending.get();
    if (!error.empty())
      return emitError(nowhere, error);
    for (const std::string &warning : binary.warnings)
      if (warned.insert(warning).second)
        emitWarning(nowhere) << "ptxas: " << warning;
    variant->ptx = binary.ptx;
    variant->cubin = binary.cubin;
  }

  compilation.program =
      describeProgram(graph, compilation.tile.getProgram(), options);
  compilation.program.variants = std::move(variants);
  if (std::string error; !artifact::verify(compilation.program, error))
    return emitError(nowhere,
                     "the runtime would refuse this program: " + error);
  if (target->kind == Architecture::Kind::Blackwell)
    emitWarning(nowhere) << "pkb's code for " << target->name
                         << " has never run on a GPU, so check its results "
                            "with pkb-run --check";
  return compilation;
}
