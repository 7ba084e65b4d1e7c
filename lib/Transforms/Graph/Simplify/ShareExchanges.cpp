//===- ShareExchanges.cpp - To be written ---------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SHAREEXCHANGESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct ShareExchanges : pkb::impl::ShareExchangesPassBase<ShareExchanges> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
