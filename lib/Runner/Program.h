//===- Program.h - A graph or an artifact, ready to run ---------*- C++ -*-===//
//
// CUDA needs an artifact, and the simulator and the evaluator need a graph.
// Either kind of input gives both: a graph is compiled, and an artifact holds
// its source. Failures are reported on the tool's context.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_LIB_RUNNER_PROGRAM_H
#define PKB_LIB_RUNNER_PROGRAM_H

#include "Signature.h"
#include "pkb/Compiler.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::pkb {

class Program {
public:
  static FailureOr<Program> load(ToolContext &context, StringRef path,
                                 const CompileFlags &flags);

  /// Returns another graph, to be compiled with the options of this one.
  FailureOr<Program> withGraph(OwningOpRef<ModuleOp> other) const;

  ModuleOp getGraph() const { return *graph; }
  StringRef getName() const {
    return (*getGraph().getOps<func::FuncOp>().begin()).getName();
  }
  const Signature &getSignature() const { return signature; }

  /// The arguments that `rank` has, in order.
  ArrayRef<BlockArgument> getArguments(int rank) const {
    return arguments[rank];
  }

  const CompileOptions &getOptions() const { return options; }
  /// The one transport that the flags and the input leave, if not both.
  std::optional<ArtifactTransport> getTransport() const {
    return options.transport;
  }

  FailureOr<TileModule> lowerToTile(ArtifactTransport transport) const;

  /// Returns the artifact that was loaded, or compiles one for `transport`.
  FailureOr<std::vector<uint8_t>>
  getArtifact(std::optional<ArtifactTransport> transport) const;

private:
  /// Takes the options from the artifact, and returns its source.
  std::unique_ptr<llvm::MemoryBuffer> unpackArtifact(ToolContext &context,
                                                     StringRef path);
  LogicalResult readSignature();

  OwningOpRef<ModuleOp> graph;
  Signature signature;
  std::vector<SmallVector<BlockArgument>> arguments;
  CompileOptions options;
  /// Empty if the input was a graph.
  std::vector<uint8_t> artifact;
};

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_PROGRAM_H
