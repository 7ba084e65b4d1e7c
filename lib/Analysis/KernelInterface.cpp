//===- KernelInterface.cpp - What a kernel needs from the host ------------===//

#include "pkb/KernelInterface.h"

#include "pkb/Architecture.h"
#include "pkb/Machine.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

ProgramInterface::ProgramInterface(ProgramOp program) : symbols(program) {
  for (KernelOp kernel : program.getOps<KernelOp>()) {
    counters[kernel] = counterWords;
    counterWords += 1 + llvm::range_size(kernel.getOps<QueueOp>());
    epochs[kernel] = epochWords++;
  }
  for (FlagsOp flags : program.getOps<FlagsOp>()) {
    epochs[flags] = epochWords;
    epochWords += flags.getCount();
  }
  program.walk([&](Operation *op) {
    isFallible |= isa<CheckOp, FlagsOp, TransferOp>(op);
    if (auto check = dyn_cast<CheckOp>(op))
      checks.try_emplace(check.getDescription(), checks.size());
  });
}

static KernelParameter::Matrix getMatrix(CopyAsyncOp copy) {
  return {copy.getOffset(),
          copy.getRows(),
          copy.getColumns(),
          copy.getPitch(),
          copy.getBatches().value_or(0),
          copy.getBatchPitch().value_or(0),
          static_cast<uint64_t>(copy.countRows() / copy.countParts()),
          static_cast<uint64_t>(countElements(copy.getShared().getType(),
                                              hopper::kSwizzleBytes))};
}

KernelInterface::KernelInterface(KernelOp kernel,
                                 const ProgramInterface &program)
    : hasOneRole(llvm::hasSingleElement(kernel.getOps<RoleOp>())),
      claimsAllItems(
          !kernel.getOps<QueueOp>().empty() &&
          llvm::all_of(kernel.getOps<QueueOp>(),
                       [](QueueOp queue) { return queue.isClaimed(); })),
      isAmpere(Architecture::of(kernel).isAmpere()) {
  auto getConstant = [](int64_t value) {
    return KernelParameter{nullptr, std::nullopt, value};
  };
  // Constants that merely happen to be equal stay apart, as they may not be in
  // a kernel that is otherwise the same.
  DenseMap<Attribute, size_t> indexOfName;
  auto add = [&](Operation *op, Attribute name, KernelParameter parameter) {
    auto [entry, isNew] = indexOfName.try_emplace(name, parameters.size());
    if (isNew)
      parameters.push_back(parameter);
    indices[op] = entry->second;
  };

  auto addBuffer = [&](auto access) {
    auto buffer = program.lookup<BufferOp>(access.getBufferAttr());
    add(access, access.getBufferAttr(),
        buffer.getSpace() == Space::Workspace
            ? getConstant(buffer.getPositionAttr().getInt())
            : KernelParameter{buffer, std::nullopt});
  };

  kernel.walk([&](Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<GatherOp, LoadOp, ScatterOp, StampOp, StoreOp>(addBuffer)
        .Case([&](CopyAsyncOp copy) {
          if (isAmpere)
            return addBuffer(copy);
          KernelParameter map{program.lookup<BufferOp>(copy.getBufferAttr()),
                              getMatrix(copy)};
          indices[op] = llvm::find(parameters, map) - parameters.begin();
          if (indices[op] == parameters.size())
            parameters.push_back(map);
        })
        .Case<SignalOp, WaitOp>([&](auto use) {
          auto flags = program.lookup<FlagsOp>(use.getFlagsAttr());
          add(op, use.getFlagsAttr(), getConstant(program.getFirstWord(flags)));
        })
        .Case([&](CheckOp check) {
          add(op, check.getDescriptionAttr(),
              getConstant(program.getIndex(check)));
        });

    isStateful |=
        llvm::TypeSwitch<Operation *, bool>(op)
            .Case<CheckOp, PaceOp, SignalOp, WaitOp>([](auto) { return true; })
            .Case([](QueueOp queue) { return queue.isClaimed(); })
            .Case([&](ScatterOp) { return program.canFail(); })
            .Case([&](StoreOp store) {
              auto buffer = program.lookup<BufferOp>(store.getBufferAttr());
              return program.canFail() &&
                     (store.getPeer() || buffer.getSpace() == Space::Result);
            })
            .Default(false);
  });

  if (isStateful)
    parameters.append({getConstant(program.getFirstCounter(kernel)),
                       getConstant(program.getEpochWord(kernel))});
}
