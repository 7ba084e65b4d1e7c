//===- Transfers.cpp - The messages of an exchange over NCCL --------------===//

#include "Transfers.h"

#include "pkb/Access.h"

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Rounds
//===----------------------------------------------------------------------===//

static bool isInGemmPhase(Operation *op) {
  return multiplies(op->getParentOfType<PhaseOp>());
}

Rounds::Rounds(SendOp send, Memory &memory, bool overlaps)
    : channel(memory.getChannel(send)),
      links(memory.getSender(send).getLinks()) {
  constexpr int64_t kMostRounds = 7;
  width = llvm::divideCeilSigned(std::max<int64_t>(links.getMembers() - 1, 1),
                                 kMostRounds);
  if (!overlaps)
    return;
  if (send.getSplit() && isInGemmPhase(send))
    step = 1;
  else if (send.getConcat() && llvm::any_of(send.getReceivers(), isInGemmPhase))
    step = -1;
}

SmallVector<int64_t> Rounds::select(Interval members, int64_t me, int64_t round,
                                    int64_t direction) const {
  return llvm::filter_to_vector(members.getNumbers(), [&](int64_t member) {
    int64_t distance = llvm::mod((member - me) * direction, links.getMembers());
    return member != me &&
           (step == 0 || llvm::divideCeilSigned(distance, width) == round);
  });
}

SmallVector<int64_t> Rounds::getTargets(int64_t rank, int64_t round) const {
  int64_t me = links.getMember(rank);
  return llvm::filter_to_vector(
      select(links.getTargets(rank), me, round, step),
      [&](int64_t to) { return links.carries(me, to); });
}

SmallVector<int64_t> Rounds::getSources(int64_t rank, int64_t round) const {
  int64_t me = links.getMember(rank);
  return llvm::filter_to_vector(
      select(links.getSources(rank), me, round, -step), [&](int64_t from) {
        return !links.getTargets(links.getPeer(rank, from)).empty() &&
               links.carries(from, me);
      });
}

SmallVector<Interval> Rounds::getPieces() const {
  SmallVector<Interval> pieces{{0, INT64_MAX}};
  for (int64_t cut : links.getSend().getCuts().value_or(ArrayRef<int64_t>())) {
    pieces.back().end = cut;
    pieces.push_back({cut, INT64_MAX});
  }
  return pieces;
}

tile::BufferOp Packing::getBuffer(const Rounds &rounds, int64_t slot) {
  tile::BufferOp &buffer = buffers[{&rounds.links, slot}];
  SendOp send = rounds.links.getSend();
  if (!buffer)
    buffer = declarations.addBuffer(
        send.getLoc(), "packed", tile::Space::Workspace, std::nullopt,
        llvm::product_of(rounds.links.getPartShape()),
        getElementTypeOrSelf(send.getInput()));
  return buffer;
}

//===----------------------------------------------------------------------===//
// Where the data is
//===----------------------------------------------------------------------===//

Transfer::Region::Region(const Storage &storage)
    : buffer(storage.buffer), offset(*storage.offset.getConstant()),
      shape(ArrayRef(storage.shape)), strides(ArrayRef(storage.strides)) {
  if (shape.empty())
    shape = strides = {1};
}

Transfer::Region Transfer::Region::slice(std::optional<int64_t> axis,
                                         Interval indices) const {
  Region region = *this;
  if (axis) {
    region.offset += indices.begin * strides[*axis];
    region.shape[*axis] = std::min(indices.end, shape[*axis]) - indices.begin;
  }
  return region;
}

bool Transfer::Region::isContiguous() const {
  SmallVector<int64_t> dense = getSuffixProducts(shape);
  return llvm::all_of(llvm::seq(shape.size()), [&](size_t axis) {
    return shape[axis] == 1 || strides[axis] == dense[axis + 1];
  });
}

Transfer::Region Transfer::getTarget(const Rounds &rounds, int64_t from,
                                     int64_t to) {
  return Region(rounds.channel.getInbox(from))
      .slice(rounds.links.getPlacedAxis(), rounds.links.getPlaced(from, to));
}

/// An even split sends its padding too, which spares a packing.
Transfer::Region Transfer::getSource(const Rounds &rounds, int64_t from,
                                     int64_t to) {
  if (!rounds.channel.hasOutbox())
    return getTarget(rounds, from, from);
  return Region(rounds.channel.getOutbox(to))
      .slice(rounds.links.getPlacedAxis(),
             {0, rounds.links.getPlaced(from, to).size()});
}

Transfer::Region Transfer::getRun(const Rounds &rounds, const Region &region,
                                  int64_t slot) {
  if (region.isContiguous())
    return region;
  Region run = region;
  run.buffer = packing.getBuffer(rounds, slot);
  run.offset = 0;
  SmallVector<int64_t> dense = getSuffixProducts(run.shape);
  run.strides.assign(dense.begin() + 1, dense.end());
  return run;
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

Attribute Transfer::getMessage(int64_t peer, const Region &run) {
  return tile::MessageAttr::get(b.getContext(), peer,
                                FlatSymbolRefAttr::get(run.buffer), run.offset,
                                llvm::product_of(run.shape));
}

bool Transfer::add(const Rounds &rounds, int64_t round, Interval piece) {
  const Links &links = rounds.links;
  SendOp send = links.getSend();
  int64_t me = links.getMember(rank);
  size_t messages = sends.size() + receives.size();

  // Steps run in order, so the next transfer can use the same slots. A part
  // that goes to several members is packed once.
  for (auto [index, to] : llvm::enumerate(rounds.getTargets(rank, round))) {
    Region part = getSource(rounds, me, to).slice(0, piece);
    if (part.shape.front() <= 0)
      continue;
    int64_t slot = send.getSplit() ? static_cast<int64_t>(index) : 0;
    Region run = getRun(rounds, part, 2 * slot);
    bool isPacked =
        !send.getSplit() && !send.getCuts() && !send.getTo() && round > 1;
    if (run.buffer != part.buffer && !isPacked && std::cmp_equal(slot, index))
      packs.emplace_back(part, run);
    sends.push_back(getMessage(links.getPeer(rank, to), run));
  }
  for (auto [index, from] : llvm::enumerate(rounds.getSources(rank, round))) {
    Region part = getTarget(rounds, from, me).slice(0, piece);
    if (part.shape.front() <= 0)
      continue;
    Region run = getRun(rounds, part, 2 * static_cast<int64_t>(index) + 1);
    if (run.buffer != part.buffer)
      unpacks.emplace_back(run, part);
    receives.push_back(getMessage(links.getPeer(rank, from), run));
  }

  if (messages == 0)
    first = send;
  return sends.size() + receives.size() > messages;
}

/// A copy has two axes, so any others that do not merge take several.
Value Transfer::copy(const Region &from, const Region &to, Value after) {
  struct Axis {
    int64_t size, from, to;
  };
  SmallVector<Axis> axes{{1, 1, 1}};
  for (size_t axis : llvm::reverse(llvm::seq(from.shape.size()))) {
    Axis &inner = axes.back();
    if (from.strides[axis] == inner.size * inner.from &&
        to.strides[axis] == inner.size * inner.to)
      inner.size *= from.shape[axis];
    else if (from.shape[axis] > 1)
      axes.push_back({from.shape[axis], from.strides[axis], to.strides[axis]});
  }
  int64_t width = axes.front().size, copies = 1;
  if (axes.size() == 1)
    axes.push_back({1, width, width});
  std::iter_swap(&axes[1],
                 llvm::max_element(llvm::drop_begin(axes), [](Axis x, Axis y) {
                   return x.size < y.size;
                 }));
  for (Axis axis : llvm::drop_begin(axes, 2))
    copies *= axis.size;

  Value done;
  for (int64_t number : llvm::seq(copies)) {
    int64_t source = from.offset, target = to.offset;
    for (Axis axis : llvm::drop_begin(axes, 2)) {
      source += number % axis.size * axis.from;
      target += number % axis.size * axis.to;
      number /= axis.size;
    }
    done = tile::CopyOp::create(
        b, tile::BufferOp(from.buffer).getSymName(), source, axes[1].from,
        tile::BufferOp(to.buffer).getSymName(), target, axes[1].to, width,
        axes[1].size, after && !done ? ValueRange(after) : ValueRange());
  }
  return done;
}

Value Transfer::emit(Value after) {
  for (const auto &[part, run] : packs)
    copy(part, run, after);
  Value done = tile::TransferOp::create(
      b, first.getLoc(), b.getArrayAttr(sends), b.getArrayAttr(receives),
      after ? ValueRange(after) : ValueRange(), describe(first));
  for (const auto &[run, part] : unpacks)
    done = copy(run, part, nullptr);
  return done;
}
