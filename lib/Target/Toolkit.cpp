//===- Toolkit.cpp - Finds NVIDIA's toolkit and runs its assembler --------===//

#include "pkb/Target.h"

#include "ToolkitPath.h"
#include "pkb/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::pkb;
namespace fs = llvm::sys::fs;

static llvm::Expected<std::string> readFile(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return llvm::createFileError(path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

/// The folder of Python packages that pkb is one of, or the one that the build
/// named. Empty if there is neither.
static std::string findPythonPackages() {
  Dl_info library;
  SmallString<128> path;
  if (dladdr(reinterpret_cast<void *>(&findPythonPackages), &library) &&
      !fs::real_path(library.dli_fname, path)) {
    StringRef folder = llvm::sys::path::parent_path(path);
    if (folder.consume_back("/pkb/_native/lib"))
      return folder.str();
  }
  return kConfiguredPythonPackages;
}

/// The toolkit whose ptxas is on the PATH, or else empty.
static std::string findHomeOnPath() {
  llvm::ErrorOr<std::string> ptxas = llvm::sys::findProgramByName("ptxas");
  SmallString<128> path;
  if (!ptxas || fs::real_path(*ptxas, path))
    return "";
  return llvm::sys::path::parent_path(llvm::sys::path::parent_path(path)).str();
}

/// Whether the toolkit's header says that its ptxas cannot read our PTX.
static bool isTooOld(const std::string &home) {
  constexpr unsigned kOldestVersion = 12080;
  auto header = llvm::MemoryBuffer::getFile(home + "/include/cuda.h");
  if (!header)
    return false;
  StringRef text = (*header)->getBuffer().split("#define CUDA_VERSION ").second;
  unsigned version = 0;
  return !text.consumeInteger(10, version) && version < kOldestVersion;
}

llvm::Expected<CudaToolkit> CudaToolkit::find() {
  std::string packages = findPythonPackages();
  auto inPackages = [&](const char *folder) {
    return packages.empty() ? "" : packages + folder;
  };
  // PyTorch's builds for CUDA bring Triton, and so the last of these.
  const std::string homes[] = {
      llvm::sys::Process::GetEnv("CUDA_HOME").value_or(""),
      inPackages("/nvidia/cu13"),
      kConfiguredCudaHome,
      "/usr/local/cuda",
      findHomeOnPath(),
      inPackages("/triton/backends/nvidia")};

  SmallVector<std::string> searched;
  for (const std::string &home : homes) {
    if (home.empty() || llvm::is_contained(searched, home))
      continue;
    searched.push_back(home);
    for (const char *folder : {"/nvvm/libdevice", "/lib"}) {
      CudaToolkit toolkit{home + "/bin/ptxas",
                          home + folder + "/libdevice.10.bc"};
      if (fs::can_execute(toolkit.ptxas) && fs::exists(toolkit.libdevice) &&
          !isTooOld(home))
        return toolkit;
    }
  }
  return llvm::createStringError(
      "found no ptxas and libdevice of CUDA 12.8 or newer in " +
      llvm::join(searched, " or ") +
      "; set CUDA_HOME to a CUDA toolkit, or install the Python packages "
      "nvidia-cuda-nvcc and nvidia-nvvm beside pkb");
}

/// ptxas files under "info" the C75xx notes, which say that it serialised the
/// tensor cores' work or ignored a register budget.
static bool isWarning(StringRef line) {
  return line.starts_with("ptxas warning") || line.contains("; warning") ||
         line.contains("(C75");
}

/// A few spills are the price of more blocks on an SM, and stay in its cache.
/// Only among the tensor cores' work is every one worth a warning.
static bool isHarmlessSpill(StringRef line, StringRef ptx) {
  constexpr uint64_t kHarmlessBytes = 512;
  auto [function, sizes] =
      line.split("spilled to local memory in function '").second.split("', ");
  uint64_t bytes = 0;
  if (sizes.consumeInteger(10, bytes) || bytes > kHarmlessBytes)
    return false;
  StringRef code = ptx.split((".entry " + function + "(").str()).second;
  return !code.split(".entry ").first.contains("mma.");
}

llvm::Expected<Binary> pkb::assemble(std::string ptx, StringRef target,
                                     const CudaToolkit &toolkit) {
  SmallString<128> folder;
  if (std::error_code error = fs::createUniqueDirectory("pkb", folder))
    return llvm::createStringError("cannot make a temporary folder: " +
                                   error.message());
  llvm::scope_exit removeFolder([&] { (void)fs::remove_directories(folder); });
  std::string input = (folder + "/kernels.ptx").str();
  std::string output = (folder + "/kernels.cubin").str();
  std::string logPath = (folder + "/log").str();
  if (llvm::Error error =
          writeFiles(OutputFile{input, [&](raw_ostream &os) { os << ptx; }}))
    return error;

  std::string failure;
  int status = llvm::sys::ExecuteAndWait(
      toolkit.ptxas,
      {toolkit.ptxas, "--gpu-name", target, "--verbose", "--warn-on-spills",
       "--generate-line-info", "--split-compile=0", input, "--output-file",
       output},
      /*Env=*/std::nullopt, {StringRef(), logPath, logPath},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &failure);
  if (status < 0)
    return llvm::createStringError(toolkit.ptxas + " failed: " + failure);
  llvm::Expected<std::string> log = readFile(logPath);
  if (!log)
    return log.takeError();
  if (status != 0)
    return llvm::createStringError(toolkit.ptxas +
                                   " failed: " + StringRef(*log).trim());
  llvm::Expected<std::string> cubin = readFile(output);
  if (!cubin)
    return cubin.takeError();

  Binary binary{std::move(ptx), {cubin->begin(), cubin->end()}};
  for (StringRef line : llvm::split(*log, '\n'))
    if (isWarning(line) && !isHarmlessSpill(line, binary.ptx))
      binary.warnings.push_back(line.split(": ").second.trim().str());
  return binary;
}
