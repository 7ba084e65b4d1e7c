//===- Pointwise.h - The meaning of arith and math ops ----------*- C++ -*-===//
//
// What pointwise ops do to the elements of the simulator's registers.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_POINTWISE_H
#define PKB_SIMULATOR_POINTWISE_H

#include "Tile.h"

#include <array>
#include <optional>

namespace mlir::pkb::sim {

class PointwiseFunction {
public:
  using Operands = std::array<const Element *, 3>;
  struct Types {
    ElementType source, result;
  };
  using Loop = void (*)(Types, Element *results, Operands, int64_t size);

  PointwiseFunction() = default;

  /// The function of the op called `name`, given the types of its first operand
  /// and its result. A comparison's name ends in a space and its predicate.
  static std::optional<PointwiseFunction> get(StringRef name, Types types);

  /// Computes `size` results, which may overwrite an operand. Operands that the
  /// op does not have are not read.
  void operator()(Element *results, Operands operands, int64_t size) const {
    loop(types, results, operands, size);
  }
  Element operator()(Element a, Element b, Element c = 0) const {
    loop(types, &a, {&a, &b, &c}, 1);
    return a;
  }

private:
  PointwiseFunction(Loop loop, Types types) : loop(loop), types(types) {}

  Loop loop = nullptr;
  Types types = {};
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_POINTWISE_H
