//===- EvaluatorDevice.h - The evaluator as a device ------------*- C++ -*-===//

#ifndef PKB_LIB_RUNNER_EVALUATORDEVICE_H
#define PKB_LIB_RUNNER_EVALUATORDEVICE_H

#include "Graph/GraphOps.h"
#include "pkb/Device.h"
#include "pkb/Evaluator.h"

#include "llvm/ADT/Sequence.h"

#include <utility>

namespace mlir::pkb {

/// Gives the evaluator's results, rounded to their types, so that tests can
/// hold the reference itself against an outside one.
class EvaluatorDevice final : public Device {
public:
  EvaluatorDevice(ModuleOp graph, Precision precision)
      : graph(graph), precision(precision) {}

  SmallVector<int> getLocalRanks() const override {
    return llvm::to_vector(llvm::seq<int>(getWorldSize(graph)));
  }

  llvm::Error enqueue(CallTensors arguments) override {
    return evaluate(graph, arguments, precision).moveInto(calls.emplace_back());
  }

  llvm::Expected<std::vector<CallTensors>> wait() override {
    return std::exchange(calls, {});
  }

private:
  ModuleOp graph;
  Precision precision;
  std::vector<CallTensors> calls;
};

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_EVALUATORDEVICE_H
