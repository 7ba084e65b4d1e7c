//===- Compiler.h - The compile driver: from a graph to an artifact -------===//
//
// What pkb-compile and pkb-run share. A function here that fails has already
// reported why, as one diagnostic on the graph's context.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_COMPILER_H
#define PKB_COMPILER_H

#include "Tile/TileOps.h"
#include "pkb/Pipelines.h"
#include "pkb/artifact.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

#include <optional>
#include <string>
#include <vector>

namespace mlir::pkb {

using ArtifactTransport = ::pkb::artifact::Transport;

tile::Transport toTile(ArtifactTransport transport);

//===----------------------------------------------------------------------===//
// Reading graphs
//===----------------------------------------------------------------------===//

/// An MLIR context with our dialects, which must outlive the IR read into it.
/// It prints warnings and the first error to standard error, with their source
/// line, or after the tool's name if they have no location.
class ToolContext {
public:
  explicit ToolContext(StringRef toolName);

  MLIRContext *get() { return &context; }

  /// Starts an error that has no place in the graph.
  InFlightDiagnostic emitError();

  /// Reads a file, or standard input for "-". Returns null on failure.
  std::unique_ptr<llvm::MemoryBuffer> readFile(StringRef path);

  /// Parses and verifies text or bytecode that holds a module with one
  /// function, or with several that each have `pkb.ranks`. Returns null on
  /// failure.
  OwningOpRef<ModuleOp> parseGraph(std::unique_ptr<llvm::MemoryBuffer> buffer);

private:
  std::string toolName;
  MLIRContext context;
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler printer;
  bool hasFailed = false;
};

/// Has a failed allocation end the process with an error, and no crash report.
void refuseWhenOutOfMemory(StringLiteral toolName);

//===----------------------------------------------------------------------===//
// Options
//===----------------------------------------------------------------------===//

struct CompileOptions {
  std::string target = kDefaultTarget.str();
  std::string machine = kDefaultMachine;
  /// Nothing stands for every transport that the graph and `pace` allow.
  std::optional<ArtifactTransport> transport;
  bool fuse = true;
  /// The rate in GB/s that senders hold to, or zero for none.
  double pace = 0;
  /// Nothing lets the time model choose.
  std::optional<Departures> plan;
  /// Whether kernels record a timeline, in one more result.
  bool addsStamps = false;

  /// The transports to compile `graph` for, the preferred one first.
  SmallVector<ArtifactTransport, 3> getTransports(ModuleOp graph) const;
};

/// Declares --target, --machine, --transport, --no-fuse, --plan and --pace for
/// as long as it lives.
class CompileFlags {
public:
  explicit CompileFlags(llvm::cl::OptionCategory &category);

  /// Checks the parsed flags against each other.
  FailureOr<CompileOptions> getOptions(ToolContext &context) const;

  /// Whether the command line has any of these flags other than --transport.
  bool changesKernels() const;

private:
  llvm::cl::opt<std::string> target;
  llvm::cl::opt<std::string> machine;
  llvm::cl::opt<ArtifactTransport> transport;
  llvm::cl::opt<bool> noFuse;
  llvm::cl::opt<std::string> plan;
  llvm::cl::opt<double> pace;
};

//===----------------------------------------------------------------------===//
// Compiling
//===----------------------------------------------------------------------===//

struct RankedPlan {
  Departures plan;
  /// In microseconds.
  double time;
};

/// A graph at the tile level for one transport, with its protocol proven.
struct TileModule {
  tile::ProgramOp getProgram() const {
    return *module.get().getOps<tile::ProgramOp>().begin();
  }

  OwningOpRef<ModuleOp> module;
  /// The most bytes that any rank receives in a call.
  int64_t linkBytes = 0;
  /// For each kernel, what was decided for each of its phases, in words.
  std::vector<SmallVector<std::string, 0>> decisions;
  Departures plan;
  /// Empty until plans have been searched.
  SmallVector<RankedPlan, 0> ranking;
};

/// Lowers a copy of `graph` and checks its protocol. A graph that is already
/// fused keeps the decisions written in it. Any other follows the plan of
/// `options`, or else the time model's.
FailureOr<TileModule> lowerToTile(ModuleOp graph, const CompileOptions &options,
                                  ArtifactTransport transport);

/// The plans for `graph` that a greedy search with the time model meets, each
/// of which gives other kernels, the fastest first. It starts from the rules.
/// The search is made at most once for a `tile`.
FailureOr<ArrayRef<RankedPlan>>
rankPlans(ModuleOp graph, const CompileOptions &options, TileModule &tile);

struct Compilation {
  /// Has a variant for each transport. artifact::serialize gives its bytes.
  ::pkb::artifact::ProgramT program;
  /// The first variant at the tile level, which reports describe.
  TileModule tile;
};

/// Compiles `graph`, which is left unchanged, down to cubins. All transports
/// follow the plan of the first, and so give the same bits.
FailureOr<Compilation> compile(ModuleOp graph, CompileOptions options);

} // namespace mlir::pkb

#endif // PKB_COMPILER_H
