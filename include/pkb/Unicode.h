//===- Unicode.h - Text that JSON can hold ----------------------*- C++ -*-===//

#ifndef PKB_UNICODE_H
#define PKB_UNICODE_H

#include "llvm/Support/JSON.h"

namespace mlir::pkb {

/// Symbols and file names may hold any bytes, and JSON only Unicode.
inline std::string toUnicode(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

} // namespace mlir::pkb

#endif // PKB_UNICODE_H
