//===- DecomposeConvolutions.cpp - A convolution as a sum of GEMMs --------===//
//
// With its channels last, an image is a matrix with a row for each pixel, and
// what one tap of a kernel reads is a run of those rows. So a convolution is a
// sum of GEMMs, one for each tap, on views of one copy of the image. For an
// image of 3 by 4 and a kernel of 2 by 2:
//
//    0  1  2  3      tap    0,0   0,1   1,0   1,1
//    4  5  6  7      rows   0-6   1-7   4-10  5-11
//    8  9 10 11
//
// The sum's column 3 is a window that wraps round the edge, and is dropped.
//
// A stride of 2 first parts the image into planes, of its even and its odd
// pixels. Each tap then reads one plane, with a stride of 1.
//
//===----------------------------------------------------------------------===//

#include "../Simplify/Simplify.h"

#include "pkb/Machine.h"
#include "pkb/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_DECOMPOSECONVOLUTIONSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using hopper::kVectorElements;
using llvm::divideCeilSigned;

using Sizes = SmallVector<int64_t>;

namespace {
/// Where the pixels lie among the rows of an image's copy.
struct Planes : Windows {
  Planes(const Windows &windows, ArrayRef<int64_t> kernel,
         ArrayRef<int64_t> counts);

  /// The first row that a tap reads.
  int64_t locate(ArrayRef<int64_t> tap) const;

  /// The shape of one plane, and the rows between neighbours along each axis.
  Sizes shape, pitches;
  /// The rows that each tap reads.
  int64_t rows = 1;
};
} // namespace

Planes::Planes(const Windows &windows, ArrayRef<int64_t> kernel,
               ArrayRef<int64_t> counts)
    : Windows(windows) {
  for (auto [taps, count, stride, dilation] :
       llvm::zip_equal(kernel, counts, strides, dilations))
    shape.push_back(count + (taps - 1) * dilation / stride);
  // The sums are stored, and then read again, in whole vectors if they can be.
  auto roundUp = [](int64_t size) {
    return divideCeilSigned(size, kVectorElements) * kVectorElements;
  };
  if (counts.back() % kVectorElements == 0)
    shape.back() = roundUp(shape.back());
  pitches = computeStrides(shape);
  for (auto [count, pitch] : llvm::zip_equal(counts, pitches))
    rows += (count - 1) * pitch;
  shape.front() += divideCeilSigned(roundUp(rows) - rows, pitches.front());
  rows = roundUp(rows);
}

int64_t Planes::locate(ArrayRef<int64_t> tap) const {
  int64_t plane = 0, row = 0;
  for (auto [index, stride, dilation, pitch] :
       llvm::zip_equal(tap, strides, dilations, pitches)) {
    plane = plane * stride + index * dilation % stride;
    row += index * dilation / stride * pitch;
  }
  return plane * llvm::product_of(shape) + row;
}

/// Cuts `axis` to `size`, or adds zeros.
static Value resize(GraphBuilder &b, Value tensor, int64_t axis, int64_t size) {
  Sizes missing(getShape(tensor));
  missing[axis] = size - missing[axis];
  if (missing[axis] <= 0)
    return b.slice(tensor, axis, 0, size);
  return b.concat({tensor, b.broadcast(b.constant(tensor, 0), missing)}, axis);
}

static Value store(GraphBuilder &b, Value tensor) {
  Value channel =
      SendOp::create(b, tensor, "a convolution reads channels last");
  return ReceiveOp::create(b, channel);
}

/// A matrix for each image of the batch.
static Value storeImages(GraphBuilder &b, Value images, const Planes &planes) {
  int64_t batch = getShape(images)[0], channels = getShape(images)[1];
  Sizes parted{batch, channels}, order{0};
  for (auto [size, stride] : llvm::zip_equal(planes.shape, planes.strides)) {
    images = resize(b, images, std::ssize(parted) / 2 + 1, size * stride);
    parted.append({size, stride});
  }
  for (int64_t first : {3, 2})
    for (int64_t axis = first; axis < std::ssize(parted); axis += 2)
      order.push_back(axis);
  order.push_back(1);
  int64_t rows = llvm::product_of(ArrayRef(parted).drop_front(2));
  return b.reshape(store(b, b.transpose(b.reshape(images, parted), order)),
                   {batch, rows, channels});
}

static void decompose(Operation *op, const Windows &windows) {
  auto b = GraphBuilder::decomposing(op);
  Value weights = op->getOperand(1), result = op->getResult(0);
  ArrayRef<int64_t> shape = getShape(result);
  ArrayRef<int64_t> kernel = getShape(weights).drop_front(2);
  int64_t channels = getShape(weights)[1], taps = llvm::product_of(kernel);
  Planes planes(windows, kernel, shape.drop_front(2));
  Value images = storeImages(b, op->getOperand(0), planes);
  weights =
      store(b, b.transpose(b.reshape(weights, {shape[1], channels, taps})));

  Type type = cast<ShapedType>(result.getType())
                  .clone({shape[0], shape[1], planes.rows});
  Value sum;
  for (int64_t tap : llvm::seq(taps)) {
    Value matrix = b.reshape(b.slice(weights, 1, tap, 1), {shape[1], channels});
    int64_t first = planes.locate(delinearize(tap, computeStrides(kernel)));
    Value pixels = b.slice(images, 1, first, planes.rows);
    sum = GemmOp::create(b, type, matrix, pixels, /*transposeLhs=*/false,
                         /*transposeRhs=*/true, sum, /*ends=*/nullptr);
  }

  Sizes axes{0, 1}, steps{1, 1};
  axes.resize(shape.size(), 2);
  steps.append(planes.pitches);
  result.replaceAllUsesWith(b.view(sum, shape, {0, 0, 0}, axes, steps));
  op->erase();
}

namespace {
struct DecomposeConvolutions
    : pkb::impl::DecomposeConvolutionsPassBase<DecomposeConvolutions> {
  void runOnOperation() override {
    for (Operation &op : llvm::make_early_inc_range(getOperation().front()))
      if (std::optional<Windows> windows = Windows::of(&op))
        decompose(&op, *windows);
    eraseDeadOps(getOperation().front());
  }
};
} // namespace
