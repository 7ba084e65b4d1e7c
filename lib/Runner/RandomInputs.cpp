//===- RandomInputs.cpp - Seeded arguments for a graph --------------------===//

#include "RandomInputs.h"

#include "Graph/GraphOps.h"

#include "llvm/Support/Parallel.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

using namespace mlir;
using namespace mlir::pkb;

/// Follows collectives, casts and other ops of one operand back to an argument.
static BlockArgument findArgument(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (op->getNumOperands() != 1)
      return {};
    value = op->getOperand(0);
  }
  return cast<BlockArgument>(value);
}

RandomInputs::RandomInputs(const Program &program, uint64_t seed)
    : program(program), seed(seed),
      ranges(findIntegerRanges(program.getGraph())) {
  auto scaleWeight = [&](auto gemm) {
    BlockArgument weight = findArgument(gemm.getRhs());
    if (!weight)
      weight = findArgument(gemm.getLhs());
    if (!weight)
      return;
    int64_t k = gemm.getLhs().getType().getShape().take_back(
        2)[!gemm.getTransposeLhs()];
    double &deviation = deviations.try_emplace(weight, 1).first->second;
    deviation = std::min(deviation, 1 / std::sqrt(k));
  };
  for (auto function : program.getGraph().getOps<func::FuncOp>()) {
    llvm::for_each(function.getOps<GemmOp>(), scaleWeight);
    llvm::for_each(function.getOps<GroupedGemmOp>(), scaleWeight);
  }
}

/// Adds up the four quarters of a random word. That is near enough to normal,
/// far quicker, and the same with every standard library.
static double toNormal(uint64_t word) {
  int sum = 0;
  for (int shift = 0; shift < 64; shift += 16)
    sum += static_cast<int>((word >> shift) & 0xffff);
  return (sum - 2 * 0xffff) * std::numbers::sqrt3 / 0x10000;
}

HostTensor RandomInputs::make(int64_t call, int rank,
                              BlockArgument argument) const {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  uint64_t index = argument.getArgNumber();
  uint64_t owner = isReplicated(function, index)
                       ? getArgumentRanks(function, index).front()
                       : rank;
  std::seed_seq seeds{seed & 0xffffffff, seed >> 32,
                      static_cast<uint64_t>(call), owner, index};
  std::mt19937_64 engine(seeds);

  HostTensor tensor(*getTensorSpec(argument.getType()));
  ElementType type = tensor.getElementType();
  double deviation = deviations.lookup_or(argument, 1);
  auto range = ranges.find(argument);
  for (int64_t i = 0, e = tensor.getNumElements(); i < e; ++i) {
    uint64_t word = engine();
    if (type == ElementType::F8E8M0FNU) {
      tensor.set(i, std::exp2(std::round(toNormal(word))));
    } else if (isFloat(type)) {
      tensor.set(i, toNormal(word) * deviation);
    } else if (range != ranges.end()) {
      auto [least, most] = range->second;
      tensor.setBits(i, least + (word % (most - least + 1)));
    } else {
      tensor.setInteger(i, wrapInteger(type, word) >>
                               (engine() % getInfo(type).bits));
    }
  }
  return tensor;
}

CallTensors RandomInputs::make(int64_t call, ArrayRef<int> ranks) const {
  CallTensors tensors(ranks.size());
  llvm::parallelFor(0, ranks.size(), [&](size_t place) {
    for (BlockArgument argument : program.getArguments(ranks[place]))
      tensors[place].push_back(make(call, ranks[place], argument));
  });
  return tensors;
}
