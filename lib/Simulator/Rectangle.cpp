//===- Rectangle.cpp - Evenly spaced runs of bytes ------------------------===//

#include "Rectangle.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

using namespace mlir::pkb;
using namespace mlir::pkb::sim;

bool Rectangle::overlaps(const Rectangle &other) const {
  if (other.begin < begin)
    return other.overlaps(*this);
  int64_t end = getEnd();
  if (height == 1)
    return other.begin < end;
  // With one pitch, later runs miss in the same way as the first.
  int64_t runs = other.pitch == pitch ? 1 : other.height;
  for (int64_t run = other.begin; runs > 0 && run < end;
       --runs, run += other.pitch) {
    int64_t column = (run - begin) % pitch;
    if (column < width || column + other.width > pitch)
      return true;
  }
  return false;
}

bool Rectangle::tryAbsorb(const Rectangle &other) {
  if (other.height == height && other.pitch == pitch &&
      other.begin == begin + width &&
      (height == 1 || width + other.width <= pitch)) {
    width += other.width;
    return true;
  }
  if (height > 1 && other.width == width && other.pitch == pitch &&
      other.begin == begin + (height * pitch)) {
    height += other.height;
    return true;
  }
  return *this == other;
}

static void repeat(const Rectangle &first,
                   llvm::ArrayRef<Repetition> repetitions,
                   llvm::function_ref<void(const Rectangle &)> visit) {
  if (repetitions.empty()) {
    visit(first);
    return;
  }
  Rectangle rectangle = first;
  for (int64_t i = 0; i < repetitions.back().count; ++i) {
    repeat(rectangle, repetitions.drop_back(), visit);
    rectangle.begin += repetitions.back().stride;
  }
}

void sim::forEachRectangle(int64_t begin, int64_t width,
                           llvm::ArrayRef<Repetition> repetitions,
                           llvm::function_ref<void(const Rectangle &)> visit) {
  Rectangle rectangle{begin, width};
  llvm::SmallVector<Repetition, 3> rising;
  for (auto [stride, count] : repetitions) {
    if (count <= 0)
      return;
    if (stride < 0)
      rectangle.begin += stride * (count - 1);
    if (count > 1)
      rising.push_back({std::abs(stride), count});
  }
  if (!std::ranges::is_sorted(rising, {}, &Repetition::stride))
    std::ranges::sort(rising, {}, &Repetition::stride);

  llvm::SmallVector<Repetition, 2> unmerged;
  for (auto [stride, count] : rising) {
    if (rectangle.height == 1 && stride <= rectangle.width) {
      rectangle.width += stride * (count - 1);
    } else if (rectangle.height == 1) {
      rectangle.height = count;
      rectangle.pitch = stride;
    } else if (stride % rectangle.pitch == 0 &&
               stride / rectangle.pitch <= rectangle.height) {
      rectangle.height += stride / rectangle.pitch * (count - 1);
    } else {
      unmerged.push_back({stride, count});
    }
  }
  repeat(rectangle, unmerged, visit);
}
