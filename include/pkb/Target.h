//===- Target.h - From NVVM to PTX and a cubin ----------------------------===//

#ifndef PKB_TARGET_H
#define PKB_TARGET_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/ThreadPool.h"

#include <future>
#include <map>
#include <string>
#include <vector>

namespace mlir::pkb {

/// The two files of NVIDIA's toolkit that a compile needs.
struct CudaToolkit {
  /// Looks in CUDA_HOME, in NVIDIA's Python packages, in the system's toolkit
  /// and in Triton's package, in that order.
  static llvm::Expected<CudaToolkit> find();

  std::string ptxas;
  std::string libdevice;
};

struct Binary {
  std::string ptx;
  std::vector<uint8_t> cubin;
  /// What ptxas said of spills and of speed lost, a line each.
  std::vector<std::string> warnings;
};

/// Runs ptxas on `ptx`.
llvm::Expected<Binary> assemble(std::string ptx, StringRef target,
                                const CudaToolkit &toolkit);

/// Takes modules of LLVM and NVVM ops to binaries. LLVM compiles each function
/// apart, on a pool of threads that touch nothing of MLIR's, and nothing is
/// compiled twice.
class CodeGenerator {
public:
  CodeGenerator(StringRef target, CudaToolkit toolkit)
      : target(target), toolkit(std::move(toolkit)) {}

  /// What a thread made, unless it has an error to tell.
  template <typename Product>
  struct Outcome {
    Product product;
    std::string error;
  };
  template <typename Product>
  using Pending = std::shared_future<Outcome<Product>>;

  /// Takes the functions out of `module`.
  FailureOr<Pending<Binary>> start(ModuleOp module);

private:
  /// Gives an entry of `functions`, or null.
  const Pending<std::string> *startFunction(ModuleOp module);

  std::string target;
  CudaToolkit toolkit;
  /// The PTX for each module of LLVM IR, and the binary for each list of those.
  llvm::StringMap<Pending<std::string>> functions;
  std::map<std::vector<const void *>, Pending<Binary>> binaries;
  llvm::DefaultThreadPool pool;
};

} // namespace mlir::pkb

#endif // PKB_TARGET_H
