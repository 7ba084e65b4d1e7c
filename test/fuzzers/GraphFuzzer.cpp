//===- GraphFuzzer.cpp - Any text as a graph ------------------------------===//
//
// Runs our ops' parsers and verifiers, and the check of what is supported. The
// reader of bytecode is MLIR's.
//
//===----------------------------------------------------------------------===//

#include "pkb/Compiler.h"
#include "pkb/Passes.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::pkb;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  auto file = llvm::MemoryBuffer::getMemBufferCopy(
      llvm::toStringRef(ArrayRef(data, size)), "graph");
  if (isBytecode(*file))
    return -1;
  ToolContext context("pkb-fuzz-graph");
  ScopedDiagnosticHandler quiet(context.get(), [](Diagnostic &) {});
  if (OwningOpRef<ModuleOp> graph = context.parseGraph(std::move(file))) {
    PassManager passes(context.get());
    passes.addNestedPass<func::FuncOp>(createCheckSupportPass());
    (void)passes.run(*graph);
  }
  return 0;
}
