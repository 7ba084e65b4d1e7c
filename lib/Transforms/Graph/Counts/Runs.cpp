//===- Runs.cpp - Checks and sums sizes that are data ---------------------===//

#include "Runs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;

Value pkb::atMost(GraphBuilder &b, Value numbers, int64_t most) {
  return arith::MinSIOp::create(b, numbers, b.fill(numbers, most));
}

Runs::Runs(GraphBuilder &b, Value given, int64_t capacity) {
  Value wide = b.convert(given, b.getI64Type()), zero = b.fill(wide, 0);
  Value clamped =
      atMost(b, arith::MaxSIOp::create(b, wide, zero), capacity + 1);
  Value sums = CumsumOp::create(b, clamped, 0);
  Value isSize =
      arith::CmpIOp::create(b, arith::CmpIPredicate::sge, wide, zero);
  Value isInside = arith::CmpIOp::create(b, arith::CmpIPredicate::sle, sums,
                                         b.fill(sums, capacity));
  fit = arith::AndIOp::create(b, isSize, isInside);
  sizes = b.convert(atMost(b, clamped, capacity), b.getI32Type());
  ends = b.convert(atMost(b, sums, capacity), b.getI32Type());
}

std::string pkb::describeMisfit(Value sizes, int64_t capacity) {
  std::string name = "the sizes";
  if (auto argument = dyn_cast<BlockArgument>(sizes))
    name += llvm::formatv(
        " in argument '{0}'",
        getArgumentName(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                        argument.getArgNumber()));
  return llvm::formatv("{0} must not be negative or add up to more than {1}",
                       name, capacity);
}

Value pkb::findEnds(GraphBuilder &b, Value sizes, int64_t capacity) {
  Runs runs(b, sizes, capacity);
  return RequireOp::create(b, runs.ends, runs.fit,
                           describeMisfit(sizes, capacity));
}
