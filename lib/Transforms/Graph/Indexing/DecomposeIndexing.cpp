//===- DecomposeIndexing.cpp - To be written ------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_DECOMPOSEINDEXINGPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct DecomposeIndexing
    : pkb::impl::DecomposeIndexingPassBase<DecomposeIndexing> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
