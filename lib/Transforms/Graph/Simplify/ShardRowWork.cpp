//===- ShardRowWork.cpp - To be written -----------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SHARDROWWORKPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct ShardRowWork : pkb::impl::ShardRowWorkPassBase<ShardRowWork> {
  using Base::Base;

  void runOnOperation() override {}
};
} // namespace
