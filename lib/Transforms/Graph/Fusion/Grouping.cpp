//===- Grouping.cpp - Which ops share a phase -----------------------------===//

#include "Grouping.h"

#include "../Simplify/Simplify.h"
#include "Recipe.h"
#include "Results.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"
#include "pkb/Rounding.h"

#include "mlir/IR/TypeUtilities.h"

#include <map>

using namespace mlir;
using namespace mlir::pkb;

static bool splitsAxis(Operation *op) {
  auto view = dyn_cast<ViewOp>(op);
  return view && llvm::any_of(view.getAxes(), [&](int64_t axis) {
           return axis >= 0 && llvm::count(view.getAxes(), axis) > 1;
         });
}

static bool isLocalSend(Operation *op) {
  auto send = dyn_cast<SendOp>(op);
  return send && send.isLocal();
}

namespace {
struct Pin {
  Group *group;
  Frame frame;
};

class Grouper {
public:
  Grouper(func::FuncOp function, bool fuse);

  SmallVector<Group, 0> run();

private:
  void visit(Operation *op);
  void visitLayout(Operation *op);
  void visitPointwise(Operation *op);
  void visitAnchor(Operation *op, const Loop &loop);
  /// `sink` is the use of a send or the return, and `use` that of the root.
  void visitSink(OpOperand &sink, OpOperand &use);
  /// Its uses are all sinks, of which one phase writes the updates for both.
  void visitOverwrite(OverwriteOp overwrite);
  /// The group and the frame for the root of a sink, and the `uses` that follow
  /// it in memory.
  Pin placeRoot(ArrayRef<OpOperand *> uses, const Ranks &ranks, bool isSent);
  void addSink(OpOperand &sink, const Pin &root);

  /// Expects an op whose operands all float.
  Recipe describe(Operation *op) const;
  /// Lets the result of such an op float too, if it is cheap enough.
  void release(Operation *op);

  /// The group for an op that needs `loop`, and its operands `uses` in `frame`.
  /// If one of them cannot come along, stores it and returns null.
  Group *tryToPlace(Loop loop, ArrayRef<OpOperand *> uses, const Frame &frame);
  /// Joins `group` with those that load what `loads` holds.
  Group *share(Group *group, ArrayRef<Value> loads);

  /// Makes `use` read from memory. `--explain` gives the `reason`.
  void store(OpOperand &use, StringRef reason);
  /// The receive from a local channel that `value` is sent into.
  Value passThroughChannel(Value value, StringRef reason);

  /// Lets all users of a value share the channel that it was staged in.
  void adopt(ReceiveOp receive);

  const Pin *getPin(Value value);
  /// Whether `op` would do better to read `use` from memory than to join it.
  bool staysApart(OpOperand &use);

  func::FuncOp function;
  bool fuse;
  Demand demand;
  std::deque<Group> groups;
  int64_t time = 0;
  /// Without fusion, the origin of the op in hand.
  const void *origin = nullptr;

  DenseMap<Value, Recipe> floating;
  DenseMap<Value, Pin> pinned;
  DenseMap<Value, Value> stored;
  /// The copy of an op that reads its operand from memory.
  DenseMap<Operation *, Value> repeated;
  /// The level from which each channel can be read.
  DenseMap<Value, int64_t> arrivals;
  /// The latest group to load each tensor, and to reduce at each level.
  DenseMap<std::pair<Value, const void *>, Group *> readers;
  std::map<std::pair<int64_t, SmallVector<int64_t, 4>>, Group *> reducers;
  /// The latest group to multiply each tensor in groups.
  DenseMap<Value, Group *> multipliers;
  /// The pointwise ops that lead to a reduction through pointwise ops alone,
  /// none of which is stored anyway.
  DenseSet<Operation *> reduced;
  /// The layout ops that only say where an operand lies in memory.
  DenseSet<Operation *> addresses;
  /// The ops that lead only to masks of attention.
  DenseSet<Operation *> masks;
};
} // namespace

static Group *resolve(Group *group) {
  while (group && group->successor)
    group = group->successor;
  return group;
}

Grouper::Grouper(func::FuncOp function, bool fuse)
    : function(function), fuse(fuse), demand(function) {
  for (Operation &op : llvm::reverse(function.front())) {
    if (isPointwise(&op) && llvm::none_of(op.getUsers(), isLocalSend) &&
        llvm::any_of(op.getUsers(), [&](Operation *user) {
          return isa<ReduceAxisOp>(user) || needsWholeRows(user) ||
                 reduced.contains(user);
        }))
      reduced.insert(&op);
    if (isa<ViewOp, ReshapeOp>(op) &&
        llvm::all_of(op.getUses(), [&](OpOperand &use) {
          return readsFromMemory(use) || addresses.contains(use.getOwner());
        }))
      addresses.insert(&op);
    if ((isPointwise(&op) || isa<ViewOp>(op)) &&
        llvm::all_of(op.getUses(), [&](OpOperand &use) {
          auto attend = dyn_cast<AttendOp>(use.getOwner());
          return attend ? attend.isMask(use) : masks.contains(use.getOwner());
        }))
      masks.insert(&op);
  }
  for (Value argument : function.getArguments())
    floating[argument] = Recipe::load(argument, 1);
}

const Pin *Grouper::getPin(Value value) {
  auto found = pinned.find(value);
  if (found == pinned.end())
    return nullptr;
  found->second.group = resolve(found->second.group);
  return &found->second;
}

//===----------------------------------------------------------------------===//
// Groups
//===----------------------------------------------------------------------===//

static void merge(Group *kept, Group *other) {
  kept->sinks.append(std::exchange(other->sinks, {}));
  other->successor = kept;
}

Group *Grouper::tryToPlace(Loop loop, ArrayRef<OpOperand *> uses,
                           const Frame &frame) {
  SmallVector<OpOperand *> pinnedUses;
  for (OpOperand *use : uses) {
    if (getPin(use->get())) {
      pinnedUses.push_back(use);
      continue;
    }
    const Recipe &recipe = floating.at(use->get());
    loop.level = std::max(loop.level, recipe.level);
    loop.ops += recipe.ops;
    if (!readsFromMemory(*use) &&
        llvm::product_of(getShape(use->get())) == llvm::product_of(loop.domain))
      loop.loads.insert_range(recipe.loads);
  }
  SmallVector<Value> loads(loop.loads.getArrayRef());
  // A root, or the next term of a sum, adds too little to be refused.
  bool isSlight = loop.ops == 0;

  // The latest group comes first, as it alone can wait for the others.
  auto getOrder = [&](OpOperand *use) {
    return std::pair(-getPin(use->get())->group->loop.level,
                     use->getOperandNumber());
  };
  llvm::sort(pinnedUses, [&](OpOperand *a, OpOperand *b) {
    return getOrder(a) < getOrder(b);
  });
  SetVector<Group *> homes;
  for (OpOperand *use : pinnedUses) {
    const Pin *pin = getPin(use->get());
    std::optional<Loop> both =
        homes.insert(pin->group) ? pin->group->loop.join(loop) : loop;
    if (pin->frame != frame || !both || !(isSlight || both->fits())) {
      store(*use, pin->frame != frame || !both
                      ? "its user runs in other tiles, or later"
                      : "one phase would hold too much");
      return nullptr;
    }
    loop = *both;
  }

  Group *group =
      homes.empty() ? &groups.emplace_back(loop) : homes.pop_back_val();
  group->loop = loop;
  for (Group *other : homes)
    merge(group, other);
  return share(group, loads);
}

Group *Grouper::share(Group *group, ArrayRef<Value> loads) {
  auto tryToJoin = [&](Group *&slot) {
    Group *other = resolve(std::exchange(slot, group));
    if (!other || other == group ||
        other->loop.multiplies() != group->loop.multiplies())
      return;
    std::optional<Loop> both = group->loop.join(other->loop);
    if (both && both->fits()) {
      group->loop = *both;
      merge(group, other);
    }
  };
  if (group->loop.multiplies()) {
    // An expert's gate and up weights meet the same tokens, as do their
    // gradients.
    if (GemmOp gemm = group->loop.gemm; gemm && gemm.getEnds() && fuse)
      for (Value factor : {gemm.getLhs(), gemm.getRhs()})
        tryToJoin(multipliers[getBase(factor)]);
    return group;
  }
  for (Value load : loads)
    tryToJoin(readers[{load, origin}]);
  // Reductions that are ready together are mostly small, and would take turns.
  if (group->loop.reduces() && fuse)
    tryToJoin(reducers[{group->loop.level, group->loop.domain}]);
  return group;
}

//===----------------------------------------------------------------------===//
// Storing
//===----------------------------------------------------------------------===//

/// Whether `op` makes its operand larger, or else only renames its elements.
/// One function of a widened float also costs less than the bytes that it would
/// add.
static bool isBetterRepeated(Operation *op) {
  if (isa<math::MathDialect>(op->getDialect()))
    return op->getNumOperands() == 1 && !op->hasAttr(kPreciseAttrName) &&
           getElementTypeOrSelf(op->getResult(0)).isF32() &&
           op->getOperand(0).getDefiningOp<arith::ExtFOp>();
  return isa<ViewOp, arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(op);
}

void Grouper::store(OpOperand &use, StringRef reason) {
  Operation *op = use.get().getDefiningOp();
  if (!isBetterRepeated(op) || !getPin(op->getOperand(0)))
    return use.set(passThroughChannel(use.get(), reason));

  if (!repeated.contains(op)) {
    Operation *again = OpBuilder(op->getNextNode()).clone(*op);
    demand.add(again, demand.of(op));
    store(again->getOpOperand(0), reason);
    floating[again->getResult(0)] = describe(again);
    repeated[op] = again->getResult(0);
  }
  use.set(repeated[op]);
}

Value Grouper::passThroughChannel(Value value, StringRef reason) {
  if (Value receive = stored.lookup(value))
    return receive;
  Operation *op = value.getDefiningOp();
  OpBuilder builder(op->getNextNode());
  auto send = SendOp::create(builder, op->getLoc(), value, reason);
  auto receive = ReceiveOp::create(builder, op->getLoc(), send.getChannel());
  demand.add(send, demand.of(op));
  demand.add(receive, demand.of(op));
  visitSink(send.getInputMutable(), send.getInputMutable());
  floating[receive] = describe(receive);
  return stored[value] = receive;
}

bool Grouper::staysApart(OpOperand &use) {
  Operation *source = use.get().getDefiningOp(), *user = use.getOwner();
  if (!source || !isTensor(use.get()))
    return false;
  const Pin *pin = getPin(use.get());
  if (!fuse) {
    auto receive = dyn_cast<ReceiveOp>(source);
    bool doesWork = pin || isPointwise(source) ||
                    (receive && !receive.getSender().isLocal());
    bool onlyKeeps = isa<func::ReturnOp>(user) || isLocalSend(user);
    auto gemm = dyn_cast<GemmOp>(user);
    return doesWork && !onlyKeeps && !(gemm && gemm.getPlus() == use.get()) &&
           Origin(source).identity != Origin(user).identity;
  }
  // A put joins the warps, which may not agree on their bands after a failure.
  if (pin && isa<PutSortedOp>(user) && pin->group->loop.gemm &&
      pin->group->loop.gemm.getEnds())
    return true;
  // A product on its way to a reduction is stored before it fans out or grows.
  return pin && pin->group->loop.multiplies() && reduced.contains(user) &&
         !widensSums(user) &&
         (stored.contains(use.get()) ||
          llvm::count_if(use.get().getUses(),
                         [&](OpOperand &other) {
                           return !isa<func::ReturnOp>(other.getOwner());
                         }) > 1 ||
          getMoveCost(user->getResult(0)) > getMoveCost(use.get()));
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

Recipe Grouper::describe(Operation *op) const {
  if (auto receive = dyn_cast<ReceiveOp>(op)) {
    SendOp send = receive.getSender();
    Recipe recipe =
        Recipe::load(receive, send.sums() ? send.getGroupSize() : 1);
    for (Value channel : receive.getChannels())
      recipe.level = std::max(recipe.level, arrivals.lookup(channel));
    return recipe;
  }
  Recipe recipe;
  for (Value operand : op->getOperands())
    if (isTensor(operand))
      recipe.add(floating.at(operand));
  recipe.apply(op);
  return recipe;
}

void Grouper::release(Operation *op) {
  Value result = op->getResult(0);
  Recipe recipe = describe(op);
  floating[result] = recipe;
  if (!isTensor(result) || recipe.isWorthRepeating(result))
    return;
  // To store such a mask would take memory in the square of the tokens.
  if (masks.contains(op) && recipe.loads.empty() && recipe.mayFloat())
    return;

  Loop loop(getShape(result), demand.of(op));
  loop.level = recipe.level;
  loop.ops = recipe.ops;
  loop.loads = recipe.loads;
  pinned[result] = {
      share(&groups.emplace_back(loop), recipe.loads.getArrayRef()),
      getWholeFrame(loop.domain)};
}

void Grouper::visitLayout(Operation *op) {
  auto view = dyn_cast<ViewOp>(op);
  if (const Pin *pin = view ? getPin(view.getSource()) : nullptr) {
    std::optional<Frame> frame = pin->group->loop.follow(view, pin->frame);
    if (frame && pin->group->loop.ranks == demand.of(op)) {
      Pin same{pin->group, *frame};
      pinned[view] = same;
      return;
    }
  }
  for (OpOperand &use : op->getOpOperands()) {
    // What is stored for a reshape must lie in memory in its own order.
    if (isa<ReshapeOp>(op) &&
        (getPin(use.get()) || !floating.at(use.get()).isDense))
      use.set(passThroughChannel(use.get(), "no strides describe its reshape"));
    if (getPin(use.get()))
      store(use, "a layout op reads it in other tiles than it is computed in");
    const Recipe &recipe = floating.at(use.get());
    if (splitsAxis(op) && recipe.hasConcat)
      store(use, "no strides describe its reshape");
    else if (repeatsRows(op) && !recipe.isWorthBroadcasting(view))
      store(use, "a broadcast would compute it many times");
  }
  release(op);
}

static SmallVector<OpOperand *> getTensorOperands(Operation *op) {
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : op->getOpOperands())
    if (isTensor(use.get()))
      uses.push_back(&use);
  return uses;
}

void Grouper::visitPointwise(Operation *op) {
  SmallVector<OpOperand *> uses = getTensorOperands(op);
  while (true) {
    const Pin *latest = nullptr;
    for (OpOperand *use : uses)
      if (const Pin *pin = getPin(use->get()))
        if (!latest || pin->group->loop.level > latest->group->loop.level)
          latest = pin;
    if (!latest)
      return release(op);

    Frame frame = latest->frame;
    Loop loop(latest->group->loop.domain, demand.of(op));
    loop.ops = 1;
    if (Group *group = tryToPlace(loop, uses, frame)) {
      pinned[op->getResult(0)] = {group, frame};
      return;
    }
  }
}

void Grouper::visitAnchor(Operation *op, const Loop &loop) {
  SmallVector<OpOperand *> uses = getTensorOperands(op);
  for (OpOperand *use : uses)
    if ((readsFromMemory(*use) || isa<AttendOp>(op)) && getPin(use->get()))
      store(*use, "its user reads it from memory");
  Group *group = nullptr;
  while (!group)
    group = tryToPlace(loop, uses, getWholeFrame(loop.domain));
  for (Value result : op->getResults())
    pinned[result] = {group, getWholeFrame(getShape(result))};

  // An item holds only its own chunk's result.
  if (loop.chunks[0] || loop.chunks[1])
    for (OpOperand *use :
         llvm::to_vector(llvm::make_pointer_range(op->getUses())))
      store(*use, "a long reduction has two stages");
}

Pin Grouper::placeRoot(ArrayRef<OpOperand *> uses, const Ranks &ranks,
                       bool isSent) {
  while (true) {
    Value root = uses.front()->get();
    const Pin *pin = getPin(root);
    Loop loop(pin ? pin->group->loop.domain : getShape(root), ranks);
    Frame frame = pin ? pin->frame : getWholeFrame(loop.domain);
    loop.roots = 1;
    // Sharing a load is no reason to send later.
    loop.isSealed = isSent && !pin;
    if (Group *group = tryToPlace(loop, uses, frame))
      return {group, frame};
  }
}

void Grouper::addSink(OpOperand &sink, const Pin &root) {
  root.group->sinks.push_back({&sink, root.frame, time++});
  if (auto send = dyn_cast<SendOp>(sink.getOwner())) {
    root.group->loop.isSealed = true;
    arrivals[send.getChannel()] = root.group->loop.level + 1;
  }
}

void Grouper::visitSink(OpOperand &sink, OpOperand &use) {
  addSink(sink, placeRoot(&use, demand.of(sink), isa<SendOp>(sink.getOwner())));
}

void Grouper::visitOverwrite(OverwriteOp overwrite) {
  Pin root = placeRoot(
      {&overwrite.getUpdatesMutable(), &overwrite.getIndicesMutable()},
      demand.of(overwrite), !overwrite->hasOneUse());
  for (OpOperand &sink : overwrite->getUses())
    addSink(sink, root);
}

/// Whether `sink` takes what visitOverwrite has dealt with.
static bool isOverwritten(OpOperand &sink) {
  return sink.get().getDefiningOp<OverwriteOp>();
}

void Grouper::visit(Operation *op) {
  if (addresses.contains(op)) {
    floating[op->getResult(0)] = describe(op);
    return;
  }
  if (isa<SendOp>(op) && isOverwritten(op->getOpOperand(0)))
    return;
  origin = fuse ? nullptr : Origin(op).identity;
  for (OpOperand &use : op->getOpOperands())
    if (staysApart(use))
      store(use,
            fuse ? "a GEMM's tile holds no whole row or column" : "--no-fuse");

  if (auto send = dyn_cast<SendOp>(op))
    visitSink(send.getInputMutable(), send.getInputMutable());
  else if (auto overwrite = dyn_cast<OverwriteOp>(op))
    visitOverwrite(overwrite);
  else if (std::optional<Loop> loop = Loop::ofAnchor(op, demand.of(op)))
    visitAnchor(op, *loop);
  else if (isPointwise(op))
    visitPointwise(op);
  else if (isa<ReshapeOp, ShardOp, tensor::ConcatOp, ViewOp>(op))
    visitLayout(op);
  else
    release(op);
  if (auto receive = dyn_cast<ReceiveOp>(op))
    adopt(receive);
}

void Grouper::adopt(ReceiveOp receive) {
  SendOp send = receive.getSender();
  Value value = send.getInput();
  // TMA has odd rows padded, which a reshape could not read.
  bool isDense = getShape(value).size() < 2 ||
                 getShape(value).back() % getRowAlignment(value) == 0;
  Operation *source = value.getDefiningOp();
  if (!send.isLocal() || !isDense || !source || !send->hasOneUse() ||
      demand.of(receive) != demand.of(source) ||
      !stored.try_emplace(value, receive).second)
    return;
  send->moveAfter(source);
  receive->moveAfter(send);
}

/// Large leaves come last, with the ops that only they need. Those can then
/// join the phases of later ops, as a recomputed activation does its
/// gradient's.
static SmallVector<Operation *> orderVisits(Block &body) {
  SetVector<Operation *> late;
  for (Operation &op : llvm::reverse(body)) {
    auto gemm = dyn_cast<GemmOp>(op);
    bool prepares = isPointwise(&op) || isLocalSend(&op) ||
                    isa<ViewOp, ReshapeOp, ReceiveOp>(op);
    if (gemm ? isLargeLeaf(gemm) && !gemm.getPlus() && !gemm.getEnds()
             : prepares && !op.use_empty() &&
                   llvm::all_of(op.getUsers(), [&](Operation *user) {
                     return late.contains(user);
                   }))
      late.insert(&op);
  }
  SmallVector<Operation *> ops;
  for (Operation &op : body.without_terminator())
    if (!late.contains(&op))
      ops.push_back(&op);
  llvm::append_range(ops, llvm::reverse(late));
  return ops;
}

SmallVector<Group, 0> Grouper::run() {
  Block &body = function.front();
  for (Operation *op : orderVisits(body))
    if (demand.of(op).any() && !renamesResult(op))
      visit(op);
  for (OpOperand &sink : body.getTerminator()->getOpOperands()) {
    Operation *op = sink.get().getDefiningOp();
    origin = fuse ? nullptr : &sink;
    if (!isOverwritten(sink))
      visitSink(sink, renamesResult(op) ? op->getOpOperand(0) : sink);
  }

  SmallVector<Group, 0> result;
  for (Group &group : groups) {
    llvm::sort(group.sinks, [](const Group::Sink &a, const Group::Sink &b) {
      return a.time < b.time;
    });
    if (!group.sinks.empty())
      result.push_back(std::move(group));
  }
  llvm::sort(result, [](const Group &a, const Group &b) {
    return a.sinks.front().time < b.sinks.front().time;
  });
  return result;
}

SmallVector<Group, 0> pkb::groupOps(func::FuncOp function, bool fuse) {
  separateReshapedResults(function);
  return Grouper(function, fuse).run();
}
