//===- DecomposeNorms.cpp - To be written ---------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_DECOMPOSENORMSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct DecomposeNorms : pkb::impl::DecomposeNormsPassBase<DecomposeNorms> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
