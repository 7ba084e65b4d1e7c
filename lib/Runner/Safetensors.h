//===- Safetensors.h - Tensors in files, one file a rank --------*- C++ -*-===//
//
// Reads and writes folders of `rank0.safetensors`, `rank1.safetensors`, ...
//
//===----------------------------------------------------------------------===//

#ifndef PKB_LIB_RUNNER_SAFETENSORS_H
#define PKB_LIB_RUNNER_SAFETENSORS_H

#include "Signature.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mlir::pkb {

/// Finds the `wanted` tensors in the contents of one file.
llvm::Expected<RankTensors> parseTensors(llvm::StringRef bytes,
                                         llvm::ArrayRef<NamedSpec> wanted);

/// Reads the `wanted` tensors of each of `ranks`, and ignores any others. A
/// rank that wants none needs no file.
llvm::Expected<CallTensors> readRankFiles(llvm::StringRef folder,
                                          llvm::ArrayRef<int> ranks,
                                          const WorldSpecs &wanted);

/// Writes a file for each of `ranks`, making `folder` if need be. No file gets
/// its name until all are complete.
llvm::Error writeRankFiles(llvm::StringRef folder, llvm::ArrayRef<int> ranks,
                           const WorldSpecs &names, const CallTensors &tensors);

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_SAFETENSORS_H
