//===- Paths.h - Follows a role along all its paths -------------*- C++ -*-===//
//
// An abstract interpreter. Each branch may go either way, each loop may take
// any number of steps, and a block may get any number of items. A watcher keeps
// a small state along each path. Paths that meet in one state go on as one,
// which knows the scalars on which they agree.
//
// So a watcher that counts a role's turns round a ring knows the role's own
// counter at each of them, and the search ends when no loop gives a new state.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_PATHS_H
#define PKB_SIMULATOR_PATHS_H

#include "Code.h"

#include <map>

namespace mlir::pkb::sim {

using KnownScalars = DenseMap<ScalarRegister, int64_t>;

/// Part of a role's code, and the constants that it uses.
struct Excerpt {
  /// Says whether an instruction is wanted, and adds the scalars that it needs.
  using Selector =
      function_ref<bool(const Instruction &, SmallVector<ScalarRegister> &)>;

  /// Takes what `select` wants, the control flow around it, and the arithmetic
  /// behind its scalars.
  Excerpt(const Kernel &kernel, const Code &role, Selector select);

  Code code;
  KnownScalars constants;
};

/// A watcher has a `State` that can be ordered, and two functions that may
/// change it or fail:
///
///   llvm::Error step(const Instruction &, State &, const KnownScalars &);
///   llvm::Error endItem(Operation *work, State &);
template <typename Watcher>
class Paths {
public:
  static llvm::Error follow(const Excerpt &excerpt, Watcher &watcher) {
    Paths paths(watcher);
    paths.heads[{}] = excerpt.constants;
    return paths.run(excerpt.code);
  }

private:
  using State = typename Watcher::State;

  explicit Paths(Watcher &watcher) : watcher(&watcher) {}

  /// Each says whether it added a state or forgot a scalar.
  bool join(const State &state, const KnownScalars &known) {
    auto [head, isNew] = heads.try_emplace(state, known);
    bool hasChanged = isNew;
    for (auto [scalar, value] : llvm::to_vector(head->second))
      if (known.lookup_or(scalar, ~value) != value)
        hasChanged |= head->second.erase(scalar);
    return hasChanged;
  }
  bool join(const Paths &other) {
    bool hasChanged = false;
    for (const auto &[state, known] : other.heads)
      hasChanged |= join(state, known);
    return hasChanged;
  }

  llvm::Error
  advance(function_ref<llvm::Error(State &, const KnownScalars &)> step) {
    for (const auto &[before, known] : std::exchange(heads, {})) {
      State after = before;
      if (llvm::Error error = step(after, known))
        return error;
      join(after, known);
    }
    return llvm::Error::success();
  }

  llvm::Error repeat(const Code &body, Operation *work = nullptr) {
    while (true) {
      Paths again = *this;
      if (llvm::Error error = again.run(body))
        return error;
      if (work)
        if (llvm::Error error = again.advance([&](State &state, auto &) {
              return watcher->endItem(work, state);
            }))
          return error;
      if (!join(again))
        return llvm::Error::success();
    }
  }

  llvm::Error fork(const Branch &branch) {
    Paths otherwise = *this;
    if (llvm::Error error = otherwise.run(branch.elseCode))
      return error;
    if (llvm::Error error = run(branch.thenCode))
      return error;
    join(otherwise);
    return llvm::Error::success();
  }

  static void compute(const Arithmetic &arithmetic, KnownScalars &known) {
    auto [a, b, c] = arithmetic.operands;
    std::optional<int64_t> result;
    if (known.contains(a) && known.contains(b) && known.contains(c))
      result = arithmetic.apply(known.at(a), known.at(b), known.at(c));
    if (result)
      known[arithmetic.result] = *result;
    else
      known.erase(arithmetic.result);
  }

  llvm::Error run(const Instruction &instruction) {
    if (const auto *loop = instruction.getIf<Loop>())
      return repeat(loop->body);
    if (const auto *loop = instruction.getIf<While>())
      return repeat(loop->body);
    if (const auto *work = instruction.getIf<Work>())
      return repeat(work->body, instruction.op);
    if (const auto *branch = instruction.getIf<Branch>())
      return fork(*branch);
    if (const auto *arithmetic = instruction.getIf<Arithmetic>()) {
      for (KnownScalars &known : llvm::make_second_range(heads))
        compute(*arithmetic, known);
      return llvm::Error::success();
    }
    return advance([&](State &state, const KnownScalars &known) {
      return watcher->step(instruction, state, known);
    });
  }

  llvm::Error run(const Code &code) {
    for (const Instruction &instruction : code)
      if (llvm::Error error = run(instruction))
        return error;
    return llvm::Error::success();
  }

  Watcher *watcher;
  std::map<State, KnownScalars> heads;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_PATHS_H
