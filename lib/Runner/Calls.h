//===- Calls.h - Makes a series of calls ------------------------*- C++ -*-===//

#ifndef PKB_LIB_RUNNER_CALLS_H
#define PKB_LIB_RUNNER_CALLS_H

#include "Signature.h"
#include "pkb/Device.h"

namespace mlir::pkb {

/// Returns the arguments of `ranks` in call number `call`.
using InputSource =
    function_ref<CallTensors(int64_t call, ArrayRef<int> ranks)>;

/// Takes the results of a call, and the probe's if there is one.
using ResultSink = function_ref<llvm::Error(int64_t call, CallTensors results,
                                            const CallTensors &probeResults)>;

/// Makes the calls numbered from `begin` up to `end`, as many back to back as
/// memory reasonably holds, and the same on `probe` unless it is null.
llvm::Error runCalls(Device &device, Device *probe, const Signature &signature,
                     int64_t begin, int64_t end, InputSource inputs,
                     ResultSink consume);

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_CALLS_H
