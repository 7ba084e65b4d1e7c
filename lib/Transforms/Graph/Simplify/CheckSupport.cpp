//===- CheckSupport.cpp - Refuses what the other passes cannot compile ----===//

#include "Simplify.h"

#include "pkb/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHECKSUPPORTPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

constexpr int64_t kMaxElements = int64_t{1} << 36;

static InFlightDiagnostic refuse(Operation *op) {
  return emitError(op->getLoc()) << "unsupported ";
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

static bool isFp8(Type type) { return getElementTypeOrSelf(type).isFloat(8); }

static bool isPowerOfTwo(Type type) {
  return isa<Float8E8M0FNUType>(getElementTypeOrSelf(type));
}

static bool isBool(Type type) {
  return getElementTypeOrSelf(type).isInteger(1);
}

static bool isElement(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return isa<BFloat16Type, Float16Type, Float32Type, Float64Type,
             Float8E4M3FNType, Float8E5M2Type, Float8E8M0FNUType>(type);
}

static LogicalResult checkType(Operation *op, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!isElement(tensor ? tensor.getElementType() : type))
    return refuse(op)
           << "type " << type
           << "; expected f64, f32, bf16, f16, f8E4M3FN, f8E5M2, "
              "f8E8M0FNU, i1, i8, i16, i32, i64, or a ranked tensor of them";
  if (!tensor)
    return success();
  if (!tensor.hasStaticShape() || tensor.getEncoding())
    return refuse(op) << "type " << type
                      << "; expected a static shape and no encoding";
  int64_t elements = 1;
  for (int64_t size : tensor.getShape())
    if (size < 1 || size > kMaxAxisSize ||
        llvm::MulOverflow(elements, size, elements) || elements > kMaxElements)
      return refuse(op) << "size of " << type
                        << "; expected 1 to 2^30 elements along an axis, and "
                           "at most 2^36 in all";
  return success();
}

//===----------------------------------------------------------------------===//
// Pointwise ops
//===----------------------------------------------------------------------===//

static bool isKnownPointwise(Operation *op) {
  using namespace arith;
  using namespace math;
  return isa<AddFOp, CmpFOp, DivFOp, MaximumFOp, MaxNumFOp, MinimumFOp,
             MinNumFOp, MulFOp, NegFOp, RemFOp, SubFOp>(op) ||
         isa<AddIOp, AndIOp, CmpIOp, DivSIOp, MaxSIOp, MinSIOp, MulIOp, OrIOp,
             RemSIOp, SelectOp, ShLIOp, ShRSIOp, ShRUIOp, SubIOp, XOrIOp>(op) ||
         isa<BitcastOp, ExtFOp, ExtSIOp, ExtUIOp, FPToSIOp, SIToFPOp, TruncFOp,
             TruncIOp, UIToFPOp>(op) ||
         isa<AbsFOp, AbsIOp, CeilOp, CopySignOp, FloorOp, FmaOp, IsFiniteOp,
             IsInfOp, IsNaNOp, RoundEvenOp, RoundOp, TruncOp>(op) ||
         isa<CosOp, ErfOp, Exp2Op, ExpM1Op, ExpOp, Log10Op, Log1pOp, Log2Op,
             LogOp, PowFOp, RsqrtOp, SinOp, SqrtOp, TanhOp, TanOp>(op) ||
         isa<AcoshOp, AcosOp, AsinhOp, AsinOp, Atan2Op, AtanhOp, AtanOp, CoshOp,
             ErfcOp, SinhOp>(op);
}

/// Whether `op` does not depend on i1's true being upstream's -1.
static bool takesBools(Operation *op) {
  using namespace arith;
  if (auto compare = dyn_cast<CmpIOp>(op))
    return compare.getPredicate() == CmpIPredicate::eq ||
           compare.getPredicate() == CmpIPredicate::ne;
  return isa<AndIOp, BitcastOp, ExtUIOp, OrIOp, SelectOp, UIToFPOp, XOrIOp>(op);
}

static LogicalResult checkNoFp8(Operation *op) {
  if (llvm::any_of(op->getOperandTypes(), isFp8) ||
      llvm::any_of(op->getResultTypes(), isFp8))
    return refuse(op) << "'" << op->getName()
                      << "' on 8-bit floats; go through a wider float with "
                         "arith.extf and arith.truncf";
  return success();
}

static LogicalResult checkPointwise(Operation *op) {
  using namespace arith;
  if (auto truncate = dyn_cast<TruncFOp>(op);
      truncate && truncate.getRoundingmode())
    return refuse(op) << "rounding mode; casts round to the nearest even";
  if (isBool(op->getOperand(0).getType()) && !takesBools(op))
    return refuse(op) << "integer maths on i1; widen it with arith.extui or "
                         "arith.uitofp";
  if (isa<FPToSIOp>(op) && isBool(op->getResult(0).getType()))
    return refuse(op) << "cast to i1; compare with arith.cmpf";
  if (isa<BitcastOp, SelectOp>(op))
    return success();
  // Recipes for quantising disagree on how to round to a power of two.
  if (isPowerOfTwo(op->getOperand(0).getType()) ||
      isPowerOfTwo(op->getResult(0).getType()))
    return refuse(op) << "'" << op->getName()
                      << "' on f8E8M0FNU; go through its exponent, an i8 with "
                         "a bias of 127, with arith.bitcast";
  return isa<ExtFOp, TruncFOp>(op) ? success() : checkNoFp8(op);
}

//===----------------------------------------------------------------------===//
// Other ops
//===----------------------------------------------------------------------===//

static bool isShape(OpOperand &use) {
  return isa<tensor::ReshapeOp>(use.getOwner()) && use.getOperandNumber() == 1;
}

/// Whether `op` is a constant that only says what shape a reshape gives.
static bool isShapeConstant(Operation *op) {
  return isa<arith::ConstantOp>(op) && !op->use_empty() &&
         llvm::all_of(op->getUses(), isShape);
}

static LogicalResult check(arith::ConstantOp op) {
  if (!isa<FloatAttr, IntegerAttr, SplatElementsAttr>(op.getValue()))
    return refuse(op) << "constant with different elements; pass it as an "
                         "argument";
  return success();
}

static LogicalResult check(tensor::EmptyOp op) {
  for (OpOperand &use : op->getUses())
    if (!isa<linalg::BroadcastOp, linalg::FillOp, linalg::SoftmaxOp,
             linalg::TransposeOp>(use.getOwner()) ||
        use.getOperandNumber() != 1)
      return emitError(use.getOwner()->getLoc())
             << "reads a tensor.empty, whose elements are undefined";
  return success();
}

static LogicalResult check(tensor::ReshapeOp op) {
  DenseIntElementsAttr sizes;
  if (!matchPattern(op.getShape(), m_Constant(&sizes)))
    return refuse(op) << "reshape to a computed shape; expected a constant";
  for (auto [size, expected] : llvm::zip_equal(sizes, getShape(op)))
    if (size.trySExtValue() != expected)
      return emitError(op.getLoc()) << "expected the shape of " << op.getType()
                                    << ", but found " << sizes;
  return success();
}

static LogicalResult check(tensor::ExtractSliceOp op) {
  if (llvm::any_of(op.getStaticStrides(), [](int64_t step) {
        return step < 1 || step > kMaxAxisSize;
      }))
    return refuse(op) << "stride; expected 1 to 2^30";
  return success();
}

static LogicalResult check(tensor::InsertSliceOp op) {
  if (!op.hasUnitStride())
    return refuse(op) << "stride; expected 1";
  return success();
}

static LogicalResult check(tensor::PadOp op) {
  if (llvm::any_of(
          llvm::concat<const int64_t>(op.getStaticLow(), op.getStaticHigh()),
          [](int64_t size) { return size < 0; }))
    return refuse(op) << "negative padding; use tensor.extract_slice";
  if (!op.getConstantPaddingValue() ||
      !llvm::all_of(op.getBody()->without_terminator(),
                    llvm::IsaPred<arith::ConstantOp>))
    return refuse(op) << "padding that is computed in its body; expected one "
                         "scalar";
  return success();
}

static LogicalResult check(linalg::FillOp op) {
  if (op.value().getType() != getElementTypeOrSelf(op.result()))
    return refuse(op) << "fill of " << op.result().getType() << " with "
                      << op.value().getType();
  return success();
}

static LogicalResult check(linalg::ReduceOp op) {
  if (!getReduction(op))
    return refuse(op) << "reduction; expected one input, and a body that is "
                         "one addf, mulf, maximumf, minimumf, addi, muli, "
                         "maxsi or minsi, or on i1 one andi or ori";
  return checkNoFp8(op);
}

static LogicalResult check(linalg::SoftmaxOp op) {
  Type input = op.getInput().getType();
  if (!isa<FloatType>(getElementTypeOrSelf(input)) ||
      op->getResult(0).getType() != input)
    return refuse(op) << "softmax from " << input << " to "
                      << op->getResult(0).getType()
                      << "; expected floats of one type";
  return checkNoFp8(op);
}

/// Upstream would convert the elements.
static LogicalResult checkKeepsElements(Operation *op) {
  Type from = getElementTypeOrSelf(op->getOperand(0));
  Type to = getElementTypeOrSelf(op->getResult(0));
  if (from != to)
    return refuse(op) << "'" << op->getName() << "' from " << from << " to "
                      << to << "; cast apart";
  return success();
}

static LogicalResult check(GemmOp op) {
  if (op.getPlus() || op.getStarts())
    return refuse(op) << "'plus' or 'starts', which only passes write; add "
                         "products with arith.addf";
  if (op.isScaled())
    return refuse(op)
           << "'scales', which only passes write; use pkb.scaled_gemm";
  if (op.getEnds())
    return refuse(op)
           << "'ends', which only passes write; use pkb.grouped_gemm";
  return success();
}

static LogicalResult check(RaggedAllToAllOp op) {
  RankedTensorType input = op.getInput().getType();
  int64_t rows =
      op.getSizes().getType().getNumElements() *
      std::min(input.getDimSize(0), op.getResult().getType().getDimSize(0));
  if (std::max(rows, input.getNumElements() / input.getDimSize(0)) >
      kMaxAxisSize)
    return refuse(op)
           << "exchange of over 2^30 rows from all members together, "
              "or of over 2^30 elements in a row";
  return success();
}

static LogicalResult checkConvolution(Operation *op, const Windows &windows) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (!isa<FloatType>(element) ||
      llvm::any_of(op->getOperands(), [&](Value operand) {
        return getElementTypeOrSelf(operand) != element;
      }))
    return refuse(op) << "convolution; expected floats of one type";
  Value init = op->getOperand(2);
  if (auto fill = init.getDefiningOp<linalg::FillOp>())
    init = fill.value();
  if (!matchPattern(init, m_AnyZeroFloat()))
    return refuse(op) << "'outs' of a convolution; expected zeros, and a bias "
                         "in an arith.addf";
  // Each tap is an op, and the copy of an image has a row for each pixel.
  constexpr int64_t kMaxTaps = 512;
  if (llvm::product_of(getShape(op->getOperand(1)).drop_front(2)) > kMaxTaps)
    return refuse(op) << "kernel of over " << kMaxTaps << " taps";
  ArrayRef<int64_t> image = getShape(op->getOperand(0)).drop_front(2);
  for (auto [size, stride, dilation] :
       llvm::zip_equal(image, windows.strides, windows.dilations))
    if (std::min(stride, dilation) < 1 || std::max(stride, dilation) > size)
      return refuse(op) << "stride or dilation; expected 1 to the axis's size";
  if (llvm::product_of(image) > kMaxAxisSize >> 6)
    return refuse(op) << "image of over 2^24 pixels";
  return checkNoFp8(op);
}

static LogicalResult checkOp(Operation *op);

static LogicalResult check(RecurrenceOp op) {
  for (Operation &inner : op.getBody()->without_terminator())
    if (failed(checkOp(&inner)))
      return failure();
  return checkType(op, RankedTensorType::get(
                           op.getDomain(), Float32Type::get(op.getContext())));
}

static bool isSupported(Operation *op) {
  return isKnownPointwise(op) || Windows::of(op) ||
         isa<CollectiveOpInterface>(op) ||
         isa<AttentionBackwardOp, AttentionOp, BarrierOp, CumsumOp, GemmOp,
             GroupedGemmOp, IotaOp, LayerNormBackwardOp, LayerNormOp, PutOp,
             RaggedAllToAllOp, RankOp, ReceiveFromOp, RecurrenceOp, ReduceRowOp,
             RequireOp, RmsNormBackwardOp, RmsNormOp, ScaledGemmOp, SendToOp,
             SortOp, TakeOp, TopKOp>(op) ||
         isa<tensor::CollapseShapeOp, tensor::ConcatOp, tensor::EmptyOp,
             tensor::ExpandShapeOp, tensor::ExtractSliceOp,
             tensor::InsertSliceOp, tensor::PadOp, tensor::ReshapeOp,
             tensor::SplatOp>(op) ||
         isa<linalg::BroadcastOp, linalg::FillOp, linalg::ReduceOp,
             linalg::SoftmaxOp, linalg::TransposeOp>(op) ||
         isa<arith::ConstantOp, func::ReturnOp>(op);
}

/// An offset or size that is an operand is an `index`, and so is refused where
/// it is made. The ops here may assume that theirs are static.
static LogicalResult checkOp(Operation *op) {
  if (!isSupported(op))
    return refuse(op) << "op '" << op->getName() << "'";
  if (isShapeConstant(op))
    return success();
  if (isa<linalg::LinalgDialect>(op->getDialect()) && op->getNumResults() == 0)
    return refuse(op) << "'" << op->getName() << "' without a result";
  for (Type type : op->getResultTypes())
    if (failed(checkType(op, type)))
      return failure();
  if (isKnownPointwise(op))
    return checkPointwise(op);
  if (std::optional<Windows> windows = Windows::of(op))
    return checkConvolution(op, *windows);
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<arith::ConstantOp, GemmOp, linalg::FillOp, linalg::ReduceOp,
            linalg::SoftmaxOp, RaggedAllToAllOp, RecurrenceOp, tensor::EmptyOp,
            tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::PadOp,
            tensor::ReshapeOp>([](auto known) { return check(known); })
      .Case<linalg::BroadcastOp, linalg::TransposeOp>(checkKeepsElements)
      .Default(success());
}

static LogicalResult checkFunction(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc())
           << "expected a function with a body of one block";
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes())) {
    if (!isa<RankedTensorType>(type))
      return refuse(function)
             << "argument or result " << type << "; expected a ranked tensor";
    if (failed(checkType(function, type)))
      return failure();
  }
  SmallVector<DictionaryAttr> signature;
  function.getAllArgAttrs(signature);
  function.getAllResultAttrs(signature);
  if (llvm::any_of(signature, [](DictionaryAttr attributes) {
        return attributes.contains(kRanksAttrName);
      }))
    return refuse(function) << "'" << kRanksAttrName
                            << "' on an argument or result; put it on a "
                               "function of those ranks";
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
