//===- Bands.cpp - What data makes of a tile ------------------------------===//

#include "Bands.h"

#include "Operands.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

using namespace mlir;
using namespace mlir::pkb;

/// Has each thread of a role load the first element of `at`.
static Int loadCount(KernelEmitter &b, Value counts, const Footprint &at,
                     int64_t warps) {
  Box box(at, {1, 1}, tile::LayoutAttr::getCoalesced(b.getContext(), warps));
  box.axes = {};
  return b.wrap(
      tile::ExtractOp::create(b, locateOperand(b.memory, counts).load(b, box)));
}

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

static GemmOp getGemm(PhaseOp phase) { return *phase.getOps<GemmOp>().begin(); }

void pkb::awaitBands(KernelEmitter &b, PhaseOp phase) {
  if (Value ends = getGemm(phase).getEnds())
    awaitBase(b, ends);
  if (LimitOp limit = findLimit(phase))
    awaitBase(b, limit.getCounts());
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

  Ends ends(b, gemm, warps);
  SmallVector<Int> state(carried);
  Int &row = state.emplace_back(rows.first);
  b.repeatWhile(state, [&] {
    band.group = ends.find(row);
    Int end = ends[band.group];
    Value isInGroup = b.less(row, end);
    band.rows = {row, b.select(isInGroup, min(end, last), last)};
    band.depth = b.select(isInGroup, band.depth, 0);
    row = band.rows->second;

    Value hasNext = b.less(row, last);
    llvm::copy(llvm::drop_end(state), carried.begin());
    body(band, hasNext);
    llvm::copy(carried, state.begin());
    return hasNext;
  });
  llvm::copy(llvm::drop_end(state), carried.begin());
}
