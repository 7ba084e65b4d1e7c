//===- Rectangle.h - Evenly spaced runs of bytes ----------------*- C++ -*-===//
//
// The shape in which the protocol check keeps and compares accesses.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_RECTANGLE_H
#define PKB_SIMULATOR_RECTANGLE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <cstdint>

namespace mlir::pkb::sim {

/// `height` runs of `width` bytes, each a `pitch` after the last. The methods
/// need a pitch of at least the width, unless there is only one run.
struct Rectangle {
  int64_t getEnd() const { return begin + ((height - 1) * pitch) + width; }

  bool overlaps(const Rectangle &other) const;

  /// Becomes the union with `other` if that is the same, or is next on the
  /// right or below.
  bool tryAbsorb(const Rectangle &other);

  bool operator==(const Rectangle &) const = default;

  int64_t begin, width;
  int64_t height = 1, pitch = 0;
};

/// `count` copies, each `stride` bytes after the last.
struct Repetition {
  int64_t stride, count;
};

/// Covers exactly the bytes of a run and all its repetitions, with as few
/// rectangles as merging whole repetitions allows.
void forEachRectangle(int64_t begin, int64_t width,
                      llvm::ArrayRef<Repetition> repetitions,
                      llvm::function_ref<void(const Rectangle &)> visit);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_RECTANGLE_H
