//===- Files.h - Writes files whole or not at all ---------------*- C++ -*-===//

#ifndef PKB_FILES_H
#define PKB_FILES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <functional>

namespace mlir::pkb {

struct OutputFile {
  /// "-" is standard output.
  std::string path;
  std::function<void(llvm::raw_ostream &)> write;
};

/// No file gets its name until all are complete. Links, pipes and devices are
/// written through, after the others. Unlike LLVM's own helpers, this takes a
/// full disk for an error of the file, and not a fatal one.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

} // namespace mlir::pkb

#endif // PKB_FILES_H
