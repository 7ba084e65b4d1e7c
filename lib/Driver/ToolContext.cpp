//===- ToolContext.cpp - Reads graphs and prints diagnostics --------------===//

#include "Graph/GraphOps.h"
#include "Limits.h"
#include "pkb/Compiler.h"
#include "pkb/Registration.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::pkb;

ToolContext::ToolContext(StringRef toolName)
    : toolName(toolName), context(MLIRContext::Threading::DISABLED),
      printer(sources, &context) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);

  // A diagnostic that this handler fails goes on to `printer`.
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
    if (isError && std::exchange(hasFailed, true))
      return success();
    auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
    if (place && place.getLine() != 0)
      return failure();
    raw_ostream &os =
        isError ? llvm::WithColor::error(llvm::errs(), this->toolName)
                : llvm::WithColor::warning(llvm::errs(), this->toolName);
    if (place)
      os << place.getFilename().getValue() << ": ";
    os << diagnostic << "\n";
    return success();
  });
}

void mlir::pkb::refuseWhenOutOfMemory(StringLiteral toolName) {
  static StringRef name = toolName;
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    llvm::errs() << name << ": error: out of host memory\n";
    std::_Exit(EXIT_FAILURE);
  });
}

InFlightDiagnostic ToolContext::emitError() {
  return mlir::emitError(UnknownLoc::get(&context));
}

std::unique_ptr<llvm::MemoryBuffer> ToolContext::readFile(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (buffer)
    return std::move(*buffer);
  emitError() << "cannot read '" << path
              << "': " << buffer.getError().message();
  return nullptr;
}

/// Some of upstream's parsers report a typo, go on, and crash: linalg's do on
/// `dimensions = [1 2]`. Such a crash is only the end of that error.
static OwningOpRef<ModuleOp> parseUnverified(const llvm::SourceMgr &source,
                                             MLIRContext *context) {
  bool isRefused = false;
  ScopedDiagnosticHandler listener(context, [&](Diagnostic &diagnostic) {
    isRefused |= diagnostic.getSeverity() == DiagnosticSeverity::Error;
    return failure();
  });
  OwningOpRef<ModuleOp> graph;
  llvm::CrashRecoveryContext::Enable();
  llvm::CrashRecoveryContext recovery;
  bool hasEnded = recovery.RunSafely([&] {
    graph = parseSourceFile<ModuleOp>(
        source, ParserConfig(context, /*verifyAfterParse=*/false));
  });
  llvm::CrashRecoveryContext::Disable();
  if (!hasEnded && !isRefused)
    llvm::CrashRecoveryContext::throwIfCrash(recovery.RetCode);
  return graph;
}

OwningOpRef<ModuleOp>
ToolContext::parseGraph(std::unique_ptr<llvm::MemoryBuffer> buffer) {
  std::string name = buffer->getBufferIdentifier().str();
  StringRef contents = buffer->getBuffer();
  ArrayRef<uint8_t> bytes = llvm::arrayRefFromStringRef(contents);
  if (::pkb::artifact::hasIdentifier({bytes.data(), bytes.size()})) {
    emitError() << "'" << name << "' is a compiled artifact, not a graph";
    return nullptr;
  }
  Location file = FileLineColLoc::get(&context, name, 0, 0);
  if (failed(checkLimits(*buffer, file)))
    return nullptr;
  if (contents.consume_front("\xEF\xBB\xBF"))
    buffer = llvm::MemoryBuffer::getMemBufferCopy(contents, name);
  if (!isBytecode(*buffer) && buffer->getBuffer().contains('\0')) {
    emitError() << "'" << name << "' is neither UTF-8 text nor MLIR bytecode";
    return nullptr;
  }

  // The parser takes a manager's first buffer, and `sources` may have one.
  llvm::SourceMgr parsed;
  parsed.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(*buffer), SMLoc());
  sources.AddNewSourceBuffer(std::move(buffer), SMLoc());
  OwningOpRef<ModuleOp> graph = parseUnverified(parsed, &context);
  if (!graph) {
    // Printed only if the bytecode reader gave up without a word.
    emitError() << "'" << name << "' is damaged";
    return nullptr;
  }
  if (failed(checkLimits(*graph, file)) || failed(verify(*graph)))
    return nullptr;

  auto functions = llvm::to_vector(graph->getOps<func::FuncOp>());
  if (functions.empty()) {
    emitError() << "expected a graph with a function, but '" << name
                << "' has none";
    return nullptr;
  }
  for (func::FuncOp function : functions) {
    if (functions.size() == 1 || function->hasAttr(kRanksAttrName))
      continue;
    mlir::emitError(function.getLoc())
        << "a graph of several functions must say which ranks run each; write "
        << "'attributes {" << kRanksAttrName << " = [...]}' on @"
        << function.getName();
    return nullptr;
  }
  return graph;
}
