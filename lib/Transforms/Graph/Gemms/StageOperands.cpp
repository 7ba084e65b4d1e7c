//===- StageOperands.cpp - To be written ----------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_STAGEOPERANDSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct StageOperands : pkb::impl::StageOperandsPassBase<StageOperands> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
