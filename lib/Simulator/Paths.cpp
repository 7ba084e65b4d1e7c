//===- Paths.cpp - Follows a role along all its paths ---------------------===//

#include "Paths.h"

#include "llvm/ADT/DenseSet.h"

using namespace mlir;
using namespace mlir::pkb::sim;

static Code keepOnly(const Code &code,
                     const DenseSet<const Instruction *> &wanted) {
  Code kept;
  for (const Instruction &instruction : code) {
    auto keepIfUsed = [&](auto control, const auto &...bodies) {
      if ((!bodies.empty() || ...))
        kept.push_back({instruction.op, std::move(control)});
    };
    if (const auto *loop = instruction.getIf<Loop>()) {
      Code body = keepOnly(loop->body, wanted);
      keepIfUsed(Loop{.body = body}, body);
    } else if (const auto *loop = instruction.getIf<While>()) {
      Code body = keepOnly(loop->body, wanted);
      keepIfUsed(While{.body = body}, body);
    } else if (const auto *work = instruction.getIf<Work>()) {
      Code body = keepOnly(work->body, wanted);
      keepIfUsed(Work{.body = body}, body);
    } else if (const auto *branch = instruction.getIf<Branch>()) {
      Branch sides{.thenCode = keepOnly(branch->thenCode, wanted),
                   .elseCode = keepOnly(branch->elseCode, wanted)};
      keepIfUsed(sides, sides.thenCode, sides.elseCode);
    } else if (wanted.contains(&instruction)) {
      kept.push_back(instruction);
    }
  }
  return kept;
}

Excerpt::Excerpt(const Kernel &kernel, const Code &role, Selector select) {
  DenseSet<const Instruction *> wanted;
  SmallVector<ScalarRegister> needed;
  DenseMap<ScalarRegister, SmallVector<const Instruction *, 2>> writers;
  for (const Code *part : {&kernel.prologue, &role}) {
    walk(*part, [&](const Instruction &instruction) {
      if (const auto *arithmetic = instruction.getIf<Arithmetic>())
        writers[arithmetic->result].push_back(&instruction);
      else if (select(instruction, needed))
        wanted.insert(&instruction);
    });
  }
  while (!needed.empty()) {
    ScalarRegister scalar = needed.pop_back_val();
    if (kernel.isConstant[scalar])
      constants[scalar] = kernel.constants[scalar];
    for (const Instruction *writer : writers.lookup(scalar))
      if (wanted.insert(writer).second)
        llvm::append_range(needed, writer->getIf<Arithmetic>()->operands);
  }
  code = keepOnly(kernel.prologue, wanted);
  llvm::append_range(code, keepOnly(role, wanted));
}
