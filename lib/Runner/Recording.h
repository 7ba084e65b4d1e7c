//===- Recording.h - Measures the timeline of a call on a GPU ---*- C++ -*-===//

#ifndef PKB_LIB_RUNNER_RECORDING_H
#define PKB_LIB_RUNNER_RECORDING_H

#include "CudaDevice.h"
#include "Program.h"

namespace mlir::pkb {

/// Compiles `program` again with stamps, runs it as `device` does, and returns
/// the JSON of --trace for the local ranks.
FailureOr<std::string> recordTrace(const Program &program,
                                   const CudaDevice &device,
                                   const CallTensors &inputs);

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_RECORDING_H
