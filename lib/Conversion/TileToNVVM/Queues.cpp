//===- Queues.cpp - Loops over a block's work items -----------------------===//
//
// A role claims items by drawing tickets from a counter. Queues that it claims
// one after another share a counter, and their items are numbered through:
//
//   tickets   0 1 2 | 3 | 4 5 | 6 7 ...
//   queue       a     b    c    none
//
// So the ticket that ends one loop is an item of a later one, and a block pays
// one round trip for each item and one for all its queues together.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"
#include "RepeatedWaits.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

/// How many steps of a GEMM pass while a ticket is on its way.
constexpr int64_t kStepsOfAClaim = 4;

Int KernelLowering::getCounterIndex(QueueOp queue) {
  auto queues = kernel.getOps<QueueOp>();
  return 1 + std::distance(queues.begin(), llvm::find(queues, queue));
}

Value KernelLowering::getTicketWord(RoleOp owner) {
  return getShared(owner.getScratchAttr()[0] + ScratchLayout::kTicketOffset);
}

/// A lone role draws its first ticket together with the loads of the state.
WorkOp KernelLowering::findLoopToClaimAtStart() {
  if (roles.size() != 1)
    return nullptr;
  for (Operation &op : *roles.front().getBody()) {
    if (auto loop = dyn_cast<WorkOp>(op))
      return claimsItems(loop) ? loop : nullptr;
    if (!isPure(&op))
      break;
  }
  return nullptr;
}

Int KernelLowering::drawTicket(Int counter) {
  syncRole();
  onLeader([&] {
    // A lone role's last ticket also says that its block is done.
    if (roles.size() == 1)
      releaseIfUnhealthy();
    Int ticket = update(LLVM::AtomicBinOp::add, getCounter(counter), i32(1));
    LLVM::StoreOp::create(*this, i32(ticket), getTicketWord(role));
  });
  syncRole();
  return getUniform(
      LLVM::LoadOp::create(*this, getI32Type(), getTicketWord(role)));
}

/// The loop of copies that ends an item of a load role, if it is long enough to
/// hide a claim.
static scf::ForOp findLastLoads(WorkOp work) {
  if (work.getParentOp().getKind() != RoleKind::Load ||
      work.getParentOp().getWarps() != 1)
    return nullptr;
  auto loops = llvm::to_vector(work.getOps<scf::ForOp>());
  if (loops.empty())
    return nullptr;
  auto steps = loops.back().getStaticTripCount();
  return steps && steps->sgt(2 * kStepsOfAClaim) ? loops.back() : nullptr;
}

/// A claim and then a wait for flags take longer than the stages last that are
/// still full. So the role asks for its ticket a few steps before it needs it.
/// The loop is cut there, since a later turn of it would wait for the answer.
void KernelLowering::lowerLastLoads(Operation &loop) {
  auto source = cast<scf::ForOp>(loop);
  Value cut = i32(getInt(source.getUpperBound()) -
                  getInt(source.getStep()) * kStepsOfAClaim);
  auto front = cast<scf::ForOp>(lowerUpstream(loop));
  front.setUpperBound(cut);
  // ptxas would pool an addition over the warp, and wait to share it out. It
  // leaves an increment alone, if that has a bound.
  claims->asked = replaceIf(equal(lane, 0), i32(0), [&] {
    return Values{i32(update(LLVM::AtomicBinOp::uinc_wrap,
                             getCounter(claims->counter), i32(INT32_MAX)))};
  })[0];
  auto back = cast<scf::ForOp>(lowerUpstream(loop));
  back.setLowerBound(cut);
  back.getInitArgsMutable().assign(front.getResults());
}

/// A lone role's blocks tell from their last tickets which of them ends last.
void KernelLowering::lower(CloseOp) {
  if (claims && roles.size() > 1)
    onLeader([&] {
      update(LLVM::AtomicBinOp::umax, getCounter(claims->counter),
             i32(claims->end));
    });
}

void KernelLowering::lower(WorkOp op) {
  auto queue = op.getQueue().getDefiningOp<QueueOp>();
  Int begin = getInt(queue.getBegin()), end = getInt(queue.getEnd());
  // A ticket for a pair of items has a counter of its own.
  bool claimsPairs = claimsItems(op) && queue.getPaired();
  if (!claimsItems(op) || claimsPairs) {
    claims.reset();
  } else if (!claims) {
    Int counter = getCounterIndex(queue);
    claims = {counter, 0,
              op == findLoopToClaimAtStart()
                  ? wrap(LLVM::LoadOp::create(*this, getI32Type(),
                                              getTicketWord(role)))
                  : drawTicket(counter)};
  }

  // Besides the op's own values, the loop carries how many items it has had,
  // and the next ticket or strided item. It passes the item to its body last.
  constexpr size_t kOwnValues = 2;
  Values inits{i32(0), i32(claims ? claims->ticket : begin + getBlock())};
  for (Value init : op.getInits())
    inits.push_back(get(init));
  SmallVector<Type> types(inits.size() + 1, getI32Type());

  auto take = [&](OpBuilder &, Location, ValueRange carried) {
    Int turn = wrap(carried[0]), item = wrap(carried[1]);
    Values passed(carried);
    if (claimsPairs) {
      Int ticket = item;
      item = begin + claimOfPair(queue, turn, ticket);
      passed[1] = i32(ticket);
    } else if (claims) {
      item = begin + (item - claims->items);
    }
    if (isHandedOn(queue) && claimsItems(op))
      sendItem(queue, turn, item);
    else if (isHandedOn(queue))
      item = receiveItem(queue, turn);
    passed.push_back(i32(item));
    scf::ConditionOp::create(*this, less(item, end), passed);
  };
  auto work = [&](OpBuilder &, Location, ValueRange passed) {
    Block *body = op.getBody();
    mapping.map(body->getArgument(0), passed.back());
    mapping.map(body->getArguments().drop_front(),
                passed.drop_front(kOwnValues).drop_back());
    // A lone role's ticket also says that it has done its item.
    if (claims && roles.size() > 1)
      claims->lastLoads = findLastLoads(op);
    if (claims)
      claims->end = claims->items + (end - begin);
    repeatedWaits = findRepeatedWaits(op, members);
    itemsSoFar = wrap(passed[0]);
    lowerOps(*body);
    Int following = claimsPairs         ? wrap(passed[1])
                    : !claims           ? wrap(passed[1]) + getBlocks()
                    : claims->lastLoads ? getUniform(claims->asked)
                                        : drawTicket(claims->counter);
    Values next{i32(wrap(passed[0]) + 1), i32(following)};
    for (Value yielded : body->getTerminator()->getOperands())
      next.push_back(get(yielded));
    scf::YieldOp::create(*this, next);
  };
  auto loop = scf::WhileOp::create(*this, types, inits, take, work);
  mapping.map(op.getResults(),
              loop.getResults().drop_front(kOwnValues).drop_back());
  if (claims) {
    claims->items = claims->items + max(end - begin, 0);
    claims->ticket = wrap(loop.getResult(1));
  }
}
