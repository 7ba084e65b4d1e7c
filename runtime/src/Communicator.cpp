//===- Communicator.cpp - NCCL with deadlines -----------------------------===//
//
// The communicator is a blocking one, so that a transfer is on its stream when
// NCCL returns. What may block on a peer runs on a thread of its own instead.
//
//===----------------------------------------------------------------------===//

#include "Communicator.h"

#include "Error.h"

#include <utility>

namespace pkb::runtime {

using artifact::TransferT;

std::set<uint32_t> getPeers(const TransferT &transfer) {
  std::set<uint32_t> peers;
  for (const auto *messages : {&transfer.sends, &transfer.receives})
    for (const artifact::Message &message : *messages)
      peers.insert(message.peer());
  return peers;
}

static void enqueueGroup(NcclComm *comm, const TransferT &transfer,
                         CUdeviceptr base, CUstream stream) {
  const Nccl &nccl = getNccl();
  checkNccl(nccl.groupStart(), "a transfer");
  // The end of a group need not report a call that was refused, and the group
  // must end even then.
  int firstError = 0;
  auto note = [&](int result) {
    firstError = firstError ? firstError : result;
  };
  for (const artifact::Message &send : transfer.sends)
    note(nccl.send(toPointer(base + send.offset()), send.bytes(), Nccl::kBytes,
                   static_cast<int>(send.peer()), comm, stream));
  for (const artifact::Message &receive : transfer.receives)
    note(nccl.recv(toPointer(base + receive.offset()), receive.bytes(),
                   Nccl::kBytes, static_cast<int>(receive.peer()), comm,
                   stream));
  note(nccl.groupEnd());
  if (firstError)
    fail("NCCL failed in a transfer with ", describeOneOf(getPeers(transfer)),
         ": ", describeNccl(firstError));
}

Communicator::Communicator(const pkb_unique_id &id, Rank &rank, int worldSize,
                           Seconds timeout)
    : rank(rank), worldSize(worldSize), timeout(timeout),
      scratch(
          rank.allocate(rank.resources, (worldSize + 1) * kRecordBytes, 0)) {
  auto created = std::make_shared<NcclComm *>();
  auto initialise = [created, id, worldSize, index = rank.index,
                     sms = rank.getNcclSms()] {
    NcclConfig config;
    config.maxCTAs = static_cast<int>(sms);
    checkNccl(getNccl().commInitRankConfig(created.get(), worldSize, id, index,
                                           &config),
              "ncclCommInitRankConfig");
  };
  callWithDeadline(initialise, "in set-up");
  comm = *created;
}

Communicator::~Communicator() {
  end(broken ? nccl.commAbort : nccl.commDestroy);
}

void Communicator::end(int (*function)(NcclComm *)) {
  NcclComm *ending = comm.exchange(nullptr);
  if (!ending)
    return;
  // Both functions wait until every CUDA graph that holds a transfer is gone.
  // An abort has stopped the kernels by then.
  runWithin(kGracePeriod, [function, ending, context = rank.context.handle] {
    getDriver().cuCtxPushCurrent(context);
    function(ending);
  });
}

void Communicator::abort() {
  broken = true;
  // A call that stays inside NCCL is stuck behind a full launch queue, and only
  // the abort can release it.
  std::unique_lock lock(inUse, std::chrono::milliseconds(200));
  if (lock)
    lock.unlock();
  end(nccl.commAbort);
}

std::string Communicator::explainStall() {
  std::unique_lock lock(inUse, std::try_to_lock);
  NcclComm *current = comm;
  int error = 0;
  if (lock && current)
    nccl.commGetAsyncError(current, &error);
  return error ? concat("; NCCL reports: ", describeNccl(error)) : "";
}

void Communicator::failAtDeadline(const char *step) {
  std::string cause = explainStall();
  abort();
  fail(
      describeTimeout(rank.index, timeout, describeOthers(), " ", step, cause));
}

std::string Communicator::describeOthers() const {
  std::vector<int> others;
  for (int peer = 0; peer < worldSize; ++peer)
    if (peer != rank.index)
      others.push_back(peer);
  return describeOneOf(others);
}

void Communicator::callWithDeadline(std::function<void()> call,
                                    const char *step) {
  auto work = [call = std::move(call), context = rank.context.handle] {
    ContextScope scope(context);
    call();
  };
  try {
    if (runWithin(timeout, std::move(work)))
      return;
  } catch (const std::exception &error) {
    fail("rank ", rank.index, " could not reach ", describeOthers(), " ", step,
         ": ", error.what());
  }
  // The thread is still inside NCCL, so an abort would free what it uses.
  comm = nullptr;
  failAtDeadline(step);
}

void Communicator::complete(std::function<void()> enqueue, const char *step) {
  Clock::time_point deadline = getDeadline(timeout);
  broken = true;
  callWithDeadline(std::move(enqueue), step);

  ContextScope scope = rank.enter();
  CUresult result = CUDA_SUCCESS;
  while ((result = getDriver().cuStreamQuery(rank.stream)) ==
         CUDA_ERROR_NOT_READY) {
    if (Clock::now() > deadline)
      failAtDeadline(step);
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  checkCuda(result, "cuStreamQuery");
  broken = false;
}

void Communicator::allGather(const void *own, void *all, size_t bytes,
                             const char *step) {
  CUdeviceptr source = scratch + (worldSize * kRecordBytes);
  rank.copy(source, toAddress(own), bytes);
  complete(
      [source, bytes, target = scratch, comm = comm.load(),
       stream = rank.stream] {
        checkNccl(getNccl().allGather(toPointer(source), toPointer(target),
                                      bytes, Nccl::kBytes, comm, stream),
                  "an all-gather");
      },
      step);
  rank.copy(toAddress(all), scratch, worldSize * bytes);
}

void Communicator::connect(const artifact::PlanT &plan, const char *step) {
  std::set<uint32_t> targets;
  std::set<uint32_t> sources;
  for (const auto &planStep : plan.steps) {
    if (const TransferT *transfer = planStep->action.AsTransfer()) {
      for (const artifact::Message &send : transfer->sends)
        targets.insert(send.peer());
      for (const artifact::Message &receive : transfer->receives)
        sources.insert(receive.peer());
    }
  }
  if (targets.empty() && sources.empty())
    return;

  // A message of any size connects every channel to its peer.
  TransferT greetings;
  for (uint32_t peer : targets)
    greetings.sends.emplace_back(peer, worldSize * kRecordBytes, kRecordBytes);
  for (uint32_t peer : sources)
    greetings.receives.emplace_back(peer, peer * kRecordBytes, kRecordBytes);
  complete(
      [greetings, base = scratch, comm = comm.load(), stream = rank.stream] {
        enqueueGroup(comm, greetings, base, stream);
      },
      step);
}

NcclComm *Communicator::getSoundComm() const {
  NcclComm *current = comm;
  if (broken || !current)
    fail("the NCCL communicator was aborted");
  return current;
}

void Communicator::enqueue(const TransferT &transfer, CUdeviceptr workspace,
                           CUstream stream) {
  std::scoped_lock lock(inUse);
  enqueueGroup(getSoundComm(), transfer, workspace, stream);
}

void Communicator::enqueueAllGather(CUdeviceptr own, CUdeviceptr all,
                                    size_t bytes, CUstream stream) {
  std::scoped_lock lock(inUse);
  checkNccl(nccl.allGather(toPointer(own), toPointer(all), bytes, Nccl::kBytes,
                           getSoundComm(), stream),
            "an all-gather");
}

} // namespace pkb::runtime
