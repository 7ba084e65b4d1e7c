//===- CAPI.h - What the Python package calls in the compiler -----*- C -*-===//
//
// The package and the library ship together, so this interface is private to
// them and may change in any release. Compiling is not here: the package runs
// pkb-compile, so that a crash of the compiler does not end the user's process.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CAPI_H
#define PKB_CAPI_H

#include <stddef.h>
#include <stdint.h>

#define PKB_CAPI __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/// Receives a string that is valid only during the callback.
typedef void (*PkbStringCallback)(const char *text);

/// Gives the paths of the ptxas and then the libdevice that a compile would
/// use, or nothing if it would find none.
PKB_CAPI void pkbFindToolkit(PkbStringCallback onPath);

/// A row-major tensor of one rank, in the caller's memory.
typedef struct PkbHostTensor {
  int64_t rank;
  /// As MLIR spells it: "bf16".
  const char *elementType;
  const int64_t *shape;
  size_t numDimensions;
  void *data;
} PkbHostTensor;

typedef struct PkbSimulator PkbSimulator;

/// Reads what `pkb-compile --for-simulator` wrote. Returns null after a call of
/// `onError`.
PKB_CAPI PkbSimulator *pkbSimulatorCreate(const char *bytes, size_t size,
                                          PkbStringCallback onError);

/// Runs one call for all ranks. Each rank's tensors are in the order of its
/// signature. A call that fails calls `onError`, and does not affect the next.
PKB_CAPI void pkbSimulatorCall(PkbSimulator *simulator,
                               const PkbHostTensor *arguments,
                               size_t numArguments,
                               const PkbHostTensor *results, size_t numResults,
                               PkbStringCallback onError);

PKB_CAPI void pkbSimulatorDestroy(PkbSimulator *simulator);

#ifdef __cplusplus
} // extern "C"
#endif

#endif // PKB_CAPI_H
