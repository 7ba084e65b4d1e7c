//===- ListCollectives.cpp - Remembers the user's collectives -------------===//

#include "pkb/Collectives.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_LISTCOLLECTIVESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct ListCollectives : pkb::impl::ListCollectivesPassBase<ListCollectives> {
  void runOnOperation() override { CollectiveList::start(getOperation()); }
};
} // namespace
