//===- Array.cpp - One rank's value in the evaluator ----------------------===//

#include "Array.h"

#include <cstring>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

Strided::Strided(ArrayRef<int64_t> shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(llvm::product_of(shape.drop_front(axis + 1)));
}

Lines::Lines(ArrayRef<int64_t> shape, int64_t axis)
    : length(shape[axis]), stride(llvm::product_of(shape.drop_front(axis + 1))),
      count(llvm::product_of(shape.take_front(axis)) * stride) {}

static int64_t getCellBytes(ElementType type, bool isWide) {
  if (!isWide)
    return getByteWidth(type);
  return type == ElementType::F64 ? sizeof(Widest) : sizeof(double);
}

Array::Array(TensorSpec spec, bool isWide)
    : spec(std::move(spec)), wide(isWide),
      cellBytes(getCellBytes(getType(), isWide)), bytes(size() * cellBytes) {}

Array::Array(const HostTensor &tensor)
    : spec(tensor.getSpec()), wide(false), cellBytes(getByteWidth(getType())),
      bytes(tensor.getBytes()) {}

uint64_t Array::getBits(int64_t index) const {
  return loadBits(getType(), &bytes[index * cellBytes]);
}

void Array::setBits(int64_t index, uint64_t bits) {
  storeBits(getType(), &bytes[index * cellBytes], bits);
}

template <typename Number>
std::vector<Number> Array::read() const {
  std::vector<Number> numbers(size());
  auto readAll = [&](auto get) {
    for (size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = static_cast<Number>(get(i));
  };
  if (wide)
    withReal(*this, [&](auto cell) {
      readAll([&](size_t i) {
        std::memcpy(&cell, &bytes[i * sizeof(cell)], sizeof(cell));
        return cell;
      });
    });
  else if (isFloat(getType()))
    readAll([&](size_t i) { return decodeFloat(getType(), getBits(i)); });
  else
    readAll([&](size_t i) { return wrapInteger(getType(), getBits(i)); });
  return numbers;
}

template <typename Number>
void Array::write(const std::vector<Number> &numbers) {
  assert(std::ssize(numbers) == size() && "sizes differ");
  if (wide)
    return withReal(*this, [&](auto cell) {
      for (size_t i = 0; i < numbers.size(); ++i) {
        cell = static_cast<decltype(cell)>(numbers[i]);
        std::memcpy(&bytes[i * sizeof(cell)], &cell, sizeof(cell));
      }
    });
  for (size_t i = 0; i < numbers.size(); ++i)
    setBits(i, isFloat(getType())
                   ? encodeFloat(getType(), static_cast<double>(numbers[i]))
                   : static_cast<int64_t>(numbers[i]));
}

template std::vector<int64_t> Array::read() const;
template std::vector<float> Array::read() const;
template std::vector<double> Array::read() const;
template std::vector<Widest> Array::read() const;
template void Array::write(const std::vector<int64_t> &);
template void Array::write(const std::vector<float> &);
template void Array::write(const std::vector<double> &);
template void Array::write(const std::vector<Widest> &);

Array Array::convert(bool isWide) const {
  if (isWide == wide)
    return *this;
  Array converted(spec, isWide);
  converted.write(read<double>());
  return converted;
}

HostTensor Array::toTensor() const {
  HostTensor tensor(spec);
  llvm::copy(convert(/*isWide=*/false).bytes, tensor.getBytes().begin());
  return tensor;
}

void Array::copy(int64_t to, const Array &source, int64_t from, int64_t count) {
  assert(cellBytes == source.cellBytes && to + count <= size() &&
         from + count <= source.size() && "a copy does not fit");
  std::copy_n(source.bytes.data() + (from * cellBytes), count * cellBytes,
              bytes.data() + (to * cellBytes));
}

void Array::copy(const Strided &to, const Array &source, const Strided &from,
                 ArrayRef<int64_t> sizes) {
  int64_t run = 1;
  if (!sizes.empty() && to.strides.back() == 1 && from.strides.back() == 1) {
    run = sizes.back();
    sizes = sizes.drop_back();
  }
  for (int64_t i = 0, e = run ? llvm::product_of(sizes) : 0; i < e; ++i) {
    int64_t rest = i, target = to.offset, origin = from.offset;
    for (size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis]) {
      target += rest % sizes[axis] * to.strides[axis];
      origin += rest % sizes[axis] * from.strides[axis];
    }
    copy(target, source, origin, run);
  }
}

Array Array::slice(int64_t axis, int64_t start, int64_t count) const {
  TensorSpec smaller = spec;
  smaller.shape[axis] = count;
  Array part(smaller, wide);
  Strided from(getShape());
  from.offset = start * from.strides[axis];
  part.copy(Strided(smaller.shape), *this, from, smaller.shape);
  return part;
}

int64_t Array::place(int64_t axis, int64_t start, const Array &part) {
  Strided to(getShape());
  to.offset = start * to.strides[axis];
  copy(to, part, Strided(part.getShape()), part.getShape());
  return start + part.getShape()[axis];
}
