//===- JoinRanks.cpp - To be written --------------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_JOINRANKSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct JoinRanks : pkb::impl::JoinRanksPassBase<JoinRanks> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
