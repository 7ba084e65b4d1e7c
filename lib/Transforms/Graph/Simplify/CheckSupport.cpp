//===- CheckSupport.cpp - Refuses what the other passes cannot compile ----===//

#include "pkb/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHECKSUPPORTPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Coordinates are 32-bit, with room to round up to a tile.
constexpr int64_t kMaxAxisSize = int64_t{1} << 30;
constexpr int64_t kMaxElements = int64_t{1} << 36;

static bool isFloat(Type type) {
  return type.isBF16() || type.isF16() || type.isF32();
}

static bool isSupported(Operation *op) {
  using namespace arith;
  using namespace math;
  return isa<AllGatherOp, AllReduceOp, GemmOp, LayerNormOp, RankOp,
             ReduceScatterOp, RmsNormOp>(op) ||
         isa<AddFOp, AddIOp, CmpFOp, CmpIOp, ConstantOp, DivFOp, ExtFOp,
             MaximumFOp, MaxNumFOp, MinimumFOp, MinNumFOp, MulFOp, MulIOp,
             NegFOp, SelectOp, SIToFPOp, SubFOp, SubIOp, TruncFOp>(op) ||
         isa<AbsFOp, CosOp, ErfOp, Exp2Op, ExpOp, Log2Op, LogOp, PowFOp,
             RsqrtOp, SinOp, SqrtOp, TanhOp>(op) ||
         isa<func::ReturnOp, linalg::BroadcastOp, tensor::EmptyOp,
             tensor::SplatOp>(op);
}

static LogicalResult checkType(Location loc, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  Type element = tensor ? tensor.getElementType() : type;
  if (!isFloat(element) && !element.isSignlessInteger(1) &&
      !element.isSignlessInteger(32))
    return emitError(loc) << "unsupported type " << type
                          << "; expected bf16, f16, f32, i1, i32, or a ranked "
                             "tensor of them";
  if (!tensor)
    return success();
  if (!tensor.hasStaticShape() || tensor.getEncoding())
    return emitError(loc) << "unsupported type " << type
                          << "; expected a static shape and no encoding";
  int64_t elements = 1;
  for (int64_t size : tensor.getShape())
    if (size < 1 || size > kMaxAxisSize ||
        llvm::MulOverflow(elements, size, elements) || elements > kMaxElements)
      return emitError(loc) << "unsupported size of " << type
                            << "; expected 1 to 2^30 elements along an axis, "
                               "and at most 2^36 in all";
  return success();
}

static LogicalResult checkOp(Operation *op) {
  if (!isSupported(op))
    return emitError(op->getLoc())
           << "unsupported op '" << op->getName() << "'";
  for (Type type : op->getResultTypes())
    if (failed(checkType(op->getLoc(), type)))
      return failure();

  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    if (!isa<FloatAttr, IntegerAttr, SplatElementsAttr>(constant.getValue()))
      return emitError(op->getLoc())
             << "unsupported constant with different elements; pass it as an "
                "argument";
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    if (truncate.getRoundingmode())
      return emitError(op->getLoc())
             << "unsupported rounding mode; casts round to the nearest even";
  if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::CmpIOp,
          arith::SIToFPOp>(op) &&
      !getElementTypeOrSelf(op->getOperand(0)).isInteger(32))
    return emitError(op->getLoc()) << "unsupported integer maths on i1";
  if (isa<tensor::EmptyOp>(op))
    for (OpOperand &use : op->getUses())
      if (!isa<linalg::BroadcastOp>(use.getOwner()) ||
          use.getOperandNumber() != 1)
        return emitError(use.getOwner()->getLoc())
               << "reads a tensor.empty, whose elements are undefined";
  return success();
}

static LogicalResult checkFunction(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc())
           << "expected a function with a body of one block";
  if (function.getNumResults() == 0)
    return emitError(function.getLoc())
           << "expected a function that returns a tensor";
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes())) {
    if (!isa<RankedTensorType>(type) || !isFloat(getElementTypeOrSelf(type)))
      return emitError(function.getLoc())
             << "unsupported argument or result " << type
             << "; expected a tensor of bf16, f16 or f32";
    if (failed(checkType(function.getLoc(), type)))
      return failure();
  }
  return success(llvm::all_of(function.getOps(), [](Operation &op) {
    return succeeded(checkOp(&op));
  }));
}

namespace {
struct CheckSupport : pkb::impl::CheckSupportPassBase<CheckSupport> {
  void runOnOperation() override {
    if (failed(checkFunction(getOperation())))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
