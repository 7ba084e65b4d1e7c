//===- Padding.cpp - What a count of tokens spares an item ----------------===//

#include "Padding.h"

#include "Operands.h"

using namespace mlir;
using namespace mlir::pkb;

static BlockArgument getCount(PhaseOp phase) {
  return findCount(phase->getParentOfType<func::FuncOp>());
}

int64_t pkb::getRunLength(PhaseOp phase, int64_t unit) {
  return getCapacity(getCount(phase)) * unit;
}

Int pkb::loadRunDepth(KernelEmitter &b, PhaseOp phase, int64_t unit) {
  auto role =
      b.getInsertionBlock()->getParent()->getParentOfType<tile::RoleOp>();
  Int count = loadCount(b, getCount(phase), {}, role.getWarpsAttr().getInt());
  count = max(min(count, getRunLength(phase, 1)), 1);
  return ceilDiv(count, kCountGranule) * (kCountGranule * unit);
}

Footprint pkb::clipToCount(KernelEmitter &b, PhaseOp phase, Footprint tile) {
  int64_t unit = phase.getPaddedAxisAttr()[1], run = getRunLength(phase, unit);
  Span &span = tile[phase.getPaddedAxisAttr()[0]];
  Int first = span.first % run;
  if (std::optional<ArrayRef<int32_t>> starts = phase.getPaddedStarts())
    first = (first + lookUpByRank(b, *starts)) % run;
  Int needed = max(min(span.size, loadRunDepth(b, phase, unit) - first), 0);
  span.size = b.select(b.less(run, first + span.size), span.size, needed);
  return tile;
}

Value pkb::hasTokens(KernelEmitter &b, PhaseOp phase, const Footprint &tile) {
  DenseI64ArrayAttr padded = phase.getPaddedAxisAttr();
  return b.less(0, padded ? clipToCount(b, phase, tile)[padded[0]].size : 1);
}

void pkb::unlessPadding(KernelEmitter &b, PhaseOp phase, const Footprint &tile,
                        function_ref<void()> store) {
  if (phase.getFillsPadding())
    return store();
  b.when(hasTokens(b, phase, tile), store);
}
