//===- Flags.h - The command line of pkb-run --------------------*- C++ -*-===//

#ifndef PKB_LIB_RUNNER_FLAGS_H
#define PKB_LIB_RUNNER_FLAGS_H

#include "pkb/Compiler.h"
#include "pkb/Evaluator.h"
#include "pkb/Simulator.h"

#include "llvm/Support/CommandLine.h"

namespace mlir::pkb {

namespace cl = llvm::cl;

enum class DeviceKind : uint8_t { Auto, Simulator, Cuda };

/// Declares the flags for as long as it lives.
struct RunFlags {
  cl::OptionCategory category{"Run options"};
  cl::list<std::string> programs{cl::Positional, cl::OneOrMore,
                                 cl::desc("<graphs or artifacts>"),
                                 cl::cat(category)};
  cl::opt<DeviceKind> device{
      "device", cl::desc("Where to run"),
      cl::values(
          clEnumValN(DeviceKind::Auto, "auto",
                     "CUDA if there is a GPU or a launcher (default)"),
          clEnumValN(DeviceKind::Simulator, "sim", "The simulator, on the CPU"),
          clEnumValN(DeviceKind::Cuda, "cuda", "NVIDIA GPUs")),
      cl::init(DeviceKind::Auto), cl::cat(category)};
  cl::opt<bool> check{"check",
                      cl::desc("Apply the accuracy rule to every result"),
                      cl::cat(category)};
  cl::opt<uint64_t> seed{
      "seed", cl::desc("Chooses random inputs and the simulator's schedule"),
      cl::value_desc("N"), cl::cat(category)};
  cl::opt<int> repeat{"repeat",
                      cl::desc("Make this many calls; on CUDA, also time them"),
                      cl::value_desc("N"), cl::init(1), cl::cat(category)};
  cl::opt<double> timeout{
      "timeout", cl::desc("How long a rank waits for another (default 60)"),
      cl::value_desc("seconds"), cl::init(60), cl::cat(category)};
  cl::opt<std::string> inputs{
      "inputs",
      cl::desc("Read arguments from rank0.safetensors, ... in this folder"),
      cl::value_desc("folder"), cl::cat(category)};
  cl::opt<std::string> outputs{
      "outputs",
      cl::desc("Write results to rank0.safetensors, ... in this folder"),
      cl::value_desc("folder"), cl::cat(category)};
  cl::opt<std::string> trace{
      "trace",
      cl::desc("Write the timeline of a call, for Perfetto: measured on CUDA, "
               "and estimated in the simulator"),
      cl::value_desc("file"), cl::cat(category)};

  cl::OptionCategory compileCategory{"Compile options"};
  CompileFlags compile{compileCategory};

  cl::OptionCategory testCategory{"Options for pkb's own tests"};
  cl::opt<int> lateRank{"sim-late-rank",
                        cl::desc("A rank that moves only while no other can"),
                        cl::Hidden, cl::cat(testCategory)};
  cl::opt<int> stoppedRank{"sim-stopped-rank",
                           cl::desc("A rank that never starts a call"),
                           cl::Hidden, cl::cat(testCategory)};
  cl::opt<int> residentBlocks{"sim-resident-blocks",
                              cl::desc("The most blocks that run at once"),
                              cl::init(SimulatorOptions().residentBlocks),
                              cl::Hidden, cl::cat(testCategory)};
  cl::opt<uint32_t> firstEpoch{"first-epoch",
                               cl::desc("What flags count up from"), cl::Hidden,
                               cl::cat(testCategory)};
  cl::opt<Precision> evaluate{
      "evaluate", cl::desc("Run the evaluator instead of a compiled program"),
      cl::values(clEnumValN(Precision::Truth, "truth", "In f64"),
                 clEnumValN(Precision::Baseline, "baseline",
                            "In the graph's own types")),
      cl::Hidden, cl::cat(testCategory)};
  cl::opt<std::string> checkAgainst{
      "check-against",
      cl::desc("Take the truth and the baseline from this other graph"),
      cl::Hidden, cl::cat(testCategory)};
};

} // namespace mlir::pkb

#endif // PKB_LIB_RUNNER_FLAGS_H
