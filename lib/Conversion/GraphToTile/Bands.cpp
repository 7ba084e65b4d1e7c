//===- Bands.cpp - What data makes of a tile ------------------------------===//

#include "Bands.h"

#include "Operands.h"
#include "Padding.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

using namespace mlir;
using namespace mlir::pkb;

Footprint pkb::clipToLimit(KernelEmitter &b, PhaseOp phase,
                           const Footprint &tile, int64_t warps) {
  Footprint used = tile;
  if (LimitOp limit = findLimit(phase)) {
    Span &span = used[limit.getAxis()];
    Int count =
        loadCount(b, limit.getCounts(),
                  {tile.begin(), tile.begin() + limit.getAxis()}, warps);
    span.size = max(min(span.size, count - span.first), 0);
  }
  return used;
}

Box Band::clip(Emitter &b, const Box &box) const {
  return rows ? box.clip(b, *box.axes[0], rows->first, rows->second) : box;
}

Band pkb::getWholeBand(KernelEmitter &b, PhaseOp phase,
                       function_ref<Footprint()> tile) {
  Band band;
  if (IntegerAttr unit = phase.getPaddedStepsAttr())
    band.depth = loadRunDepth(b, phase, unit.getInt());
  if (phase.getPaddedAxis())
    band.depth = b.select(hasTokens(b, phase, tile()), band.depth, 0);
  return band;
}

static GemmOp getGemm(PhaseOp phase) { return *phase.getOps<GemmOp>().begin(); }

void pkb::awaitBands(KernelEmitter &b, PhaseOp phase) {
  if (Value ends = getGemm(phase).getEnds())
    awaitBase(b, ends);
  if (LimitOp limit = findLimit(phase))
    awaitBase(b, limit.getCounts());
}

void pkb::closePastLimit(KernelEmitter &b, PhaseOp phase,
                         const Footprint &tile) {
  auto signals = [&](SendOp send) {
    return b.memory.getChannel(send).hasFlags();
  };
  auto isRemote = [](ReceiveOp op) { return !op.getSender().isLocal(); };
  if (!findLimit(phase) || tile.size() != 2 || phase.getOrderAxis() != 0U ||
      phase.getOrderStarts() || phase.getOrderSlab() ||
      llvm::any_of(phase.getOps<SendOp>(), signals) ||
      llvm::any_of(phase.getOps<ReceiveOp>(), isRemote))
    return;
  // Later items go back no further than to the start of their run.
  int64_t run = phase.getOrderRun().value_or(1) * phase.getTileAttr()[0];
  Footprint start = tile;
  start[0] = {tile[0].first / run * run, 1, 1};
  b.when(b.equal(clipToLimit(b, phase, start, 1)[0].size, 0),
         [&] { tile::CloseOp::create(b); });
}

namespace {
/// Where the groups of a GEMM end.
class Ends {
public:
  Ends(KernelEmitter &b, GemmOp gemm, int64_t warps)
      : b(b), ends(gemm.getEnds()), count(getShape(ends).front()),
        warps(warps) {}

  /// Gives the first or the last end for a group that there is not.
  Int operator[](Int group) const {
    return loadCount(b, ends, {{max(min(group, count - 1), 0), 1, 1}}, warps);
  }

  /// The first group that ends after `index`, or else the last.
  Int find(Int index) const {
    auto tryStride = [&](Int, ValueRange carried) {
      Int found = b.wrap(carried[0]), stride = b.wrap(carried[1]);
      Int further = min(found + stride, count - 1);
      Value isPast = b.less(index, (*this)[further - 1]);
      return Emitter::Values{b.i32(b.select(isPast, found, further)),
                             b.i32(stride / 2)};
    };
    auto most = static_cast<uint64_t>(count - 1);
    Emitter::Values inits{b.i32(0),
                          b.i32(static_cast<int64_t>(llvm::bit_floor(most)))};
    return b.wrap(b.forRange(0, llvm::bit_width(most), inits, tryStride)[0]);
  }

private:
  KernelEmitter &b;
  Value ends;
  int64_t count, warps;
};
} // namespace

void pkb::forEachBand(KernelEmitter &b, PhaseOp phase, const Footprint &tile,
                      int64_t warps, MutableArrayRef<Int> carried,
                      function_ref<void(const Band &, Value)> body) {
  GemmOp gemm = getGemm(phase);
  Span rows = clipToLimit(b, phase, tile, warps).end()[-2];
  Int last = rows.getEnd();
  Band band{std::pair(rows.first, last)};
  if (gemm.groupsK()) {
    Ends ends(b, gemm, warps);
    Int group = tile.front().first;
    band.firstK = b.select(b.equal(group, 0), 0,
                           max(min(ends[group - 1], gemm.getK()), 0));
    band.depth = max(min(ends[group], gemm.getK()), band.firstK) - band.firstK;
  }
  if (!gemm.groupsRows())
    return body(band, b.less(0, 0));

  // Every other tile goes upwards. Two that share a group then read its matrix
  // at the same time, and one of them finds it in L2.
  Value goesUp = b.equal(rows.first / rows.bound % 2, 0);
  Ends ends(b, gemm, warps);
  SmallVector<Int> state(carried);
  state.append({rows.first, last});
  Int &top = state.end()[-2], &bottom = state.back();
  b.repeatWhile(state, [&] {
    Int row = b.select(goesUp, bottom - 1, top);
    band.group = ends.find(row);
    Int end = ends[band.group];
    Value isInGroup = b.less(row, end);
    Int begin = b.select(b.equal(band.group, 0), 0, ends[band.group - 1]);
    begin = max(b.select(isInGroup, min(begin, row), end), top);
    end = b.select(isInGroup, min(end, bottom), bottom);
    band.rows = {begin, end};
    band.depth = b.select(isInGroup, band.depth, 0);
    top = b.select(goesUp, top, end);
    bottom = b.select(goesUp, begin, bottom);

    Value hasNext = b.less(top, bottom);
    llvm::copy(llvm::drop_end(state, 2), carried.begin());
    body(band, hasNext);
    llvm::copy(carried, state.begin());
    return hasNext;
  });
  llvm::copy(llvm::drop_end(state, 2), carried.begin());
}
