//===- Protocol.cpp - Proves a tile program's synchronisation -------------===//
//
// Runs one call in the most constrained way, with each rank taking one whole
// item, or pair of items, at a time. If that finishes, so does every schedule.
// The run leaves a history, which must be free of races. docs/protocol.md gives
// the argument.
//
//===----------------------------------------------------------------------===//

#include "pkb/Protocol.h"

#include "CallHistory.h"
#include "Rendezvous.h"
#include "Rings.h"

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_VERIFYPROTOCOLPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;
using llvm::Expected;

namespace {

class Prover {
public:
  explicit Prover(const Program &program)
      : program(program), history(program), transfers(program.worldSize),
        ranks(program.worldSize) {}

  Expected<ProtocolSummary> run();

private:
  struct Rank {
    std::array<bool, kNumStreams> isRunning = {};
    std::optional<ItemReader> reader;
    /// The latest item or pair that was read, and the flag that holds it up.
    SmallVector<Item, 2> items;
    std::optional<MissingFlag> missing;
  };

  /// Each goes as far as it can. The latter two say if their step is over.
  Error runStream(int rank, int stream);
  Expected<bool> runLaunch(int rank, const Launch &launch);
  Expected<bool> runTransfer(int rank);

  /// The op that would signal a flag of `owner`, or null, and its item.
  Expected<std::pair<Operation *, int64_t>>
  findSignal(int owner, const MissingFlag &missing) const;
  Error checkFinished() const;

  const Program &program;
  std::vector<Outline> outlines;
  CallHistory history;
  Rendezvous transfers;
  std::vector<Rank> ranks;
  bool hasMoved = false;
};

} // namespace

/// Reads the next item, and with it the one after if they are a pair. Says if
/// there was any.
static Expected<bool> readItems(ItemReader &reader, const Kernel &kernel,
                                int rank, SmallVectorImpl<Item> &items) {
  items.resize(1);
  Expected<bool> hasItem = reader.read(items[0]);
  if (!hasItem || !*hasItem || !kernel.queues[items[0].queue].isPaired)
    return hasItem;
  hasItem = reader.read(items.emplace_back());
  if (!hasItem)
    return hasItem;
  if (!*hasItem || items[1].queue != items[0].queue)
    return makeError(kernel.op, "on rank {0} has no item to pair with item {1}",
                     rank, items[0].number);
  ArrayRef<JointStep> even = items[0].jointSteps, odd = items[1].jointSteps;
  if (even == odd)
    return true;
  auto [own, other] = std::ranges::mismatch(even, odd);
  return makeError((own != even.end() ? own : other)->op,
                   "on rank {0} is not the same in item {1} and in item {2}, "
                   "which are a pair",
                   rank, items[0].number, items[1].number);
}

Expected<bool> Prover::runLaunch(int rank, const Launch &launch) {
  auto &[isRunning, reader, items, missing] = ranks[rank];
  const Kernel &kernel = program.kernels[launch.kernel];
  while (true) {
    if (!missing) {
      Expected<bool> hasItem = readItems(*reader, kernel, rank, items);
      if (!hasItem)
        return hasItem.takeError();
      if (!*hasItem)
        return true;
    }
    if (Error error =
            history.tryAddItems(rank, kernel, items).moveInto(missing))
      return error;
    if (missing)
      return false;
    hasMoved = true;
  }
}

Expected<bool> Prover::runTransfer(int rank) {
  for (int peer = 0; peer < program.worldSize;) {
    Expected<bool> hasMet =
        transfers.tryMeet(peer, rank, [&](auto...) { hasMoved = true; });
    if (!hasMet)
      return hasMet.takeError();
    if (!*hasMet)
      ++peer;
  }
  return transfers.tryEnd(rank);
}

Error Prover::runStream(int rank, int stream) {
  for (const Step &step : ArrayRef(program.plans[rank][stream])
                              .drop_front(history.getNumEnded(rank, stream))) {
    if (history.getNumEnded(rank, 0) < step.after[0] ||
        history.getNumEnded(rank, 1) < step.after[1])
      break;
    const auto *launch = std::get_if<Launch>(&step.action);
    const auto *transfer = std::get_if<Transfer>(&step.action);
    if (!std::exchange(ranks[rank].isRunning[stream], true)) {
      history.startStep(rank, stream, step);
      if (launch)
        ranks[rank].reader.emplace(program, outlines[launch->kernel], *launch,
                                   rank);
      if (transfer)
        transfers.start(rank, step.op, *transfer);
      hasMoved = true;
    }

    if (launch || transfer) {
      Expected<bool> isOver =
          launch ? runLaunch(rank, *launch) : runTransfer(rank);
      if (!isOver || !*isOver)
        return isOver.takeError();
    }
    history.endStep(rank, stream, step);
    ranks[rank].isRunning[stream] = false;
    hasMoved = true;
  }
  return Error::success();
}

Expected<std::pair<Operation *, int64_t>>
Prover::findSignal(int owner, const MissingFlag &missing) const {
  unsigned flags = missing.wait->flags;
  int sender = program.flags[flags].getSender(owner, missing.index);
  for (const Step &step : program.plans[sender][0]) {
    const auto &launch = std::get<Launch>(step.action);
    ItemReader reader(program, outlines[launch.kernel], launch, sender);
    Item item;
    Expected<bool> hasItem = reader.read(item);
    for (; hasItem && *hasItem; hasItem = reader.read(item))
      for (const Strand &strand : item.strands)
        for (const Event &event : strand)
          if (const auto *signal = event.getIf<Signalled>();
              signal && signal->flags == flags && signal->owner == owner &&
              signal->index == missing.index)
            return std::pair(event.op, item.number);
    if (!hasItem)
      return hasItem.takeError();
  }
  return std::pair<Operation *, int64_t>();
}

Error Prover::checkFinished() const {
  std::vector<Remark> remarks;
  for (int rank = 0; rank < program.worldSize; ++rank) {
    const std::optional<MissingFlag> &missing = ranks[rank].missing;
    if (!missing)
      continue;
    auto signal = findSignal(rank, *missing);
    if (!signal)
      return signal.takeError();
    auto [wait, sender] =
        program.describeWait(missing->op, *missing->wait, rank, missing->index);
    if (!signal->first) {
      wait.text += ", which never signals it";
      return makeError({wait});
    }
    remarks.push_back(wait);
    remarks.emplace_back(
        signal->first,
        "on rank {0} signals it in item {1}, which does not come before item "
        "{2} of rank {3}",
        *sender, signal->second, ranks[rank].items.front().number, rank);
  }

  std::vector<Stall> stalls;
  transfers.addStalls(stalls);
  llvm::append_range(remarks, llvm::map_range(stalls, [](const Stall &stall) {
                       return stall.remark;
                     }));
  if (remarks.empty())
    return Error::success();
  remarks.front().text += ", and may wait forever";
  return makeError(std::move(remarks));
}

Expected<ProtocolSummary> Prover::run() {
  for (const Kernel &kernel : program.kernels)
    if (Error error = Outline::create(kernel).moveInto(outlines.emplace_back()))
      return error;
  do {
    hasMoved = false;
    for (int rank = 0; rank < program.worldSize; ++rank)
      for (int stream = 0; stream < kNumStreams; ++stream)
        if (Error error = runStream(rank, stream))
          return error;
  } while (hasMoved);

  if (Error error = checkFinished())
    return error;
  if (Error error = history.checkRaces())
    return error;
  for (const Kernel &kernel : program.kernels) {
    Expected<std::vector<Ring>> rings = findRings(kernel);
    if (Error error = rings ? checkTurns(kernel, *rings) : rings.takeError())
      return error;
  }
  return ProtocolSummary{history.getLinkBytes()};
}

FailureOr<ProtocolSummary> pkb::verifyProtocol(tile::ProgramOp op) {
  Expected<Program> program = Program::decode(op);
  return orDiagnose(program ? Prover(*program).run() : program.takeError());
}

namespace {

struct VerifyProtocol : pkb::impl::VerifyProtocolPassBase<VerifyProtocol> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    auto programs = getOperation().getOps<tile::ProgramOp>();
    if (programs.empty()) {
      getOperation().emitError(
          "expected a pkb_tile.program, which --pkb-to-tile makes");
      signalPassFailure();
    }
    for (tile::ProgramOp program : programs)
      if (failed(verifyProtocol(program)))
        signalPassFailure();
  }
};

} // namespace
