//===- Places.h - How a fault at run time names an op -----------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_PLACES_H
#define PKB_CONVERSION_GRAPHTOTILE_PLACES_H

#include "mlir/IR/Location.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

namespace mlir::pkb {

/// For example "take at a.mlir:3:8", or just the name if `loc` is in no file.
inline std::string describeAt(StringRef name, Location loc) {
  auto place = loc->findInstanceOf<FileLineColLoc>();
  if (!place)
    return name.str();
  return llvm::formatv("{0} at {1}:{2}:{3}", name,
                       llvm::sys::path::filename(place.getFilename()),
                       place.getLine(), place.getColumn());
}

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_PLACES_H
