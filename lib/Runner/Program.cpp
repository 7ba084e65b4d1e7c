//===- Program.cpp - A graph or an artifact, ready to run -----------------===//

#include "Program.h"

#include "Graph/GraphOps.h"
#include "pkb/Evaluator.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::pkb;
using llvm::MemoryBuffer;

FailureOr<Program> Program::load(ToolContext &context, StringRef path,
                                 const CompileFlags &flags) {
  FailureOr<CompileOptions> options = flags.getOptions(context);
  if (failed(options))
    return failure();
  std::unique_ptr<MemoryBuffer> buffer = context.readFile(path);
  if (!buffer)
    return failure();

  Program program;
  program.options = *options;
  ArrayRef<uint8_t> bytes = llvm::arrayRefFromStringRef(buffer->getBuffer());
  if (::pkb::artifact::hasIdentifier({bytes.data(), bytes.size()})) {
    if (flags.changesKernels())
      return context.emitError()
             << "'" << path << "' is already compiled, so --transport is the "
             << "only compile option that applies to it";
    program.artifact = bytes.vec();
    buffer = program.unpackArtifact(context, path);
    if (!buffer)
      return failure();
  }
  program.graph = context.parseGraph(std::move(buffer));
  if (!program.graph || failed(program.readSignature()))
    return failure();
  auto transports = program.options.getTransports(*program.graph);
  if (transports.size() == 1)
    program.options.transport = transports.front();
  return program;
}

std::unique_ptr<MemoryBuffer> Program::unpackArtifact(ToolContext &context,
                                                      StringRef path) {
  std::string error;
  auto parsed = ::pkb::artifact::parse(artifact, error);
  if (!parsed) {
    context.emitError() << "'" << path << "': " << error;
    return nullptr;
  }
  const ::pkb::artifact::ProgramT &stored = parsed->program;
  if (stored.variants.size() == 1) {
    ArtifactTransport only = stored.variants.front()->transport;
    if (options.transport.value_or(only) != only) {
      context.emitError() << "'" << path << "' was compiled for --transport="
                          << stringifyTransport(toTile(only)) << " only";
      return nullptr;
    }
    options.transport = only;
  }
  options.target = stored.target;
  if (stored.options) {
    options.machine = stored.options->machine;
    options.fuse = stored.options->fuse;
    options.pace = stored.options->pace;
    options.plan = llvm::expectedToOptional(parsePlan(stored.options->plan))
                       .value_or(Departures());
  }
  return MemoryBuffer::getMemBufferCopy(stored.source, path + " (source)");
}

FailureOr<Program> Program::withGraph(OwningOpRef<ModuleOp> other) const {
  Program program;
  program.graph = std::move(other);
  program.options = options;
  if (failed(program.readSignature()))
    return failure();
  return program;
}

LogicalResult Program::readSignature() {
  int64_t worldSize = getWorldSize(*graph);
  signature = {WorldSpecs(worldSize), WorldSpecs(worldSize)};
  arguments.resize(worldSize);
  for (auto function : graph->getOps<func::FuncOp>()) {
    if (function.isExternal())
      return function.emitError("expected a function with a body");
    auto read = [&](TypeRange types, auto getName, auto getRanks,
                    WorldSpecs &specs) -> LogicalResult {
      for (auto [index, type] : llvm::enumerate(types)) {
        std::string name = getName(function, index);
        std::optional<TensorSpec> spec = getTensorSpec(type);
        if (!spec || !isa<TensorType>(type))
          return function.emitError()
                 << "expected '" << name
                 << "' to be a statically shaped tensor "
                 << "of floats or integers, but it has type " << type;
        for (int64_t rank : getRanks(function, index))
          specs[rank].push_back({name, *spec});
      }
      return success();
    };
    if (failed(read(function.getArgumentTypes(), getArgumentName,
                    getArgumentRanks, signature.arguments)) ||
        failed(read(function.getResultTypes(), getResultName, getResultRanks,
                    signature.results)))
      return failure();
    for (BlockArgument argument : function.getArguments())
      for (int64_t rank : getArgumentRanks(function, argument.getArgNumber()))
        arguments[rank].push_back(argument);
  }
  return success();
}

FailureOr<TileModule> Program::lowerToTile(ArtifactTransport transport) const {
  return mlir::pkb::lowerToTile(*graph, options, transport);
}

FailureOr<std::vector<uint8_t>>
Program::getArtifact(std::optional<ArtifactTransport> transport) const {
  if (!artifact.empty())
    return {artifact};
  CompileOptions narrowed = options;
  narrowed.transport = transport;
  FailureOr<Compilation> compilation = compile(*graph, narrowed);
  if (failed(compilation))
    return failure();
  return ::pkb::artifact::serialize(compilation->program);
}
