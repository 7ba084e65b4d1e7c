//===- SplitReductions.cpp - To be written --------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct SplitReductions : pkb::impl::SplitReductionsPassBase<SplitReductions> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
