//===- Convolutions.cpp - The plain meaning of convolutions ---------------===//
//
// Every sum runs in sequence, and each result is rounded once.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

/// Where the points of a grid lie in an `image`, in row-major order.
static SmallVector<int64_t> locateGrid(ArrayRef<int64_t> image,
                                       ArrayRef<int64_t> counts,
                                       DenseIntElementsAttr steps) {
  SmallVector<int64_t> places{0};
  for (auto [size, count, step] :
       llvm::zip_equal(image, counts, steps.getValues<int64_t>()))
    for (int64_t outer : std::exchange(places, {}))
      for (int64_t index : llvm::seq(count))
        places.push_back((outer * size) + (index * step));
  return places;
}

template <typename Real>
static void convolve(const Array &images, const Array &weights,
                     ArrayRef<int64_t> windows, ArrayRef<int64_t> taps,
                     Array &result) {
  int64_t channels = weights.getShape()[1], filters = weights.getShape()[0];
  int64_t pixels = llvm::product_of(images.getShape().drop_front(2));
  std::vector<Real> x = images.read<Real>(), w = weights.read<Real>();
  std::vector<Real> sums(result.size());
  llvm::parallelFor(0, result.getShape()[0] * filters, [&](int64_t item) {
    const Real *weight = &w[item % filters * channels * taps.size()];
    for (int64_t channel : llvm::seq(channels)) {
      const Real *image = &x[((item / filters * channels) + channel) * pixels];
      for (int64_t tap : taps) {
        Real *sum = &sums[item * windows.size()], factor = *weight++;
        for (int64_t window : windows)
          *sum++ += factor * image[window + tap];
      }
    }
  });
  result.write(sums);
}

LogicalResult eval::evaluateConvolution(Operation *op, Inputs inputs,
                                        Array &result) {
  auto evaluate = [&](auto op) {
    const Array &images = *inputs[0], &weights = *inputs[1];
    ArrayRef<int64_t> image = images.getShape().drop_front(2);
    auto windows =
        locateGrid(image, result.getShape().drop_front(2), op.getStrides());
    auto taps =
        locateGrid(image, weights.getShape().drop_front(2), op.getDilations());
    withReal(result, [&]<typename Real>(Real) {
      convolve<Real>(images, weights, windows, taps, result);
    });
    return success();
  };
  using namespace linalg;
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<Conv1DNcwFcwOp, Conv2DNchwFchwOp, Conv3DNcdhwFcdhwOp>(evaluate)
      .Default(failure());
}
