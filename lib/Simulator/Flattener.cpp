//===- Flattener.cpp - Takes the data out of control flow -----------------===//

#include "Flattener.h"
#include "OpError.h"

#include "llvm/ADT/BitVector.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

namespace {
/// How a scalar's true value relates to what its register holds. The bits say
/// whether it may be less, and whether it may be more.
enum Known : uint8_t { Exact, AtMost, AtLeast, Unknown };

Known join(Known a, Known b) { return static_cast<Known>(a | b); }
bool allows(Known bound, Known a) { return join(bound, a) == bound; }
Known negate(Known a) {
  return a == AtMost || a == AtLeast ? static_cast<Known>(a ^ Unknown) : a;
}

class Flattener {
public:
  explicit Flattener(const Kernel &kernel)
      : known(kernel.constants.size()), causes(kernel.constants.size()),
        necessary(kernel.constants.size()), unpaired(kernel.barriers.size()) {}

  /// Flattens until loops have taught nothing new.
  Code run(const Code &code) {
    while (true) {
      auto before = std::pair(known, unpaired);
      obstacle = nullptr;
      Code result = flatten(code);
      if (before == std::pair(known, unpaired))
        return result;
    }
  }

  /// An op that synchronises, or not, depending on data.
  Operation *obstacle = nullptr;

private:
  Code flatten(const Code &code) {
    Code outer = std::exchange(flat, {});
    for (const Instruction &instruction : code)
      std::visit([&](const auto &action) { visit(instruction.op, action); },
                 instruction.action);
    return std::exchange(flat, std::move(outer));
  }

  /// Flattens a body that data may keep from running, or run again.
  Code flattenUncertain(Operation *parent, const Code &body) {
    walk(body, [&](const Instruction &inner) {
      if (isa<tile::FenceOp, tile::SignalOp, tile::WaitOp>(inner.op))
        obstacle = inner.op;
      if (const auto *arrive = inner.getIf<Arrive>())
        unpaired.set(arrive->barriers);
      if (const auto *await = inner.getIf<Await>())
        unpaired.set(await->barriers);
    });
    for (const Instruction &inner : body)
      if (const auto *move = inner.getIf<Arithmetic>();
          move && inner.op->hasTrait<OpTrait::IsTerminator>())
        learn(move->result, Unknown, parent);
    return flatten(body);
  }

  void inlineOnce(Operation *parent, const Code &body) {
    Code once = flattenUncertain(parent, body);
    llvm::move(once, std::back_inserter(flat));
  }

  Known of(ArrayRef<ScalarRegister> scalars) const {
    Known all = Exact;
    for (ScalarRegister scalar : scalars)
      all = join(all, known[scalar]);
    return all;
  }

  void learn(ScalarRegister scalar, Known what, Operation *cause) {
    if (what != Exact && !causes[scalar])
      causes[scalar] = cause;
    known[scalar] = join(known[scalar], what);
  }

  void require(ArrayRef<ScalarRegister> scalars, Known allowed = Exact) {
    for (ScalarRegister scalar : scalars)
      if (!allows(allowed, known[scalar]))
        flat.push_back({causes[scalar], Extract{scalar}});
  }

  /// Expects that nothing overflows, and that a dividend is not negative.
  Known bound(Arithmetic &arithmetic) const {
    using Kind = Arithmetic::Kind;
    auto [a, b, c] = arithmetic.operands;
    switch (arithmetic.kind) {
    case Kind::Copy:
    case Kind::Add:
      return of({a, b});
    case Kind::Sub:
      return join(known[a], negate(known[b]));
    case Kind::Div:
      return known[b] == Exact ? known[a] : Unknown;
    case Kind::Select:
      return known[a] == Exact ? of({b, c}) : Unknown;
    case Kind::Min:
    case Kind::Max: {
      Known side = arithmetic.kind == Kind::Min ? AtMost : AtLeast;
      for (ScalarRegister alone : {a, b}) {
        if (of({a, b}) == Unknown && allows(side, known[alone])) {
          arithmetic.operands.fill(alone);
          return side;
        }
      }
      return of({a, b});
    }
    default:
      return of(arithmetic.operands) == Exact ? Exact : Unknown;
    }
  }

  /// Whether a condition is false if it is so for what the registers hold.
  bool isNecessary(const Arithmetic &condition) const {
    ScalarRegister a = condition.operands[0], b = condition.operands[1];
    if (condition.kind == Arithmetic::Kind::And)
      return (necessary[a] && (necessary[b] || known[b] == Exact)) ||
             (necessary[b] && known[a] == Exact);
    if (condition.predicate == arith::CmpIPredicate::sgt)
      std::swap(a, b);
    else if (condition.predicate != arith::CmpIPredicate::slt)
      return false;
    return allows(AtLeast, known[a]) && allows(AtMost, known[b]);
  }

  void visit(Operation *op, Arithmetic arithmetic) {
    Operation *cause = op;
    for (ScalarRegister operand : arithmetic.operands)
      cause = causes[operand] ? causes[operand] : cause;
    learn(arithmetic.result, bound(arithmetic), cause);
    necessary[arithmetic.result] = isNecessary(arithmetic);
    if (known[arithmetic.result] != Unknown || necessary[arithmetic.result])
      flat.push_back({op, arithmetic});
  }

  void visit(Operation *op, const Lookup &lookup) {
    if (known[lookup.index] != Exact)
      return learn(lookup.result, Unknown, causes[lookup.index]);
    flat.push_back({op, lookup});
  }

  void visit(Operation *op, const Extract &extract) {
    learn(extract.result, Unknown, op);
  }

  void visit(Operation *op, const Note &note) {
    if (!note.isWrite)
      for (ScalarRegister word : note.words)
        learn(word, Unknown, op);
  }

  void visit(Operation *op, Loop loop) {
    if (of({loop.begin, loop.step}) != Exact ||
        !allows(AtMost, known[loop.end])) {
      learn(loop.index, Unknown, op);
      return inlineOnce(op, loop.body);
    }
    loop.body = known[loop.end] == Exact ? flatten(loop.body)
                                         : flattenUncertain(op, loop.body);
    flat.push_back({op, std::move(loop)});
  }

  void visit(Operation *op, const While &loop) { inlineOnce(op, loop.body); }

  void visit(Operation *op, const Branch &branch) {
    if (known[branch.condition] != Exact) {
      if (necessary[branch.condition])
        flat.push_back({op, Branch{branch.condition,
                                   flattenUncertain(op, branch.thenCode),
                                   {}}});
      else
        inlineOnce(op, branch.thenCode);
      return inlineOnce(op, branch.elseCode);
    }
    Branch kept{branch.condition, flatten(branch.thenCode),
                flatten(branch.elseCode)};
    flat.push_back({op, std::move(kept)});
  }

  void visit(Operation *op, Work work) {
    work.body = flatten(work.body);
    flat.push_back({op, std::move(work)});
  }

  void visit(Operation *op, Access access) {
    bool isBounded =
        known[access.offset] == Exact &&
        allows(AtLeast, of({access.rowBegin, access.columnBegin})) &&
        allows(AtMost, of({access.rowEnd, access.columnEnd}));
    access.isAnywhere =
        !isBounded && !access.isWrite && access.owner == Kernel::kRank;
    if (!access.isAnywhere) {
      require({access.offset, access.owner});
      require({access.rowBegin, access.columnBegin}, AtLeast);
      require({access.rowEnd, access.columnEnd}, AtMost);
    }
    flat.push_back({op, access});
  }

  void visit(Operation *op, const IndexedAccess &access) {
    require(access.begin, AtLeast);
    require(access.end, AtMost);
    flat.push_back({op, access});
  }

  void visit(Operation *op, AsyncCopy copy) {
    copy.isAnywhere = of({copy.batch, copy.row, copy.column}) != Exact;
    copy.endsWithItem = unpaired[copy.barriers];
    flat.push_back({op, copy});
  }

  void visit(Operation *op, const Signal &signal) {
    require({signal.index, signal.owner});
    flat.push_back({op, signal});
  }

  void visit(Operation *op, const Wait &wait) {
    require(wait.first);
    require(wait.counts);
    flat.push_back({op, wait});
  }

  template <typename Action>
  void visit(Operation *op, const Action &action) {
    if constexpr (llvm::is_one_of<Action, Arrive, Await>::value)
      if (unpaired[action.barriers])
        return;
    flat.push_back({op, action});
  }

  std::vector<Known> known;
  /// For a scalar that is not exact, the op through which data reaches it.
  std::vector<Operation *> causes;
  /// The conditions that cannot be true unless their registers say so.
  llvm::BitVector necessary;
  /// The barriers whose rounds data decides.
  llvm::BitVector unpaired;
  Code flat;
};
} // namespace

llvm::Expected<Code> sim::flatten(const Kernel &kernel, const Code &code) {
  Flattener flattener(kernel);
  Code flat = flattener.run(code);
  if (flattener.obstacle)
    return makeError(flattener.obstacle,
                     "expected control flow that does not depend on data");
  return flat;
}
