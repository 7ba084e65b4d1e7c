//===- RunMain.cpp - pkb-run, which runs and checks a program -------------===//

#include "pkb/Tools.h"

#include "Calls.h"
#include "CudaDevice.h"
#include "EvaluatorDevice.h"
#include "Flags.h"
#include "Program.h"
#include "RandomInputs.h"
#include "Recording.h"
#include "Safetensors.h"
#include "pkb/Accuracy.h"
#include "pkb/Files.h"
#include "pkb/Report.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"

#include <algorithm>
#include <cmath>

using namespace mlir;
using namespace mlir::pkb;
using llvm::Error;
using llvm::formatv;

static std::string spellCount(int64_t count, StringRef noun) {
  return formatv("{0} {1}{2}", count, noun, count == 1 ? "" : "s");
}

namespace {

/// A program on a device.
struct Loaded {
  /// What the simulator runs.
  FailureOr<TileModule> tile;
  std::unique_ptr<Device> device;
};

/// What the tool does with one program.
class Run {
public:
  Run(ToolContext &context, const RunFlags &flags, const Program &program,
      SharedGroup &group)
      : context(context), flags(flags), group(group), program(program),
        signature(program.getSignature()), worldSize(signature.getWorldSize()),
        randomInputs(program, flags.seed) {}

  LogicalResult execute();

private:
  LogicalResult report(Error error) {
    if (!error)
      return success();
    return context.emitError() << llvm::toString(std::move(error));
  }

  LogicalResult checkFlags();
  LogicalResult chooseDevice();
  LogicalResult readInputs();
  LogicalResult checkReplicas(ArrayRef<int> ranks);
  LogicalResult openSimulator(const Program &source, Loaded &loaded);
  LogicalResult openCuda(const Program &source, Loaded &loaded);
  LogicalResult openDevice(const Program &source, Loaded &loaded);
  LogicalResult prepareCheck();
  Error makeCalls(raw_ostream &os);
  LogicalResult writeTrace();

  SmallVector<int> getAllRanks() const {
    return llvm::to_vector(llvm::seq(worldSize));
  }
  SmallVector<int> getLocalRanks() const {
    return launcherRank ? SmallVector<int>{*launcherRank} : getAllRanks();
  }
  CallTensors getInputs(int64_t call, ArrayRef<int> ranks) const;
  void describePlace(const Twine &where, ArtifactTransport transport);

  ToolContext &context;
  const RunFlags &flags;
  SharedGroup &group;
  const Program &program;
  const Signature &signature;
  int worldSize;
  RandomInputs randomInputs;

  bool usesCuda = false;
  std::optional<int> launcherRank;
  FailureOr<Program> otherReference;
  std::unique_ptr<ResultChecker> checker;
  /// The copy of the graph that shows the checker its choices, if it needs one.
  FailureOr<Program> probeProgram;
  /// What --inputs holds for the ranks that this process needs.
  DenseMap<int, RankTensors> givenInputs;

  Loaded main, probe;
  /// The main device, if that is CUDA.
  CudaDevice *cuda = nullptr;
  /// Which ranks run, and on what, in words.
  std::string place;
};

} // namespace

LogicalResult Run::checkFlags() {
  for (const cl::opt<int> *flag : {&flags.repeat, &flags.residentBlocks})
    if (*flag < 1)
      return context.emitError()
             << "--" << flag->ArgStr << " must be at least 1";
  for (const cl::opt<int> *flag : {&flags.lateRank, &flags.stoppedRank})
    if (*flag < 0 || *flag >= worldSize)
      return context.emitError()
             << "--" << flag->ArgStr << " must be a rank from 0 to "
             << worldSize - 1;
  for (const cl::opt<std::string> *flag : {&flags.inputs, &flags.outputs})
    if (flag->getNumOccurrences() && flag->empty())
      return context.emitError() << "--" << flag->ArgStr << " needs a folder";
  if (llvm::sys::fs::equivalent(flags.trace, flags.programs.front()))
    return context.emitError() << "--trace would overwrite the input";
  if (!std::isfinite(flags.timeout) || flags.timeout <= 0)
    return context.emitError()
           << "--timeout must be a positive number of seconds";
  return success();
}

LogicalResult Run::chooseDevice() {
  if (flags.device == DeviceKind::Simulator ||
      flags.evaluate.getNumOccurrences())
    return success();
  if (failed(report(getLauncherRank(worldSize).moveInto(launcherRank))))
    return failure();
  if (launcherRank && flags.programs.size() > 1)
    return context.emitError() << "a launched process takes only one program";
  usesCuda = flags.device == DeviceKind::Cuda || launcherRank ||
             !llvm::errorToBool(countGpus().takeError());
  if (usesCuda && !launcherRank &&
      program.getTransport().value_or(ArtifactTransport::Peer) !=
          ArtifactTransport::Peer)
    return context.emitError()
           << "the NCCL transport needs a process for each rank; start pkb-run "
              "under torchrun or mpirun, or use --transport=peer";
  return success();
}

LogicalResult Run::prepareCheck() {
  if (!flags.check)
    return success();
  ModuleOp reference = program.getGraph();
  if (!flags.checkAgainst.empty()) {
    otherReference = Program::load(context, flags.checkAgainst, flags.compile);
    if (failed(otherReference))
      return failure();
    if (otherReference->getSignature() != signature)
      return context.emitError() << "'" << flags.checkAgainst.getValue()
                                 << "' has another signature";
    reference = otherReference->getGraph();
  }
  for (auto function : reference.getOps<func::FuncOp>())
    if (!function.getOps<KernelOp>().empty())
      return context.emitError()
             << "--check needs the graph as it was before fusion";
  if (failed(report(
          ResultChecker::create(reference, getLocalRanks()).moveInto(checker))))
    return failure();

  OwningOpRef<ModuleOp> copy = checker->createProbe();
  if (!copy)
    return success();
  probeProgram = program.withGraph(std::move(copy));
  return failed(probeProgram) ? failure() : openDevice(*probeProgram, probe);
}

LogicalResult Run::readInputs() {
  if (flags.inputs.empty())
    return success();
  SmallVector<int> ranks = flags.check ? getAllRanks() : getLocalRanks();
  auto files = readRankFiles(flags.inputs, ranks, signature.arguments);
  if (!files)
    return report(files.takeError());
  for (auto [rank, tensors] : llvm::zip_equal(ranks, *files))
    givenInputs[rank] = std::move(tensors);
  return checkReplicas(ranks);
}

LogicalResult Run::checkReplicas(ArrayRef<int> ranks) {
  DenseMap<Value, std::pair<int, const HostTensor *>> firsts;
  for (int rank : ranks) {
    for (auto [argument, named, tensor] :
         llvm::zip_equal(program.getArguments(rank), signature.arguments[rank],
                         givenInputs.at(rank))) {
      auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
      if (!isReplicated(function, argument.getArgNumber()))
        continue;
      auto [firstRank, first] =
          firsts.try_emplace(argument, rank, &tensor).first->second;
      if (first->getBytes() != tensor.getBytes())
        return context.emitError()
               << "'" << named.name << "' is marked " << kReplicatedAttrName
               << ", but ranks " << firstRank << " and " << rank
               << " give different bits for it";
    }
  }
  return success();
}

CallTensors Run::getInputs(int64_t call, ArrayRef<int> ranks) const {
  if (flags.inputs.empty())
    return randomInputs.make(call, ranks);
  CallTensors tensors;
  for (int rank : ranks)
    tensors.push_back(givenInputs.at(rank));
  return tensors;
}

void Run::describePlace(const Twine &where, ArtifactTransport transport) {
  place = launcherRank ? formatv("rank {0} of {1}", *launcherRank, worldSize)
                       : spellCount(worldSize, "rank");
  place += " " + where.str();
  if (worldSize > 1)
    place += transport == ArtifactTransport::Peer ? ", through peer memory"
             : transport == ArtifactTransport::Nccl
                 ? ", through NCCL"
                 : ", through peer memory and NCCL";
}

LogicalResult Run::openSimulator(const Program &source, Loaded &loaded) {
  // A graph that is far too large would take long to lower.
  double bytes = 0;
  for (ArrayRef<NamedSpec> own : llvm::concat<const WorldSpecs::value_type>(
           signature.arguments, signature.results))
    for (const NamedSpec &named : own)
      bytes += static_cast<double>(named.spec.getNumBytes());
  if (failed(report(checkSimulatorMemory(bytes))))
    return failure();

  ArtifactTransport transport =
      program.getOptions().getTransports(program.getGraph()).front();
  loaded.tile = source.lowerToTile(transport);
  if (failed(loaded.tile))
    return failure();

  SimulatorOptions options;
  options.seed = flags.seed;
  options.residentBlocks = flags.residentBlocks;
  options.firstEpoch = flags.firstEpoch;
  if (flags.lateRank.getNumOccurrences())
    options.lateRank = flags.lateRank;
  if (flags.stoppedRank.getNumOccurrences())
    options.stoppedRank = flags.stoppedRank;
  describePlace("in the simulator", transport);
  return report(
      createSimulator(*loaded.tile->module, options).moveInto(loaded.device));
}

LogicalResult Run::openCuda(const Program &source, Loaded &loaded) {
  llvm::Expected<int> gpus = countGpus();
  if (!gpus)
    return report(gpus.takeError());
  std::optional<ArtifactTransport> transport =
      launcherRank ? program.getTransport() : ArtifactTransport::Peer;
  FailureOr<std::vector<uint8_t>> artifact = source.getArtifact(transport);
  if (failed(artifact))
    return failure();

  pkb_group_options options{sizeof(options), flags.timeout, PKB_TRANSPORT_AUTO,
                            flags.firstEpoch};
  if (transport && transport != ArtifactTransport::Mixed)
    options.transport = transport == ArtifactTransport::Peer
                            ? PKB_TRANSPORT_PEER
                            : PKB_TRANSPORT_NCCL;
  auto held = group.get(worldSize, launcherRank, options);
  if (!held)
    return report(held.takeError());
  auto opened = CudaDevice::load(*held, getLocalRanks(), *artifact,
                                 source.getSignature());
  if (!opened)
    return report(opened.takeError());
  if (&loaded == &main)
    cuda = opened->get();
  loaded.device = std::move(*opened);

  // A launched process cannot tell how many ranks its host has.
  std::string used = spellCount(std::min(*gpus, worldSize), "GPU");
  describePlace(launcherRank ? "on a host with " + spellCount(*gpus, "GPU")
                : *gpus < worldSize ? "sharing " + used
                                    : "on " + used,
                cuda->getTransport());
  return success();
}

LogicalResult Run::openDevice(const Program &source, Loaded &loaded) {
  if (!flags.evaluate.getNumOccurrences())
    return usesCuda ? openCuda(source, loaded) : openSimulator(source, loaded);
  loaded.device =
      std::make_unique<EvaluatorDevice>(source.getGraph(), flags.evaluate);
  place = spellCount(worldSize, "rank") + " in the evaluator";
  return success();
}

Error Run::makeCalls(raw_ostream &os) {
  auto inputs = [&](int64_t call, ArrayRef<int> ranks) {
    return getInputs(call, ranks);
  };
  CallTensors kept;
  auto consume = [&](int64_t call, CallTensors results,
                     const CallTensors &probeResults) -> Error {
    if (checker)
      if (Error error = checker->add(getInputs(call, getAllRanks()), results,
                                     probeResults))
        return llvm::createStringError(
            formatv("call {0}: {1}", call, llvm::toString(std::move(error))));
    if (call + 1 == flags.repeat)
      kept = std::move(results);
    return Error::success();
  };
  int64_t count = 0;
  auto callUpTo = [&](int64_t end) {
    int64_t begin = std::exchange(count, std::max(count, end));
    return runCalls(*main.device, probe.device.get(), signature, begin, end,
                    inputs, consume);
  };
  if (Error error = callUpTo(flags.repeat))
    return error;
  while (checker && flags.inputs.empty() &&
         count < checker->getCallsToFillPools())
    if (Error error = callUpTo(checker->getCallsToFillPools()))
      return error;
  os << program.getName() << ": " << spellCount(count, "call") << " on "
     << place << "\n";

  if (checker) {
    os << "Every result meets the accuracy rule:\n";
    if (Error error = checker->finish(os))
      return error;
  }
  if (cuda && flags.repeat.getNumOccurrences()) {
    auto seconds = cuda->measure(getInputs(0, getLocalRanks()), flags.repeat);
    if (!seconds)
      return seconds.takeError();
    os << formatv("Median time of a call: {0:f1} us ({1})\n", *seconds * 1e6,
                  place);
  }
  if (flags.outputs.empty())
    return Error::success();
  return writeRankFiles(flags.outputs, getLocalRanks(), signature.results,
                        kept);
}

LogicalResult Run::writeTrace() {
  if (flags.trace.empty() || (!cuda && failed(main.tile)))
    return success();
  FailureOr<std::string> timeline =
      cuda ? recordTrace(program, *cuda, getInputs(0, getLocalRanks()))
           : trace(program.getOptions(), *main.tile);
  if (failed(timeline))
    return failure();
  SmallString<128> path(flags.trace);
  if (launcherRank)
    llvm::sys::path::replace_extension(
        path, formatv("rank{0}{1}", *launcherRank,
                      llvm::sys::path::extension(flags.trace))
                  .str());
  if (Error error = writeFiles(OutputFile{
          std::string(path), [&](raw_ostream &os) { os << *timeline; }}))
    return context.emitError()
           << "cannot write " << llvm::toString(std::move(error));
  return success();
}

LogicalResult Run::execute() {
  if (failed(checkFlags()) || failed(chooseDevice()) || failed(readInputs()) ||
      failed(openDevice(program, main)) || failed(prepareCheck()))
    return failure();

  // Printed at once, so that a failed run claims nothing and the lines of
  // launched processes do not mix.
  std::string summary;
  llvm::raw_string_ostream os(summary);
  if (failed(report(makeCalls(os))) || failed(writeTrace()))
    return failure();
  if (flags.programs.size() == 1)
    llvm::outs() << summary;
  llvm::outs().flush();
  return success();
}

static LogicalResult runProgram(StringRef path, const RunFlags &flags,
                                SharedGroup &group) {
  ToolContext context("pkb-run");
  FailureOr<Program> program = Program::load(context, path, flags.compile);
  return failed(program) ? failure()
                         : Run(context, flags, *program, group).execute();
}

/// Prints a verdict for each program as soon as it is known.
static LogicalResult runSeveral(const RunFlags &flags, SharedGroup &group) {
  for (const auto *flag :
       {&flags.inputs, &flags.outputs, &flags.checkAgainst, &flags.trace}) {
    if (!flag->getNumOccurrences())
      continue;
    ToolContext context("pkb-run");
    return context.emitError()
           << "--" << flag->ArgStr << " takes only one program";
  }
  bool allPassed = true;
  for (const std::string &path : flags.programs) {
    bool passed = succeeded(runProgram(path, flags, group));
    if (group.isLost())
      return failure();
    llvm::outs() << (passed ? "passed: " : "failed: ") << path << "\n";
    llvm::outs().flush();
    allPassed &= passed;
  }
  return success(allPassed);
}

int pkbRunMain(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  refuseWhenOutOfMemory("pkb-run");
  RunFlags flags;
  cl::HideUnrelatedOptions(
      {&flags.category, &flags.compileCategory, &flags.testCategory});
  cl::ParseCommandLineOptions(argc, argv,
                              "Runs a graph or an artifact on all its ranks\n");

  SharedGroup group;
  return failed(flags.programs.size() == 1
                    ? runProgram(flags.programs.front(), flags, group)
                    : runSeveral(flags, group));
}
