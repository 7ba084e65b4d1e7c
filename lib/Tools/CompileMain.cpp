//===- CompileMain.cpp - pkb-compile, which writes an artifact or PTX -----===//

#include "pkb/Compiler.h"
#include "pkb/Files.h"
#include "pkb/Report.h"
#include "pkb/Tools.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::pkb;
namespace cl = llvm::cl;
namespace fs = llvm::sys::fs;

namespace {
enum class Emit : uint8_t { Artifact, Ptx };

struct Flags {
  cl::OptionCategory category{"pkb-compile options"};
  cl::opt<std::string> input{cl::Positional, cl::Required, cl::desc("<graph>"),
                             cl::cat(category)};
  cl::opt<std::string> output{
      "o",
      cl::desc("Where to write. By default an artifact is the input's stem "
               "with .pkb in the current folder, and PTX is printed."),
      cl::value_desc("file"), cl::cat(category)};
  cl::opt<Emit> emit{
      "emit", cl::desc("What to write"),
      cl::values(clEnumValN(Emit::Artifact, "artifact",
                            "A .pkb file for the runtime (default)"),
                 clEnumValN(Emit::Ptx, "ptx", "The kernels as PTX")),
      cl::init(Emit::Artifact), cl::cat(category)};
  cl::opt<bool> explain{
      "explain", cl::desc("Say what was fused and why, and estimate its time"),
      cl::cat(category)};
  cl::opt<std::string> report{"report",
                              cl::desc("Write what was fused as JSON"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> trace{
      "trace", cl::desc("Write an estimated timeline of a call, for Perfetto"),
      cl::value_desc("file"), cl::cat(category)};
  CompileFlags compile{category};

  // Private to the Python package, and free to change with it.
  cl::opt<bool> forSimulator{"for-simulator", cl::ReallyHidden,
                             cl::desc("Write the tile level, as bytecode")};
  cl::opt<std::string> manifest{"manifest", cl::ReallyHidden,
                                cl::desc("Describe each rank's call as JSON")};
  cl::opt<bool> ranksPlans{"rank-plans", cl::ReallyHidden,
                           cl::desc("List the plans there, the fastest first")};
};
} // namespace

static bool isSameFile(StringRef first, StringRef second) {
  using llvm::sys::path::remove_leading_dotslash;
  return remove_leading_dotslash(first) == remove_leading_dotslash(second) ||
         fs::equivalent(first, second);
}

static FailureOr<std::string> getOutputPath(const Flags &flags,
                                            ToolContext &context) {
  std::string path = flags.output;
  if (path.empty() && flags.emit == Emit::Ptx)
    path = "-";
  if (path.empty() && flags.input == "-")
    return context.emitError() << "a graph on standard input needs -o";
  if (path.empty())
    path = (llvm::sys::path::stem(flags.input) + ".pkb").str();

  for (const std::string &output :
       {path, flags.report.getValue(), flags.trace.getValue()}) {
    if (fs::is_directory(output))
      return context.emitError()
             << "cannot write '" << output << "': it is a folder";
    if (output != "-" && isSameFile(flags.input, output))
      return context.emitError()
             << "'" << output << "' would overwrite the input";
  }
  if (isSameFile(path, flags.report))
    return context.emitError() << "the output and the report both go to '"
                               << path << "'; choose another with -o";
  if (!flags.trace.empty() &&
      (isSameFile(flags.trace, path) || isSameFile(flags.trace, flags.report)))
    return context.emitError() << "the trace and another output both go to '"
                               << flags.trace.getValue() << "'";
  return path;
}

/// Sets `contents` to the output that `flags` ask for, and returns the tile
/// level that reports describe.
static FailureOr<TileModule> compileInto(std::string &contents, ModuleOp graph,
                                         CompileOptions options,
                                         const Flags &flags) {
  ArtifactTransport preferred = options.getTransports(graph).front();
  if (flags.forSimulator) {
    FailureOr<TileModule> tile = lowerToTile(graph, options, preferred);
    llvm::raw_string_ostream os(contents);
    if (failed(tile) || failed(writeBytecodeToFile(*tile->module, os)))
      return failure();
    return tile;
  }

  if (flags.emit == Emit::Ptx)
    options.transport = preferred;
  FailureOr<Compilation> compiled = compile(graph, options);
  if (failed(compiled))
    return failure();
  if (flags.emit == Emit::Ptx)
    contents = compiled->program.variants.front()->ptx;
  else
    contents = llvm::toStringRef(::pkb::artifact::serialize(compiled->program));
  return std::move(compiled->tile);
}

static LogicalResult run(const Flags &flags, ToolContext &context) {
  FailureOr<CompileOptions> options = flags.compile.getOptions(context);
  FailureOr<std::string> path = getOutputPath(flags, context);
  if (failed(options) || failed(path))
    return failure();
  std::unique_ptr<llvm::MemoryBuffer> file = context.readFile(flags.input);
  OwningOpRef<ModuleOp> graph =
      file ? context.parseGraph(std::move(file)) : nullptr;
  if (!graph)
    return failure();

  std::string contents;
  FailureOr<TileModule> tile = compileInto(contents, *graph, *options, flags);
  if (failed(tile))
    return failure();
  FailureOr<std::string> timeline =
      flags.trace.empty() ? std::string() : trace(*options, *tile);
  FailureOr<std::string> explanation =
      flags.explain ? explain(*graph, *options, *tile) : std::string();
  auto ranking = flags.ranksPlans ? rankPlans(*graph, *options, *tile)
                                  : ArrayRef<RankedPlan>();
  if (failed(timeline) || failed(explanation) || failed(ranking))
    return failure();

  SmallVector<OutputFile, 4> outputs;
  outputs.push_back({*path, [&](raw_ostream &os) { os << contents; }});
  if (!flags.report.empty())
    outputs.push_back(
        {flags.report, [&](raw_ostream &os) { printReport(*tile, os); }});
  if (!flags.trace.empty())
    outputs.push_back({flags.trace, [&](raw_ostream &os) { os << *timeline; }});
  if (!flags.manifest.empty())
    outputs.push_back({flags.manifest, [&](raw_ostream &os) {
                         printManifest(*graph, *tile, *ranking, os);
                       }});
  if (llvm::Error error = writeFiles(outputs))
    return context.emitError()
           << "cannot write " << llvm::toString(std::move(error));

  bool stdoutIsTaken =
      *path == "-" || flags.report == "-" || flags.trace == "-";
  (stdoutIsTaken ? llvm::errs() : llvm::outs()) << *explanation;
  return success();
}

int pkbCompileMain(int argc, char **argv) {
  llvm::InitLLVM initialize(argc, argv);
  refuseWhenOutOfMemory("pkb-compile");
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Compiles a graph into kernels that communicate as they compute\n");
  ToolContext context("pkb-compile");
  return failed(run(flags, context));
}
