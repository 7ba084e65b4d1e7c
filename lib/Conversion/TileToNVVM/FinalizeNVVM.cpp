//===- FinalizeNVVM.cpp - Lowers the remaining upstream dialects ----------===//

#include "pkb/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/Support/Path.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_FINALIZENVVMPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;

/// Leaves each op one place in a file, with no folder, so that an artifact does
/// not depend on where its graph lay.
static void keepOnePlace(Operation *op) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  if (!place)
    return;
  std::string name = llvm::sys::path::filename(place.getFilename()).str();
  // ptxas ends a string at any quote, escaped or not.
  std::ranges::replace(name, '"', '\'');
  op->setLoc(FileLineColLoc::get(op->getContext(), name, place.getLine(),
                                 place.getColumn()));
}

namespace {
struct FinalizeNVVM : pkb::impl::FinalizeNVVMPassBase<FinalizeNVVM> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<cf::ControlFlowDialect, LLVM::LLVMDialect>();
  }

  void runOnOperation() override {
    LLVMTypeConverter converter(&getContext());
    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
    arith::populateArithToLLVMConversionPatterns(converter, patterns);
    // LLVM's own intrinsics serve only for what libdevice lacks.
    populateLibDeviceConversionPatterns(converter, patterns, /*benefit=*/2);
    populateMathToLLVMConversionPatterns(converter, patterns);
    populateNVVMToLLVMConversionPatterns(patterns);

    // NVVM ops that have no intrinsic become inline assembly.
    LLVMConversionTarget target(getContext());
    target.addLegalOp<ModuleOp>();
    target.addDynamicallyLegalDialect<NVVM::NVVMDialect>([](Operation *op) {
      auto assembly = dyn_cast<NVVM::BasicPtxBuilderInterface>(op);
      return !assembly || assembly.hasIntrinsic();
    });
    if (failed(
            applyFullConversion(getOperation(), target, std::move(patterns))))
      return signalPassFailure();
    getOperation().walk(keepOnePlace);
  }
};
} // namespace
