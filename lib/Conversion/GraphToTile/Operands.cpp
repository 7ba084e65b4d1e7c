//===- Operands.cpp - The operands that ops fetch from memory -------------===//

#include "Operands.h"

#include "Padding.h"

#include "pkb/GraphBuilder.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;

Storage pkb::locateOperand(Memory &memory, Value operand) {
  const Storage &base = memory.getStorage(getBase(operand));
  Placement place = *Placement{base.shape, base.strides}.follow(operand);
  return {base.buffer, place.shape, place.strides, base.offset + place.offset};
}

Int pkb::loadCount(KernelEmitter &b, Value counts, const Footprint &at,
                   int64_t warps) {
  Box box(at, {1, 1}, tile::LayoutAttr::getCoalesced(b.getContext(), warps));
  box.axes = {};
  return b.wrap(
      tile::ExtractOp::create(b, locateOperand(b.memory, counts).load(b, box)));
}

bool pkb::awaitBase(KernelEmitter &b, Value operand) {
  auto receive = getBase(operand).getDefiningOp<ReceiveOp>();
  return receive && b.memory.getChannel(receive).await(
                        b, receive,
                        llvm::map_to_vector<2>(getShape(receive), Span::whole));
}

/// A footprint of the base of `operand` that holds one of `operand`.
///
/// The base's axes are cut into groups wherever no index of the operand carries
/// across. Each axis of the operand then moves within one group, so merging the
/// heads of each row loses nothing of what is known about the rows.
static Footprint findInBase(Value operand, const Footprint &footprint) {
  ArrayRef<int64_t> shape = getShape(getBase(operand));
  Placement place = *Placement::rowMajor(shape).follow(operand);
  SmallVector<int64_t> units = getSuffixProducts(shape);

  Footprint result;
  for (size_t end : llvm::seq<size_t>(1, shape.size() + 1)) {
    int64_t unit = units[end], reach = place.offset % unit;
    for (auto [size, stride] : llvm::zip_equal(place.shape, place.strides))
      if (stride % unit != 0)
        reach += (size - 1) * stride;
    if (reach >= unit)
      continue;

    ArrayRef<int64_t> group = shape.take_front(end).drop_front(result.size());
    IndexMap flat{{place.offset / unit}, {}, {}};
    flat.isWide = !llvm::isInt<32>(llvm::product_of(group));
    place.offset %= unit;
    for (int64_t &stride : place.strides) {
      bool moves = stride != 0 && stride % unit == 0;
      flat.axes.push_back(moves ? 0 : -1);
      flat.steps.push_back(moves ? std::exchange(stride, 0) / unit : 0);
    }
    llvm::append_range(result, unflatten(flat.apply(footprint), group));
  }
  return result;
}

bool pkb::awaitOperand(KernelEmitter &b, Value operand,
                       const Footprint &footprint) {
  auto receive = getBase(operand).getDefiningOp<ReceiveOp>();
  return receive && b.memory.getChannel(receive).await(
                        b, receive, findInBase(operand, footprint));
}

int64_t pkb::getPartSize(Memory &memory, const InnerAxis &inner) {
  auto receive = getBase(inner.operand).getDefiningOp<ReceiveOp>();
  if (!receive || !memory.getChannel(receive).hasFlags())
    return 0;
  SendOp send = receive.getSender();
  if (!send.getConcat())
    return 0;
  int64_t axis = send.getConcatAttr().getInt();
  return inner.measure(axis).value_or(0) *
         llvm::divideCeilSigned(getShape(receive)[axis], send.getGroupSize());
}

void pkb::enterParts(Emitter &b, Int count, Span span, int64_t part,
                     int64_t size, function_ref<void(Span)> await) {
  Int sinceBegin = (span.first + (span.bound - 1)) % part / span.bound;
  b.when(b.equal(min(count, sinceBegin), 0), [&] {
    Span pieces = span.getPieces(part);
    Span whole{pieces.first * part, pieces.size * part, pieces.bound * part};
    await(size % part == 0 ? whole : whole.clip(0, size));
  });
}

/// A tensor map has one axis for batches. All batch axes become that one, in
/// units that divide each of their strides.
tile::CopyAsyncOp pkb::copyTile(Emitter &b, Storage from, const Footprint &at,
                                Value into, Value slot, Value barriers) {
  size_t rowAxis = at.size() - 2;
  auto batchAxes =
      llvm::make_filter_range(llvm::seq(rowAxis), [&](size_t axis) {
        return from.shape[axis] > 1 && from.strides[axis] > 0;
      });
  int64_t batchPitch = 0, batches = 1;
  for (size_t axis : batchAxes)
    batchPitch = std::gcd(batchPitch, from.strides[axis]);
  Int batch = 0;
  for (size_t axis : batchAxes) {
    int64_t step = from.strides[axis] / batchPitch;
    batch = batch + at[axis].first * step;
    batches += (from.shape[axis] - 1) * step;
  }

  auto [rows, columns] = getRowsAndColumns(from.shape);
  int64_t pitch =
      rows > 1
          ? from.strides[rowAxis]
          : llvm::alignTo(columns, tile::countElements(into.getType(), 16));
  Value row = b.i32(at[rowAxis].first), column = b.i32(at.back().first);
  return tile::CopyAsyncOp::create(
      b, from.buffer.getSymName(), row, column, rows, columns, pitch, into,
      slot, barriers, *from.offset.getConstant(),
      batches > 1 ? b.i32(batch) : Value(), batches, batchPitch);
}

//===----------------------------------------------------------------------===//
// Factor
//===----------------------------------------------------------------------===//

Factor::Factor(GemmOp gemm, int64_t side)
    : value(gemm->getOperand(side)), side(side),
      innerAxis(getInnerAxis(gemm, side)),
      isByGroup(gemm.groupsRows() && side == 1), isCutAlongK(gemm.groupsK()) {
  map.offsets.resize(getShape(value).size(), 0);
  map.axes.resize(gemm.getType().getRank(), -1);
  map.steps.resize(gemm.getType().getRank(), 0);
  for (int64_t axis : llvm::seq<int64_t>(std::ssize(map.offsets))) {
    if (std::optional<int64_t> along = getProductAxis(gemm, side, axis)) {
      map.axes[*along] = axis;
      map.steps[*along] = 1;
    }
  }
}

Int Factor::Shifts::of(Emitter &b, Int term) const {
  return b.wrap(tile::LookupOp::create(b, b.i32(term), table));
}

Footprint Factor::getFootprint(const Footprint &tile, Span k) const {
  Footprint footprint = map.apply(tile);
  footprint[innerAxis] = k;
  return footprint;
}

void Factor::forSource(
    KernelEmitter &b, const Footprint &footprint,
    function_ref<void(Value, const Footprint &)> body) const {
  auto receive = value.getDefiningOp<ReceiveOp>();
  if (!receive || !receive.getOwn())
    return body(value, footprint);

  SendOp send = receive.getSender();
  int64_t axis = send.getConcatAttr().getInt(), part = send.getPartSize();
  Int me = b.memory.getChannel(receive).getMember(b);
  Footprint inOwn = footprint;
  inOwn[axis] = footprint[axis].shift(0 - me * part);
  b.when(
      b.equal(footprint[axis].first / part, me),
      [&] { body(receive.getOwn(), inOwn); }, [&] { body(value, footprint); });
}

//===----------------------------------------------------------------------===//
// InnerLoop
//===----------------------------------------------------------------------===//

InnerLoop::InnerLoop(KernelEmitter &b, ArrayRef<GemmOp> sharing)
    : b(b), gemms(sharing), k(gemms.front().getK()),
      length(getStepAlongK(gemms.front())) {
  auto phase = gemms.front()->getParentOfType<PhaseOp>();
  if (IntegerAttr unit = phase.getPaddedStepsAttr())
    runs = k / getRunLength(phase, unit.getInt());
  for (GemmOp gemm : gemms) {
    for (int64_t side : {0, 1}) {
      if (llvm::is_contained(factors, Factor(gemm, side)))
        continue;
      factors.emplace_back(gemm, side);
      parts.push_back(
          hasUnevenLoops(phase) ? 0 : getPartSize(b.memory, {gemm, side}));
    }
  }
  for (int32_t start : gemms.front().getStarts().value_or(ArrayRef<int32_t>()))
    firstSteps.push_back(static_cast<int32_t>(start / length));
}

/// Nothing unless the terms' factors are the same view of one tensor of this
/// rank, but for where they start.
static std::optional<Factor::Shifts>
findShifts(Memory &memory, ArrayRef<GemmOp> terms, const Factor &model) {
  Value base = getBase(model.value);
  if (auto receive = base.getDefiningOp<ReceiveOp>())
    if (!receive.getSender().isLocal())
      return std::nullopt;
  Storage alike = locateOperand(memory, model.value);
  SmallVector<int64_t> offsets;
  for (GemmOp term : terms) {
    Factor factor(term, model.side);
    Storage own = locateOperand(memory, factor.value);
    if (getBase(factor.value) != base || factor.innerAxis != model.innerAxis ||
        own.shape != alike.shape || own.strides != alike.strides)
      return std::nullopt;
    offsets.push_back(*own.offset.getConstant());
  }

  Factor::Shifts shifts{*llvm::min_element(offsets)};
  for (int64_t offset : offsets)
    shifts.unit = std::gcd(shifts.unit, offset - shifts.earliest);
  for (int64_t offset : offsets) {
    int64_t shift = shifts.unit ? (offset - shifts.earliest) / shifts.unit : 0;
    if (!llvm::isInt<31>(shift))
      return std::nullopt;
    shifts.table.push_back(static_cast<int32_t>(shift));
  }
  return shifts;
}

std::optional<InnerLoop> InnerLoop::roll(KernelEmitter &b,
                                         ArrayRef<GemmOp> terms) {
  // A few loops are little code, and wait only for what their tile reads.
  constexpr size_t kFewTerms = 4;
  if (terms.size() <= kFewTerms || llvm::any_of(terms, [](GemmOp term) {
        return term.getEnds() || term.getStarts() ||
               term->getParentOfType<PhaseOp>().getPaddedSteps();
      }))
    return std::nullopt;
  InnerLoop loop(b, terms.back());
  loop.terms = std::ssize(terms);
  for (Factor &factor : loop.factors) {
    factor.shifts = findShifts(b.memory, terms, factor);
    if (!factor.shifts)
      return std::nullopt;
  }
  return loop;
}

Emitter::Values InnerLoop::forEachStep(
    const Band &band, int64_t least, ValueRange inits,
    function_ref<Emitter::Values(Int, ValueRange)> body) const {
  Int steps = countStepsOfRun(band, least);
  return b.forRange(0, runs, inits, [&](Int run, ValueRange outer) {
    return b.forRange(0, steps, outer, [&](Int step, ValueRange inner) {
      return body(run * (getSteps() / runs) + step, inner);
    });
  });
}

bool InnerLoop::await(const Factor &factor, const Footprint &tile,
                      Span span) const {
  if (factor.isByGroup || factor.isCutAlongK || factor.shifts)
    return awaitBase(b, factor.value);
  bool waits = false;
  factor.forSource(b, factor.getFootprint(tile, span),
                   [&](Value source, const Footprint &footprint) {
                     waits |= awaitOperand(b, source, footprint);
                   });
  return waits;
}

void InnerLoop::fenceCopies() const {
  if (usesTensorCores(gemms.front()))
    tile::FenceOp::create(b, tile::FenceKind::AsyncProxy);
}

void InnerLoop::start(const Footprint &tile) const {
  bool waits = false;
  for (auto [factor, part] : llvm::zip_equal(factors, parts))
    if (part == 0)
      waits |= await(factor, tile, Span::whole(k));
  if (waits)
    fenceCopies();
}

Span InnerLoop::enterStep(const Footprint &tile, const Band &band,
                          Int count) const {
  if (factors.front().isCutAlongK)
    return {band.firstK + count * length,
            min(band.depth - count * length, length), length};
  Int step = terms > 1 ? count % getStepsOfTerm() : count;
  if (!firstSteps.empty()) {
    Int first = lookUpByRank(b, firstSteps);
    step = (count + first) % getSteps();
  }
  Span span = Span::piece(step * length, length, k);

  for (auto [factor, part] : llvm::zip_equal(factors, parts)) {
    if (part == 0)
      continue;
    enterParts(b, count, span, part, k, [&](Span whole) {
      await(factor, tile, whole);
      fenceCopies();
    });
  }
  return span;
}

SmallVector<InnerLoop, 0> pkb::getInnerLoops(KernelEmitter &b, PhaseOp phase) {
  SmallVector<GemmOp> products = getProducts(*phase.getBody());
  if (products.size() > 1)
    return {InnerLoop(b, products)};
  SmallVector<GemmOp> terms = getTerms(products.front());
  if (std::optional<InnerLoop> loop = InnerLoop::roll(b, terms))
    return {*loop};
  return llvm::map_to_vector<0>(
      terms, [&](GemmOp term) { return InnerLoop(b, term); });
}
