//===- Calls.cpp - Makes a series of calls --------------------------------===//

#include "Calls.h"

#include "llvm/ADT/Sequence.h"

#include <algorithm>

using namespace mlir;
using namespace mlir::pkb;
using llvm::Error;

/// The whole world's bytes count, because its ranks may share one host and one
/// GPU.
static int64_t getCallsInBatch(const Signature &signature) {
  constexpr int64_t kBatchBytes = int64_t{1} << 30;
  constexpr int64_t kMostCalls = 256;
  int64_t callBytes = 1;
  for (const WorldSpecs *world : {&signature.arguments, &signature.results})
    for (ArrayRef<NamedSpec> specs : *world)
      for (const NamedSpec &named : specs)
        callBytes += named.spec.getNumBytes();
  return std::clamp<int64_t>(kBatchBytes / callBytes, 1, kMostCalls);
}

Error mlir::pkb::runCalls(Device &device, Device *probe,
                          const Signature &signature, int64_t begin,
                          int64_t end, InputSource inputs, ResultSink consume) {
  int64_t batch = getCallsInBatch(signature);
  for (int64_t first = begin; first < end; first += batch) {
    int64_t size = std::min(batch, end - first);
    auto run = [&](Device &target, std::vector<CallTensors> &calls) -> Error {
      for (int64_t call : llvm::seq(first, first + size))
        if (Error error = target.enqueue(inputs(call, target.getLocalRanks())))
          return error;
      return target.wait().moveInto(calls);
    };
    std::vector<CallTensors> results, probeResults(size);
    if (Error error = run(device, results))
      return error;
    if (Error error = probe ? run(*probe, probeResults) : Error::success())
      return error;
    for (int64_t i : llvm::seq(size))
      if (Error error =
              consume(first + i, std::move(results[i]), probeResults[i]))
        return error;
  }
  return Error::success();
}
