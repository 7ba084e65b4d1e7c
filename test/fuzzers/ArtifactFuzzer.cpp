//===- ArtifactFuzzer.cpp - Any bytes as a .pkb file ----------------------===//

#include "pkb/artifact.h"

#include "llvm/Support/xxhash.h"

using namespace pkb::artifact;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::string error;
  parse({data, size}, error);

  // With the right checksum, a damaged payload gets as far as the verifier.
  flatbuffers::Verifier verifier(data, size);
  if (!VerifyEnvelopeBuffer(verifier) || !GetEnvelope(data)->payload())
    return 0;
  llvm::ArrayRef payload(GetEnvelope(data)->payload()->data(),
                         GetEnvelope(data)->payload()->size());
  flatbuffers::FlatBufferBuilder file;
  FinishEnvelopeBuffer(
      file, CreateEnvelope(file, kFormatVersion, llvm::xxh3_64bits(payload),
                           file.CreateVector(payload.data(), payload.size())));
  parse({file.GetBufferPointer(), file.GetSize()}, error);
  return 0;
}
