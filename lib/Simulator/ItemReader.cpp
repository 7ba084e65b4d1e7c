//===- ItemReader.cpp - What each work item does, without values ----------===//

#include "ItemReader.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;

ItemReader::ItemReader(const Program &program, const Outline &outline,
                       const Launch &launch, int rank)
    : program(program), kernel(program.kernels[launch.kernel]),
      outline(outline), rank(rank) {
  for (int64_t value : kernel.getScalars(rank, launch.begin, launch.end))
    scalars.push_back({value});
}

llvm::Expected<bool> ItemReader::read(Item &item) {
  if (!std::exchange(hasStarted, true))
    if (Error error = run(outline.prologue))
      return error;
  for (;; ++queue, numRead = 0) {
    if (queue == kernel.queues.size())
      return false;
    item.number = scalars[kernel.queues[queue].begin].base + numRead++;
    if (item.number < scalars[kernel.queues[queue].end].base)
      break;
  }

  current = &item;
  item.queue = queue;
  item.crossings.clear();
  item.jointSteps.clear();
  item.strands.resize(outline.loops[queue].size());
  for (auto [loop, events] : llvm::zip(outline.loops[queue], item.strands)) {
    const Work &work = *loop.getIf<Work>();
    strand = &events;
    strand->clear();
    scalars[work.item] = {item.number};
    if (Error error = run(work.body))
      return error;
    if (Error error = close())
      return error;
  }
  return true;
}

Error ItemReader::run(const Code &code) {
  for (const Instruction &instruction : code) {
    // Most are arithmetic, which is worth a direct call.
    const auto *arithmetic = instruction.getIf<Arithmetic>();
    auto visit = [&](const auto &action) {
      return execute(instruction.op, action);
    };
    if (Error error = arithmetic ? visit(*arithmetic)
                                 : std::visit(visit, instruction.action))
      return error;
  }
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Affine scalars
//===----------------------------------------------------------------------===//

int64_t ItemReader::getConstant(Affine value) {
  if (value.slope != 0)
    steps = 1;
  return value.base;
}

ItemReader::Affine ItemReader::getMinimum(Affine a, Affine b) {
  if (std::tie(b.base, b.slope) < std::tie(a.base, a.slope))
    std::swap(a, b);
  if (a.slope > b.slope)
    limitSteps(((b.base - a.base) / (a.slope - b.slope)) + 1);
  return a;
}

void ItemReader::keepSign(Affine value) {
  if (value.base < 0)
    value = -value;
  if (value.base == 0)
    getConstant(value);
  else if (value.slope < 0)
    limitSteps(llvm::divideCeilSigned(value.base, -value.slope));
}

int64_t ItemReader::getSlope(const Arithmetic &arithmetic, Affine a, Affine b,
                             Affine c) {
  using Kind = Arithmetic::Kind;
  switch (arithmetic.kind) {
  case Kind::Copy:
    return a.slope;
  case Kind::Add:
    return a.slope + b.slope;
  case Kind::Sub:
    return a.slope - b.slope;
  case Kind::Mul: {
    if (b.slope != 0)
      std::swap(a, b);
    int64_t slope = 0;
    if (llvm::MulOverflow(a.slope, getConstant(b), slope))
      steps = 1;
    return slope;
  }
  case Kind::Div:
  case Kind::Rem: {
    int64_t divisor = getConstant(b);
    if (a.base < 0 || a.slope <= 0 || divisor <= 0)
      break;
    bool isDiv = arithmetic.kind == Kind::Div;
    if (a.slope % divisor == 0)
      return isDiv ? a.slope / divisor : 0;
    limitSteps(((divisor - 1 - (a.base % divisor)) / a.slope) + 1);
    return isDiv ? 0 : a.slope;
  }
  case Kind::Min:
    return getMinimum(a, b).slope;
  case Kind::Max:
    return getMaximum(a, b).slope;
  case Kind::Compare:
    // The signs of the operands decide an unsigned comparison.
    for (Affine value : {a - b, a, b})
      keepSign(value);
    return 0;
  case Kind::Select:
    return getConstant(a) ? b.slope : c.slope;
  case Kind::And:
  case Kind::Or:
  case Kind::Xor:
  case Kind::Other:
    break;
  }
  steps = 1;
  return 0;
}

int64_t ItemReader::getSafeSlope(const Arithmetic &arithmetic, Affine a,
                                 Affine b, Affine c, int64_t base) {
  // A value that wraps is not affine. Far smaller ones are safe to subtract.
  constexpr unsigned kSafeBits = 56;
  if (llvm::all_of(std::array{a.base, b.base, base}, llvm::isInt<kSafeBits>)) {
    int64_t slope = getSlope(arithmetic, a, b, c);
    int64_t rise = 0;
    if (!llvm::MulOverflow(slope, steps - 1, rise) &&
        llvm::isInt<kSafeBits>(rise) &&
        llvm::isIntN(arithmetic.bits, base + rise))
      return steps > 1 ? slope : 0;
  }
  steps = 1;
  return 0;
}

LLVM_ATTRIBUTE_ALWAYS_INLINE Error
ItemReader::execute(Operation *op, const Arithmetic &arithmetic) {
  Affine a = scalars[arithmetic.operands[0]];
  Affine b = scalars[arithmetic.operands[1]];
  Affine c = scalars[arithmetic.operands[2]];
  std::optional<int64_t> base = arithmetic.apply(a.base, b.base, c.base);
  if (!base)
    return makeError(op, "divides by zero");
  bool isConstant =
      steps == 1 || (a.slope == 0 && b.slope == 0 && c.slope == 0);
  scalars[arithmetic.result] = {
      *base, isConstant ? 0 : getSafeSlope(arithmetic, a, b, c, *base)};
  return Error::success();
}

Error ItemReader::execute(Operation *op, const Lookup &lookup) {
  int64_t index = getConstant(scalars[lookup.index]);
  if (Error error = checkLookup(op, lookup, index))
    return error;
  scalars[lookup.result] = {lookup.table[index]};
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

Error ItemReader::execute(Operation *op, const Loop &loop) {
  int64_t end = scalars[loop.end].base;
  int64_t step = scalars[loop.step].base;
  if (Error error = checkLoopStep(op, step))
    return error;
  if (Error error = close())
    return error;
  bool isSimple = outline.simpleLoops.contains(op);
  for (int64_t index = scalars[loop.begin].base; index < end;) {
    steps = isSimple ? llvm::divideCeilSigned(end - index, step) : 1;
    scalars[loop.index] = {index, steps > 1 ? step : 0};
    if (Error error = run(loop.body))
      return error;
    if (Error error = close())
      return error;
    index += std::exchange(steps, 1) * step;
  }
  return Error::success();
}

Error ItemReader::execute(Operation *, const Branch &branch) {
  return run(getConstant(scalars[branch.condition]) ? branch.thenCode
                                                    : branch.elseCode);
}

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

Error ItemReader::addSingle(Event event) {
  steps = 1;
  opened.emplace_back(std::move(event));
  return Error::success();
}

void ItemReader::openJointStep(Operation *op, std::array<Affine, 3> corner) {
  if (kernel.queues[queue].isPaired && !isTiming())
    openedJointSteps.emplace_back(op, corner);
}

Error ItemReader::execute(Operation *op, const Arrive &arrive) {
  openJointStep(op, {});
  opened.emplace_back(Event{op, Arrived{arrive.barriers, arrive.warps}});
  return Error::success();
}

Error ItemReader::execute(Operation *op, const Await &await) {
  opened.emplace_back(Event{op, Awaited{await.barriers}});
  return Error::success();
}

Error ItemReader::execute(Operation *op, const Fence &fence) {
  return addSingle({op, fence});
}

Error ItemReader::execute(Operation *op, const Signal &signal) {
  int64_t owner = scalars[signal.owner].base;
  int64_t index = scalars[signal.index].base;
  if (Error error = program.checkSignal(op, signal, rank, owner, index))
    return error;
  return addSingle(
      {op, Signalled{signal.flags, static_cast<int>(owner), index}});
}

Error ItemReader::execute(Operation *op, const Wait &wait) {
  Waited waited{&wait, {scalars[wait.first].base}};
  for (ScalarRegister count : wait.counts)
    waited.box.push_back(scalars[count].base);
  return addSingle({op, std::move(waited)});
}

Error ItemReader::close() {
  for (auto &entry : opened) {
    if (const auto *access = std::get_if<OpenAccess>(&entry)) {
      if (Error error = close(*access))
        return error;
      continue;
    }
    Event &event = strand->emplace_back(std::get<Event>(std::move(entry)));
    std::visit(
        [&](auto &action) {
          if constexpr (requires { action.times; })
            action.times = steps;
        },
        event.action);
  }
  opened.clear();

  for (int64_t step : llvm::seq(openedJointSteps.empty() ? 0 : steps)) {
    for (auto [op, corner] : openedJointSteps) {
      JointStep &joint = current->jointSteps.emplace_back(JointStep{op});
      for (auto [known, value] : llvm::zip_equal(joint.corner, corner))
        known = value.base + (value.slope * step);
    }
  }
  openedJointSteps.clear();
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Accesses
//===----------------------------------------------------------------------===//

Error ItemReader::addMoved(Operation *op, unsigned buffer, int64_t elements) {
  int64_t bytes = elements * program.buffers[buffer].getElementBytes();
  opened.emplace_back(Event{op, Moved{buffer, rank, bytes}});
  return Error::success();
}

Error ItemReader::execute(Operation *op, const Access &access) {
  if (access.isAnywhere && isTiming())
    return addMoved(op, access.buffer, access.rows * access.columns);
  if (access.isAnywhere)
    return openRange(op, false, access.buffer, {0},
                     {program.buffers[access.buffer].size});
  return open({op, access}, scalars[access.offset],
              {scalars[access.rowBegin], scalars[access.rowEnd],
               scalars[access.columnBegin], scalars[access.columnEnd]});
}

Error ItemReader::execute(Operation *op, const IndexedAccess &access) {
  if (isTiming())
    return addMoved(op, access.buffer, access.rows * access.columns);
  return openRange(op, access.isWrite, access.buffer, scalars[access.begin],
                   scalars[access.end]);
}

Error ItemReader::openRange(Operation *op, bool isWrite, unsigned buffer,
                            Affine begin, Affine end, const AsyncCopy *copy) {
  // One row, which only the end of the range clips.
  Access access{isWrite, buffer, 0, 1, int64_t{1} << 55, 0, 1, 1};
  access.owner = Kernel::kRank;
  return open({op, access, copy}, begin, {{{0}, {1}, {0}, end - begin}});
}

Error ItemReader::execute(Operation *op, const AsyncCopy &copy) {
  if (copy.isMulticast && (copy.isAnywhere || copy.endsWithItem))
    return makeError(op, "expected a multicast that does not depend on data");
  if (copy.isMulticast)
    openJointStep(
        op, {scalars[copy.batch], scalars[copy.row], scalars[copy.column]});
  if (copy.isAnywhere && isTiming())
    return addMoved(op, copy.buffer,
                    copy.height * kernel.shared[copy.shared].columns);
  if (copy.isAnywhere)
    return openRange(op, false, copy.buffer, {0},
                     {program.buffers[copy.buffer].size}, &copy);
  int64_t batch = getConstant(scalars[copy.batch]);
  if (batch < 0 || batch >= copy.batches)
    return Error::success();
  Affine row = scalars[copy.row];
  Affine column = scalars[copy.column];
  if (Error error = checkCopyColumn(op, copy, column.base))
    return error;
  if (column.slope % copy.alignment != 0)
    steps = 1;
  const Kernel::Shared &slots = kernel.shared[copy.shared];
  Access access{false,         copy.buffer, 0, copy.height,
                slots.columns, copy.pitch,  1, 1};
  access.owner = Kernel::kRank;
  return open(
      {op, access, &copy},
      Affine{copy.offset + (batch * copy.batchPitch)} + (row * copy.pitch) +
          column,
      {-row, Affine{copy.rows} - row, -column, Affine{copy.columns} - column});
}

Error ItemReader::open(OpenAccess &&open, Affine offset,
                       std::array<Affine, 4> bounds) {
  const Access &access = open.access;
  auto clip = [&](Affine begin, Affine end, int64_t size) {
    if (begin.slope == 0 && end.slope == 0) {
      int64_t first = std::max<int64_t>(begin.base, 0);
      return std::pair(first,
                       std::max<int64_t>(std::min(end.base, size) - first, 0));
    }
    begin = getMaximum(begin, {0});
    int64_t count =
        getConstant(getMaximum(getMinimum(end, {size}) - begin, {0}));
    return std::pair(count > 0 ? getConstant(begin) : 0, count);
  };
  auto [firstRow, rows] = clip(bounds[0], bounds[1], access.rows);
  auto [firstColumn, columns] = clip(bounds[2], bounds[3], access.columns);
  open.window = {offset.base, firstRow, rows, firstColumn, columns};
  if (open.window.isEmpty())
    return Error::success();

  int64_t owner = getConstant(scalars[access.owner]);
  if (Error error = program.checkBuffer(open.op, access.buffer, rank, owner))
    return error;
  if (offset.slope != 0 && offset.slope % access.vector != 0)
    steps = 1;
  open.owner = static_cast<int>(owner);
  open.offsetSlope = offset.slope;
  // A single step is final.
  if (steps == 1 && opened.empty())
    return close(open);
  opened.emplace_back(open);
  return Error::success();
}

Error ItemReader::close(const OpenAccess &open) {
  const Access &access = open.access;
  Window last = open.window;
  last.offset += open.offsetSlope * (steps - 1);
  if (Error error = program.checkWindow(open.op, access, open.window))
    return error;
  if (last.offset != open.window.offset)
    if (Error error = program.checkWindow(open.op, access, last))
      return error;

  const Buffer &buffer = program.buffers[access.buffer];
  int64_t bytes = buffer.getElementBytes();
  if (isTiming())
    strand->push_back(
        {open.op, Moved{access.buffer, open.owner,
                        last.rows * last.columns * bytes, steps}});
  if (isTiming() || buffer.space == tile::Space::Argument)
    return Error::success();
  if (open.owner != rank)
    current->crossings.emplace_back(access.isWrite ? open.owner : rank,
                                    steps * last.rows * last.columns * bytes);

  int64_t first = open.window.offset + (last.firstRow * access.rowStride) +
                  (last.firstColumn * access.columnStride);
  Touched touched{access.buffer, open.owner, access.isWrite};
  if (open.copy) {
    touched.barriers = open.copy->barriers;
    touched.endsWithItem = open.copy->endsWithItem;
  }
  forEachRectangle(buffer.getStart() + (first * bytes), bytes,
                   {{access.columnStride * bytes, last.columns},
                    {access.rowStride * bytes, last.rows},
                    {open.offsetSlope * bytes, steps}},
                   [&](const Rectangle &rectangle) {
                     touched.bytes = rectangle;
                     addTouched(open.op, touched);
                   });
  return Error::success();
}

void ItemReader::addTouched(Operation *op, const Touched &touched) {
  // An unrolled loop leaves neighbours, with a few other accesses in between.
  constexpr size_t kLookBack = 16;
  for (Event &event :
       llvm::reverse(MutableArrayRef(*strand).take_back(kLookBack))) {
    auto *earlier = std::get_if<Touched>(&event.action);
    if (!earlier)
      break;
    if (earlier->buffer == touched.buffer && earlier->owner == touched.owner &&
        earlier->isWrite == touched.isWrite &&
        isa<tile::ScatterOp>(event.op) == isa<tile::ScatterOp>(op) &&
        earlier->barriers == touched.barriers &&
        earlier->bytes.tryAbsorb(touched.bytes))
      return;
  }
  strand->push_back({op, touched});
}
