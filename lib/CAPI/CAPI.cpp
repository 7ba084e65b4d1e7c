//===- CAPI.cpp - What the Python package calls in the compiler -----------===//

#include "pkb/CAPI.h"

#include "pkb/Registration.h"
#include "pkb/Simulator.h"
#include "pkb/Target.h"

#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::pkb;
using llvm::Error;

void pkbFindToolkit(PkbStringCallback onPath) {
  llvm::Expected<CudaToolkit> toolkit = CudaToolkit::find();
  if (!toolkit)
    return llvm::consumeError(toolkit.takeError());
  onPath(toolkit->ptxas.c_str());
  onPath(toolkit->libdevice.c_str());
}

struct PkbSimulator {
  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

PkbSimulator *pkbSimulatorCreate(const char *bytes, size_t size,
                                 PkbStringCallback onError) {
  auto simulator = std::make_unique<PkbSimulator>();
  MLIRContext *context = &simulator->context;
  DialectRegistry registry;
  registerDialects(registry);
  context->appendDialectRegistry(registry);

  std::string reason = "it is damaged";
  ScopedDiagnosticHandler handler(
      context, [&](Diagnostic &diagnostic) { reason = diagnostic.str(); });
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy({bytes, size}),
                            SMLoc());
  simulator->module = parseSourceFile<ModuleOp>(source, context);
  if (simulator->module)
    return simulator.release();
  onError(("the simulator cannot read the program: " + reason).c_str());
  return nullptr;
}

static llvm::Expected<TensorSpec> getSpec(const PkbHostTensor &tensor,
                                          size_t worldSize) {
  std::optional<ElementType> type = parseElementType(tensor.elementType);
  if (!type || tensor.rank < 0 ||
      std::cmp_greater_equal(tensor.rank, worldSize))
    return llvm::createStringError("a tensor has an unknown type or rank");
  return TensorSpec{*type, {tensor.shape, tensor.shape + tensor.numDimensions}};
}

static Error simulate(ModuleOp module, ArrayRef<PkbHostTensor> arguments,
                      ArrayRef<PkbHostTensor> results) {
  // A device holds the workspaces of all ranks, and is spent after an error.
  // Making one costs little beside running it, so none is kept.
  llvm::Expected<std::unique_ptr<Device>> device = createSimulator(module);
  if (!device)
    return device.takeError();
  size_t worldSize = (*device)->getLocalRanks().size();

  CallTensors given(worldSize);
  for (const PkbHostTensor &argument : arguments) {
    llvm::Expected<TensorSpec> spec = getSpec(argument, worldSize);
    if (!spec)
      return spec.takeError();
    MutableArrayRef<uint8_t> bytes =
        given[argument.rank].emplace_back(*spec).getBytes();
    std::copy_n(static_cast<const uint8_t *>(argument.data), bytes.size(),
                bytes.begin());
  }
  if (Error error = (*device)->enqueue(std::move(given)))
    return error;
  llvm::Expected<std::vector<CallTensors>> calls = (*device)->wait();
  if (!calls)
    return calls.takeError();

  SmallVector<size_t> taken(worldSize);
  for (const PkbHostTensor &result : results) {
    llvm::Expected<TensorSpec> spec = getSpec(result, worldSize);
    if (!spec)
      return spec.takeError();
    const RankTensors &made = calls->front()[result.rank];
    size_t index = taken[result.rank]++;
    if (index >= made.size() || made[index].getSpec() != *spec)
      return llvm::createStringError("the program has no such result as " +
                                     spec->str());
    llvm::copy(made[index].getBytes(), static_cast<uint8_t *>(result.data));
  }
  return Error::success();
}

void pkbSimulatorCall(PkbSimulator *simulator, const PkbHostTensor *arguments,
                      size_t numArguments, const PkbHostTensor *results,
                      size_t numResults, PkbStringCallback onError) {
  if (Error error = simulate(*simulator->module, {arguments, numArguments},
                             {results, numResults}))
    onError(llvm::toString(std::move(error)).c_str());
}

void pkbSimulatorDestroy(PkbSimulator *simulator) { delete simulator; }
