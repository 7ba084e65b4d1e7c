//===- LowerToCore.cpp - To be written ------------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_LOWERTOCOREPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct LowerToCore : pkb::impl::LowerToCorePassBase<LowerToCore> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
