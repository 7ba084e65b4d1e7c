//===- TensorCores.cpp - Products, and how Hopper makes them --------------===//

#include "KernelLowering.h"
#include "Panels.h"

#include "pkb/Machine.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

/// The rows of one wgmma instruction.
constexpr int64_t kWgmmaRows = 64;

Multiplier KernelLowering::chooseMultiplier(RoleOp op) {
  Architecture target = Architecture::of(op);
  if (target.kind == Architecture::Kind::Hopper)
    return Multiplier::Warpgroups;
  return !target.isAmpere() && fitsTensorMemory(op) ? Multiplier::TensorMemory
                                                    : Multiplier::Warps;
}

Value KernelLowering::getOperandStart(MmaOp op, Value shared, Int offset) {
  bool hasOneSlot = cast<MemRefType>(shared.getType()).getDimSize(0) == 1;
  Int slot = hasOneSlot ? keepInLoop(op) : getInt(op.getSlot());
  return getShared(getSlotOffset(shared, slot) + offset);
}

Emitter::Values KernelLowering::getFields(Value fields) {
  size_t count = cast<LLVM::LLVMStructType>(fields.getType()).getBody().size();
  return llvm::map_to_vector(llvm::seq<int64_t>(count), [&](int64_t index) {
    return Value(LLVM::ExtractValueOp::create(*this, fields, index));
  });
}

/// The constraints of assembly that changes `words` in place.
static SmallVector<std::string> tie(ValueRange words) {
  SmallVector<std::string> constraints;
  for (Type type : words.getTypes())
    constraints.emplace_back(type.isF32() ? "=f" : "=r");
  for (size_t index : llvm::seq(words.size()))
    constraints.push_back(std::to_string(index));
  return constraints;
}

/// NVVM's fence and wait have no operands, so LLVM could move the writes and
/// reads of a product's registers across them. This assembly takes `words` and
/// gives them back, as a struct.
Value KernelLowering::pin(ValueRange words, const Twine &text) {
  SmallVector<std::string> constraints = tie(words);
  constraints.emplace_back("~{memory}");
  return assemble(LLVM::LLVMStructType::getLiteral(
                      getContext(), llvm::to_vector(words.getTypes())),
                  words, text, constraints);
}

/// NVVM's op takes only descriptors. An instruction wants the four words of a
/// 16x16 block in just the order in which an accumulator's layout has them.
void KernelLowering::multiplyFromRegisters(MmaOp op) {
  constexpr size_t kWords = 4;
  Descriptor rhs(*this, getOperandStart(op, op.getRhs()), op.getTransposeRhs(),
                 getPanelBytes(op.getRhs()));
  Values words =
      getFields(pin(unpack(reinterpret(get(op.getLhs()), getI32Type()))));
  Type type = convertType(op.getType());
  Value sum =
      op.getSum() ? get(op.getSum()) : LLVM::UndefOp::create(*this, type);

  // The sums count twice among the operands: as results, and as their ties.
  int64_t count = op.getType().getColumns() / 2,
          descriptor = 2 * count + kWords;
  auto list = [](int64_t begin, int64_t end) {
    return llvm::join(
        llvm::map_range(llvm::seq(begin, end),
                        [](int64_t at) { return "$" + std::to_string(at); }),
        ", ");
  };
  StringRef element =
      op.getLhsType().getElementType().isBF16() ? "bf16" : "f16";

  NVVM::WgmmaFenceAlignedOp::create(*this);
  for (int64_t step : llvm::seq<int64_t>(words.size() / kWords)) {
    Values operands = getFields(sum);
    SmallVector<std::string> constraints = tie(operands);
    llvm::append_range(operands, ArrayRef(words).slice(step * kWords, kWords));
    constraints.append(kWords, "r");
    operands.push_back(rhs.at(step));
    constraints.emplace_back("l");
    sum = assemble(
        type, operands,
        llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} "
                      "{{{2}}, {{{3}}, ${4}, {5:d}, 1, 1, {6:d};",
                      2 * count, element, list(0, count),
                      list(2 * count, descriptor), descriptor,
                      op.getSum() || step > 0, !op.getTransposeRhs()),
        constraints);
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(*this);
  mapping.map(op.getResult(), sum);
}

void KernelLowering::multiplyByWarpgroups(MmaOp op) {
  if (op.hasLhsInRegisters())
    return multiplyFromRegisters(op);
  // A warpgroup's 64 rows are 64 rows of each panel, or a whole panel.
  Int own = warpInRole / hopper::kWarpgroupWarps *
            (op.getTransposeLhs() ? getPanelBytes(op.getLhs())
                                  : kWgmmaRows * kRowBytes);
  Descriptor lhs(*this, getOperandStart(op, op.getLhs(), own),
                 !op.getTransposeLhs(), getPanelBytes(op.getLhs()));
  Descriptor rhs(*this, getOperandStart(op, op.getRhs()), op.getTransposeRhs(),
                 getPanelBytes(op.getRhs()));

  using namespace NVVM;
  int64_t depth = countElements(op.getLhsType(), kInstructionBytes);
  auto shape = getAttr<MMAShapeAttr>(
      kWgmmaRows, static_cast<int>(op.getType().getColumns()), depth);
  auto getElement = [](Value operand) {
    Type element = getElementTypeOrSelf(operand);
    if (element.isFloat(8))
      return isa<Float8E5M2Type>(element) ? WGMMATypes::e5m2 : WGMMATypes::e4m3;
    return element.isBF16() ? WGMMATypes::bf16 : WGMMATypes::f16;
  };
  auto getLayout = [](bool transposed) {
    return transposed ? MMALayout::col : MMALayout::row;
  };
  Type type = convertType(op.getType());
  Value sum =
      op.getSum() ? get(op.getSum()) : LLVM::UndefOp::create(*this, type);

  WgmmaFenceAlignedOp::create(*this);
  for (int64_t step : llvm::seq(op.getK() / depth))
    sum = WgmmaMmaAsyncOp::create(
        *this, type, sum, lhs.at(step), rhs.at(step), shape,
        getElement(op.getLhs()), getElement(op.getRhs()), WGMMATypes::f32,
        op.getSum() || step > 0 ? WGMMAScaleOut::one : WGMMAScaleOut::zero,
        WGMMAScaleIn::one, WGMMAScaleIn::one, getLayout(op.getTransposeLhs()),
        getLayout(op.getTransposeRhs()), /*satfinite=*/nullptr);
  WgmmaGroupSyncAlignedOp::create(*this);
  mapping.map(op.getResult(), sum);
}

void KernelLowering::lower(MmaOp op) {
  switch (multiplier) {
  case Multiplier::Warps:
    return multiplyByWarps(op);
  case Multiplier::Warpgroups:
    return multiplyByWarpgroups(op);
  case Multiplier::TensorMemory:
    return multiplyInTensorMemory(op);
  }
}

void KernelLowering::lower(MmaWaitOp op) {
  if (multiplier == Multiplier::Warpgroups)
    NVVM::WgmmaWaitGroupSyncOp::create(*this, op.getPending());
  else if (multiplier == Multiplier::TensorMemory)
    awaitProducts(op.getPendingAttr().getInt());
}

void KernelLowering::lower(MmaSumOp op) {
  mapping.map(op.getSum(), pin(unpack(get(op.getTile()))));
}

void KernelLowering::lower(MmaResultOp op) {
  Values sums = multiplier == Multiplier::TensorMemory
                    ? loadFromTensorMemory(op)
                    : getFields(get(op.getSum()));
  if (multiplier == Multiplier::Warpgroups)
    sums = getFields(pin(sums, "wgmma.wait_group.sync.aligned " +
                                   Twine(op.getPending()) + ";"));
  mapping.map(op.getTile(), pack(sums));
}
