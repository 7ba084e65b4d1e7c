//===- ShapeGemms.cpp - To be written -------------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SHAPEGEMMSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct ShapeGemms : pkb::impl::ShapeGemmsPassBase<ShapeGemms> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
