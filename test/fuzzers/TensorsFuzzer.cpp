//===- TensorsFuzzer.cpp - Any bytes as a .safetensors file ---------------===//

#include "Runner/Safetensors.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir::pkb;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  for (const ElementTypeInfo &info : kElementTypes)
    llvm::consumeError(
        parseTensors(llvm::toStringRef(llvm::ArrayRef(data, size)),
                     NamedSpec{"x", {info.type, {2, 3}}})
            .takeError());
  return 0;
}
