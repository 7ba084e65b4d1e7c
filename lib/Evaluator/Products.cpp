//===- Products.cpp - The plain meaning of GEMMs --------------------------===//
//
// Every sum runs in sequence, and each result is rounded once.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

/// Returns the matrices of `operand` with their rows contiguous.
template <typename Real>
static std::vector<Real> readMatrices(const Array &operand, bool transposed) {
  std::vector<Real> stored = operand.read<Real>();
  if (!transposed)
    return stored;
  ArrayRef<int64_t> shape = operand.getShape();
  Lines columns(shape, std::ssize(shape) - 2);
  std::vector<Real> matrices;
  matrices.reserve(stored.size());
  for (int64_t column : llvm::seq(columns.count))
    for (int64_t i = 0, first = columns.at(column, 0); i < columns.length; ++i)
      matrices.push_back(stored[first + (i * columns.stride)]);
  return matrices;
}

template <typename Real>
static void addScaled(Real *__restrict sums, Real factor, const Real *terms,
                      int64_t count) {
#pragma clang loop vectorize(enable) interleave_count(4)
  for (int64_t i = 0; i < count; ++i)
    sums[i] += factor * terms[i];
}

template <typename Real>
static void multiplyIn(const Array &left, bool transposeLhs, const Array &right,
                       bool transposeRhs, Array &result) {
  int64_t m = result.getShape().end()[-2], n = result.getShape().back();
  int64_t k = left.getShape().take_back(2)[!transposeLhs];
  auto lhs = readMatrices<Real>(left, transposeLhs);
  auto rhs = readMatrices<Real>(right, transposeRhs);
  std::vector<Real> sums(result.size());
  int64_t lhsPitch = left.size() > m * k ? m * k : 0;
  int64_t rhsPitch = right.size() > k * n ? k * n : 0;

  // With k outermost each sum stays in sequence, the inner loop vectorises, and
  // a band of rows shares each read of the right operand.
  constexpr int64_t kBand = 8;
  int64_t bands = llvm::divideCeilSigned(m, kBand);
  llvm::parallelFor(0, result.size() / (m * n) * bands, [&](int64_t item) {
    int64_t batch = item / bands, first = item % bands * kBand;
    for (int64_t p = 0; p < k; ++p) {
      const Real *terms = rhs.data() + (batch * rhsPitch) + (p * n);
      for (int64_t i = first; i < std::min(first + kBand, m); ++i)
        addScaled(sums.data() + ((batch * m + i) * n),
                  lhs[(batch * lhsPitch) + (i * k) + p], terms, n);
    }
  });
  result.write(sums);
}

static void multiply(const Array &lhs, bool transposeLhs, const Array &rhs,
                     bool transposeRhs, Array &result) {
  withReal(result, [&]<typename Real>(Real) {
    multiplyIn<Real>(lhs, transposeLhs, rhs, transposeRhs, result);
  });
}

template <typename Op>
static void multiplyGroups(Op op, Inputs inputs, Array &result) {
  bool turnsLhs = op.getTransposeLhs(), turnsRhs = op.getTransposeRhs();
  int64_t end = 0;
  for (auto [index, size] : llvm::enumerate(inputs[2]->read<int64_t>())) {
    auto group = static_cast<int64_t>(index);
    int64_t begin = std::exchange(end, end + size);
    if (size == 0)
      continue;
    if (op.groupsRows()) {
      Array product = result.slice(0, begin, size);
      multiply(inputs[0]->slice(turnsLhs, begin, size), turnsLhs,
               inputs[1]->slice(0, group, 1), turnsRhs, product);
      result.place(0, begin, product);
    } else {
      Array product = result.slice(0, group, 1);
      multiply(inputs[0]->slice(!turnsLhs, begin, size), turnsLhs,
               inputs[1]->slice(turnsRhs, begin, size), turnsRhs, product);
      result.place(0, group, product);
    }
  }
}

/// The 4-bit floats of `pairs`, which lie side by side along `axis`.
static Array unpack(const Array &pairs, int64_t axis, bool isWide) {
  TensorSpec spec{ElementType::F32, pairs.getSpec().shape};
  spec.shape[axis] *= 2;
  Array result(spec, isWide);
  Lines from(pairs.getShape(), axis), to(result.getShape(), axis);
  std::vector<float> numbers(result.size());
  for (int64_t line : llvm::seq(to.count)) {
    for (int64_t i : llvm::seq(to.length)) {
      APInt pair(8, pairs.getBits(from.at(line, i / 2)));
      numbers[to.at(line, i)] =
          APFloat(APFloat::Float4E2M1FN(), pair.extractBits(4, i % 2 * 4))
              .convertToFloat();
    }
  }
  result.write(numbers);
  return result;
}

/// The numbers that `elements` stand for, in f32 or wider.
static Array applyScales(const Array &elements, const Array &scales,
                         int64_t block, bool isWide) {
  bool isUnsigned = scales.getType() != ElementType::F32;
  ArrayRef<int64_t> shape = elements.getShape(), blocks = scales.getShape();
  Array result({ElementType::F32, elements.getSpec().shape}, isWide);
  SmallVector<int64_t> strides = Strided(blocks).strides;
  withReal(result, [&]<typename Real>(Real) {
    auto numbers = elements.read<Real>(), factors = scales.read<Real>();
    for (auto [i, number] : llvm::enumerate(numbers)) {
      int64_t rest = i, position = 0;
      for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
        int64_t index = rest % shape[axis];
        if (blocks[axis] != shape[axis])
          index = blocks[axis] == 1 ? 0 : index / block;
        position += index * strides[axis];
      }
      number *= isUnsigned ? std::abs(factors[position]) : factors[position];
    }
    result.write(numbers);
  });
  return result;
}

/// K is the last axis of `elements`, or else the one before.
static Array dequantize(const Array &elements, bool endsInK,
                        const Array &scales, bool isWide) {
  constexpr int64_t kMxBlock = 32, kNvBlock = 16;
  if (scales.getType() == ElementType::F32)
    return applyScales(elements, scales, ScaledGemmOp::kBlock, isWide);
  if (scales.getType() == ElementType::F8E8M0FNU)
    return applyScales(elements, scales, kMxBlock, isWide);
  int64_t inner = std::ssize(elements.getShape()) - (endsInK ? 1 : 2);
  return applyScales(unpack(elements, inner, isWide), scales, kNvBlock, isWide);
}

LogicalResult eval::evaluateProduct(Operation *op, Inputs inputs,
                                    Array &result) {
  if (auto gemm = dyn_cast<GemmOp>(op); gemm && gemm.getExtras().empty()) {
    multiply(*inputs[0], gemm.getTransposeLhs(), *inputs[1],
             gemm.getTransposeRhs(), result);
  } else if (auto grouped = dyn_cast<GroupedGemmOp>(op)) {
    multiplyGroups(grouped, inputs, result);
  } else if (auto scaled = dyn_cast<ScaledGemmOp>(op)) {
    Array lhs = dequantize(*inputs[0], !scaled.getTransposeLhs(), *inputs[2],
                           result.isWide());
    Array rhs = dequantize(*inputs[1], scaled.getTransposeRhs(), *inputs[3],
                           result.isWide());
    if (scaled.getSizes())
      multiplyGroups(scaled, {&lhs, &rhs, inputs[4]}, result);
    else
      multiply(lhs, scaled.getTransposeLhs(), rhs, scaled.getTransposeRhs(),
               result);
  } else {
    return failure();
  }
  return success();
}
