//===- Recording.cpp - Measures the timeline of a call on a GPU -----------===//

#include "Recording.h"

#include "pkb/Evaluator.h"
#include "pkb/Timeline.h"

using namespace mlir;
using namespace mlir::pkb;

static llvm::Expected<std::string> record(const Compilation &stamped,
                                          Signature signature,
                                          const CudaDevice &like,
                                          const CallTensors &inputs) {
  tile::ProgramOp program = stamped.tile.getProgram();
  for (std::vector<NamedSpec> &results : signature.results)
    results.push_back(
        {"timeline",
         *getTensorSpec(program.getSignature().getResults().back())});
  SmallVector<int> ranks = like.getLocalRanks();
  auto device =
      CudaDevice::load(like.getGroup(), ranks,
                       ::pkb::artifact::serialize(stamped.program), signature);
  if (!device)
    return device.takeError();

  // The earlier calls line the ranks up, and fill the caches.
  constexpr int kCalls = 3;
  for (int call = 0; call < kCalls; ++call)
    if (llvm::Error error = (*device)->enqueue(inputs))
      return error;
  llvm::Expected<std::vector<CallTensors>> calls = (*device)->wait();
  if (!calls)
    return calls.takeError();

  SmallVector<std::pair<int, ArrayRef<int64_t>>> stamps;
  for (auto [rank, results] : llvm::zip_equal(ranks, calls->back())) {
    ArrayRef<uint8_t> bytes = results.back().getBytes();
    stamps.emplace_back(
        rank, ArrayRef(reinterpret_cast<const int64_t *>(bytes.data()),
                       bytes.size() / sizeof(int64_t)));
  }
  std::string text;
  llvm::raw_string_ostream os(text);
  Timeline::measured(program, stamps).print(os);
  return text;
}

FailureOr<std::string> mlir::pkb::recordTrace(const Program &program,
                                              const CudaDevice &device,
                                              const CallTensors &inputs) {
  CompileOptions options = program.getOptions();
  options.transport = device.getTransport();
  options.addsStamps = true;
  FailureOr<Compilation> stamped = compile(program.getGraph(), options);
  if (failed(stamped))
    return failure();
  llvm::Expected<std::string> text =
      record(*stamped, program.getSignature(), device, inputs);
  if (!text)
    return emitError(UnknownLoc::get(program.getGraph().getContext()),
                     llvm::toString(text.takeError()));
  return std::move(*text);
}
