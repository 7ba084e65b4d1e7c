//===- artifact.h - Writes and reads .pkb files -----------------*- C++ -*-===//
//
// The one writer and the one reader of artifacts, shared by the compiler and
// the runtime (CMake target pkb_artifact). Both work on ProgramT and the other
// plain structs that flatc generates from artifact.fbs. Nothing here throws.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_ARTIFACT_H
#define PKB_ARTIFACT_H

#include "pkb/artifact_generated.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace pkb::artifact {

inline constexpr uint32_t kFormatVersion = 3;

struct Artifact {
  ProgramT program;
  uint64_t checksum = 0;
};

/// Returns the contents of a .pkb file. Does not verify `program`.
std::vector<uint8_t> serialize(const ProgramT &program);

/// Whether `bytes` start like an artifact, sound or not.
bool hasIdentifier(std::span<const uint8_t> bytes);

/// Checks the envelope, unpacks the program and verifies it. On failure returns
/// nothing and sets `error`. `bytes` need no alignment.
std::optional<Artifact> parse(std::span<const uint8_t> bytes,
                              std::string &error);

/// Checks every index and range in `program`, and that the ranks' transfers
/// match. On failure returns false and sets `error`.
bool verify(const ProgramT &program, std::string &error);

/// The type's name in MLIR, such as "bf16".
const char *getName(DType dtype);

/// The size of a verified tensor. An i1 takes a byte.
uint64_t getByteSize(const TensorT &tensor);
uint64_t getByteSize(DType dtype);

/// Whether `tensor` is in the signature of `rank`.
bool isOnRank(const TensorT &tensor, uint32_t rank);

} // namespace pkb::artifact

#endif // PKB_ARTIFACT_H
