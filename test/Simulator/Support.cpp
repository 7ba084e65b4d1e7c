//===- Support.cpp - What the simulator's tests share ---------------------===//

#include "Support.h"

#include "pkb/Registration.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/MemoryBuffer.h"

#include <random>

using namespace mlir;
using namespace mlir::pkb;

/// Ends the process, as a test cannot go on without its input.
static void require(bool condition, const Twine &problem) {
  if (!condition)
    llvm::reportFatalUsageError(problem);
}

std::string pkb::readSource(StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(PKB_SOURCE_DIR "/" + path);
  require(!!file, "cannot read " + path);
  return (*file)->getBuffer().str();
}

std::string pkb::replace(std::string text, StringRef from, StringRef to) {
  size_t at = text.find(from);
  require(at != std::string::npos, "cannot find " + from);
  return text.replace(at, from.size(), to);
}

std::string pkb::dropLine(std::string text, StringRef label) {
  size_t at = text.find("// " + label.str() + "\n");
  require(at != std::string::npos, "cannot find " + label);
  size_t begin = text.rfind('\n', at);
  return text.erase(begin, text.find('\n', at) - begin);
}

CallTensors pkb::makeArguments(ModuleOp module, unsigned seed) {
  std::mt19937 random(seed);
  tile::ProgramOp program = getProgram(module);
  CallTensors arguments(program.getWorldSize());
  for (RankTensors &tensors : arguments) {
    for (Type type : program.getSignature().getInputs()) {
      HostTensor &tensor = tensors.emplace_back(
          TensorSpec{*toElementType(type),
                     llvm::to_vector<4>(cast<ShapedType>(type).getShape())});
      for (int64_t i = 0; i < tensor.getNumElements(); ++i) {
        int number = static_cast<int>(random() % 7) - 3;
        isFloat(tensor.getElementType()) ? tensor.set(i, number)
                                         : tensor.setInteger(i, number);
      }
    }
  }
  return arguments;
}

llvm::Expected<std::vector<CallTensors>>
pkb::simulate(ModuleOp module, ArrayRef<CallTensors> calls,
              const SimulatorOptions &options) {
  auto device = createSimulator(module, options);
  if (!device)
    return device.takeError();
  for (const CallTensors &arguments : calls)
    if (llvm::Error error = (*device)->enqueue(arguments))
      return error;
  return (*device)->wait();
}

std::string pkb::getFailure(ModuleOp module, const SimulatorOptions &options) {
  return llvm::toString(
      simulate(module, makeArguments(module, 0), options).takeError());
}

IRTest::IRTest() {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
}

ModuleOp IRTest::keep(OwningOpRef<ModuleOp> module) {
  require(!!module, "invalid IR");
  return *modules.emplace_back(std::move(module));
}

ModuleOp IRTest::parse(StringRef text) {
  return keep(parseSourceString<ModuleOp>(text, &context, "test.mlir"));
}
