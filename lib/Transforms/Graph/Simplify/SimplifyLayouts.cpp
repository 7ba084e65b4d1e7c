//===- SimplifyLayouts.cpp - To be written --------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SIMPLIFYLAYOUTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct SimplifyLayouts : pkb::impl::SimplifyLayoutsPassBase<SimplifyLayouts> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
