//===- Options.cpp - The flags that say how to compile --------------------===//

#include "pkb/Compiler.h"

#include "pkb/Architecture.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <cmath>

using namespace mlir;
using namespace mlir::pkb;
namespace cl = llvm::cl;

constexpr auto kAutoTransport =
    ArtifactTransport{llvm::to_underlying(ArtifactTransport::MAX) + 1};

CompileFlags::CompileFlags(cl::OptionCategory &category)
    : target("target",
             cl::desc(
                 "The GPU architecture: sm_90a (the default), sm_80 or sm_100"),
             cl::value_desc("name"), cl::init(CompileOptions().target),
             cl::cat(category)),
      machine("machine",
              cl::desc("The machine to tune for: h100-nvlink (the default), "
                       "h100-pcie, h100-hosts, h100-shared for ranks that "
                       "share one GPU, or a JSON file"),
              cl::value_desc("name"), cl::init(CompileOptions().machine),
              cl::cat(category)),
      transport("transport", cl::desc("How data travels between ranks"),
                cl::values(
                    clEnumValN(kAutoTransport, "auto",
                               "Carry each, and choose when loading (default)"),
                    clEnumValN(ArtifactTransport::Peer, "peer",
                               "Kernels write into their peers' memory"),
                    clEnumValN(ArtifactTransport::Nccl, "nccl",
                               "NCCL moves chunks between launches"),
                    clEnumValN(ArtifactTransport::Mixed, "mixed",
                               "Peer memory inside each of the machine's "
                               "hosts, and NCCL between them")),
                cl::init(kAutoTransport), cl::cat(category)),
      noFuse("no-fuse", cl::desc("Compile the graph as separate kernels"),
             cl::cat(category)),
      plan("plan",
           cl::desc("Follow this plan, as --explain names it, and not the time "
                    "model's"),
           cl::value_desc("name"), cl::cat(category)),
      pace("pace", cl::desc("For measuring: hold senders to this link rate"),
           cl::value_desc("GB/s"), cl::cat(category)) {}

/// A file is replaced by what it holds, so that an artifact stands alone.
static FailureOr<std::string> describeMachine(StringRef flag,
                                              ToolContext &context) {
  if (Machine::isName(flag) || !llvm::sys::fs::exists(flag)) {
    if (failed(Machine::get(flag, context.get())))
      return failure();
    return flag.str();
  }
  std::unique_ptr<llvm::MemoryBuffer> file = context.readFile(flag);
  if (!file)
    return failure();
  StringRef text = file->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  if (!text.ltrim().starts_with("{"))
    return context.emitError()
           << "'" << flag << "': expected a JSON object, in UTF-8";
  if (llvm::Error error = Machine::parse(text).takeError())
    return context.emitError()
           << "'" << flag << "': " << llvm::toString(std::move(error));
  return llvm::formatv("{0}", llvm::cantFail(llvm::json::parse(text))).str();
}

FailureOr<CompileOptions> CompileFlags::getOptions(ToolContext &context) const {
  CompileOptions options;
  if (failed(Architecture::get(target, context.get())))
    return failure();
  if (pace.getNumOccurrences() && !(std::isfinite(pace) && pace > 0))
    return context.emitError() << "--pace must be a positive number of GB/s";
  if (transport != kAutoTransport)
    options.transport = transport;
  if (pace > 0 && options.transport.value_or(ArtifactTransport::Peer) !=
                      ArtifactTransport::Peer)
    return context.emitError()
           << "--pace holds back kernels that write to "
              "peers, so it excludes --transport="
           << stringifyTransport(toTile(*options.transport));

  FailureOr<std::string> description = describeMachine(machine, context);
  if (failed(description))
    return failure();
  if (plan.getNumOccurrences())
    if (llvm::Error error = parsePlan(plan).moveInto(options.plan))
      return context.emitError() << llvm::toString(std::move(error));
  options.target = target;
  options.machine = *description;
  options.fuse = !noFuse;
  options.pace = pace;
  return options;
}

bool CompileFlags::changesKernels() const {
  return target.getNumOccurrences() || machine.getNumOccurrences() ||
         noFuse.getNumOccurrences() || plan.getNumOccurrences() ||
         pace.getNumOccurrences();
}
