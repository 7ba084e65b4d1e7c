//===- Report.cpp - Tells what a graph was compiled to --------------------===//

#include "pkb/Report.h"

#include "Describe.h"
#include "Planning.h"
#include "pkb/TimeModel.h"
#include "pkb/Unicode.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct Collective {
  StringRef kind, transport;
  bool fused;
  StringRef reason;
};
} // namespace

static SmallVector<Collective> getCollectives(tile::ProgramOp program) {
  SmallVector<Collective> collectives;
  if (ArrayAttr entries = program.getCollectivesAttr())
    for (auto entry : entries.getAsRange<DictionaryAttr>())
      collectives.push_back({entry.getAs<StringAttr>("kind"),
                             entry.getAs<StringAttr>("transport"),
                             entry.getAs<BoolAttr>("fused").getValue(),
                             entry.getAs<StringAttr>("reason")});
  return collectives;
}

/// Counts the launches of each kernel in the call of `rank`, in the order of
/// first use.
static llvm::MapVector<tile::KernelOp, int64_t>
countLaunches(tile::ProgramOp program, int64_t rank) {
  llvm::MapVector<tile::KernelOp, int64_t> launches;
  for (auto launch : program.getPlan(rank).getOps<tile::LaunchOp>())
    ++launches[tile::lookupMember<tile::KernelOp>(launch,
                                                  launch.getKernelAttr())];
  return launches;
}

static void printKernels(tile::ProgramOp program, int64_t rank,
                         llvm::json::OStream &json) {
  auto printKernel = [&](tile::KernelOp kernel) {
    json.attribute("name", toUnicode(kernel.getSymName()));
    json.attributeArray("ops", [&] {
      for (StringRef op : kernel.getGraphOps().getAsValueRange<StringAttr>())
        json.value(toUnicode(op));
    });
  };
  json.attributeArray("kernels", [&] {
    for (auto [kernel, launches] : countLaunches(program, rank))
      json.object([&] { printKernel(kernel); });
  });
}

void mlir::pkb::printReport(const TileModule &tile, raw_ostream &os) {
  tile::ProgramOp program = tile.getProgram();
  llvm::json::OStream json(os, /*IndentSize=*/2);
  auto printCollective = [&](const Collective &collective) {
    json.attribute("kind", toUnicode(collective.kind));
    json.attribute("transport", collective.transport);
    json.attribute("fused", collective.fused);
    json.attribute("reason", toUnicode(collective.reason));
  };

  json.object([&] {
    // A graph compiles as a whole, once, or not at all. Only a caller that
    // captures graphs from Python has anything else to say here.
    json.attribute("status", "whole");
    json.attribute("world_size", program.getWorldSize());
    json.attribute("compiles", 1);
    printKernels(program, /*rank=*/0, json);
    json.attributeArray("collectives", [&] {
      for (const Collective &collective : getCollectives(program))
        json.object([&] { printCollective(collective); });
    });
    json.attributeArray("fallback_ops", [] {});
    json.attribute("link_bytes", tile.linkBytes);
    json.attribute("workspace_bytes", program.getWorkspaceBytes());
  });
  os << "\n";
}

void mlir::pkb::printManifest(ModuleOp graph, const TileModule &tile,
                              ArrayRef<RankedPlan> ranking, raw_ostream &os) {
  namespace artifact = ::pkb::artifact;
  artifact::ProgramT program =
      describeProgram(graph, tile.getProgram(), CompileOptions());
  llvm::json::OStream json(os);
  auto printTensors = [&](StringRef key, const auto &tensors, uint32_t rank) {
    llvm::json::Array types;
    auto isOwn = [&](const auto &tensor) {
      return artifact::isOnRank(*tensor, rank);
    };
    for (const auto &tensor : llvm::make_filter_range(tensors, isOwn)) {
      llvm::json::Object type{{"name", toUnicode(tensor->name)},
                              {"dtype", artifact::getName(tensor->dtype)},
                              {"shape", llvm::json::Array(tensor->shape)}};
      if (tensor->updates)
        type["updates"] = llvm::count_if(
            ArrayRef(program.arguments).take_front(*tensor->updates), isOwn);
      types.push_back(std::move(type));
    }
    json.attribute(key, std::move(types));
  };
  auto printRank = [&](uint32_t rank) {
    printKernels(tile.getProgram(), rank, json);
    printTensors("arguments", program.arguments, rank);
    printTensors("results", program.results, rank);
  };

  json.object([&] {
    json.attributeBegin("report");
    json.rawValue([&](raw_ostream &raw) { printReport(tile, raw); });
    json.attributeEnd();
    json.attribute("plan", printPlan(tile.plan));
    json.attributeArray("plans", [&] {
      for (const RankedPlan &each : ranking)
        json.value(printPlan(each.plan));
    });
    json.attributeArray("ranks", [&] {
      for (uint32_t rank : llvm::seq(program.world_size))
        json.object([&] { printRank(rank); });
    });
  });
}

static std::string formatCount(int64_t count, StringRef noun) {
  return llvm::formatv("{0} {1}{2}", count, noun, count == 1 ? "" : "s");
}

static std::string formatBytes(int64_t bytes) {
  if (bytes < 1 << 10)
    return formatCount(bytes, "byte");
  if (bytes < 1 << 20)
    return llvm::formatv("{0:F1} KiB", bytes / 0x1p10);
  return llvm::formatv("{0:F1} MiB", bytes / 0x1p20);
}

static FailureOr<Estimate> estimateOn(const CompileOptions &options,
                                      const TileModule &tile,
                                      bool keepsSpans = false) {
  FailureOr<Machine> machine =
      Machine::get(options.machine, tile.getProgram().getContext());
  if (failed(machine))
    return failure();
  return estimateTime(tile.getProgram(), *machine, keepsSpans);
}

FailureOr<std::string> mlir::pkb::trace(const CompileOptions &options,
                                        const TileModule &tile) {
  FailureOr<Estimate> estimate = estimateOn(options, tile, /*keepsSpans=*/true);
  if (failed(estimate))
    return failure();
  std::string text;
  llvm::raw_string_ostream os(text);
  estimate->timeline.print(os);
  return text;
}

FailureOr<std::string> mlir::pkb::explain(ModuleOp graph,
                                          const CompileOptions &options,
                                          TileModule &tile) {
  FailureOr<Estimate> estimate = estimateOn(options, tile);
  if (failed(estimate))
    return failure();
  std::string text;
  llvm::raw_string_ostream os(text);
  tile::ProgramOp program = tile.getProgram();
  DenseMap<Operation *, ArrayRef<std::string>> decisions;
  for (auto [kernel, lines] :
       llvm::zip_equal(program.getOps<tile::KernelOp>(), tile.decisions))
    decisions[kernel] = lines;
  auto kernels = countLaunches(program, /*rank=*/0);
  os << program.getSymName() << ": " << formatCount(kernels.size(), "kernel")
     << " on " << formatCount(program.getWorldSize(), "rank") << ", "
     << stringifyTransport(program.getTransport()) << " transport\n";
  for (auto [kernel, launches] : kernels) {
    os << "  kernel " << kernel.getSymName();
    if (launches > 1)
      os << " (" << launches << " launches)";
    os << ": ";
    llvm::interleaveComma(kernel.getGraphOps().getAsValueRange<StringAttr>(),
                          os);
    os << llvm::formatv(" (about {0:f1} us)\n",
                        estimate->kernelTimes.at(kernel));
    for (const std::string &line : decisions.at(kernel))
      os << "    " << line << "\n";
  }
  for (const Collective &collective : getCollectives(program))
    os << "  " << collective.kind
       << (collective.fused ? " is fused: " : " is not fused: ")
       << collective.reason << "\n";
  os << "  a rank receives at most " << formatBytes(tile.linkBytes)
     << " in a call, and needs " << formatBytes(program.getWorkspaceBytes())
     << " of workspace\n";
  os << llvm::formatv("  estimate for {0}: {1:f1} us",
                      Machine::isName(options.machine) ? options.machine
                                                       : "your machine",
                      estimate->time);
  if (!options.fuse || isFused(graph))
    return text + "\n";

  auto ranking = rankPlans(graph, options, tile);
  if (failed(ranking))
    return failure();
  const auto *unfused = llvm::find_if(*ranking, [](const RankedPlan &each) {
    return each.plan == Departures{Departure::Unfused};
  });
  if (unfused != ranking->end())
    os << llvm::formatv(", and {0:f1} us with --no-fuse", unfused->time);
  os << "\n  plan: " << printPlan(tile.plan) << ", of ";
  llvm::interleaveComma(*ranking, os, [&](const RankedPlan &each) {
    os << llvm::formatv("{0} ({1:f1} us)", printPlan(each.plan), each.time);
  });
  os << "\n";
  return text;
}
