//===- Operands.cpp - One rank's tensors in a call ------------------------===//
//
// Checks the pointers of a call, and stages those that kernels cannot take.
//
//===----------------------------------------------------------------------===//

#include "Operands.h"

#include "Error.h"
#include "pkb/kernel_abi.h"

namespace pkb::runtime {

Operands::Operands(Kind kind, const Tensors &tensors, const Rank &rank)
    : kind(kind), rank(rank), addresses(tensors.size()) {
  for (size_t i = 0; i < tensors.size(); ++i)
    if (artifact::isOnRank(*tensors[i], rank.index))
      operands.push_back({&*tensors[i], i, artifact::getByteSize(*tensors[i])});
}

void Operands::set(std::span<const void *const> pointers) {
  const char *noun = kind == Kind::Argument ? "argument" : "result";
  if (pointers.size() != operands.size())
    fail("expected ", operands.size(), " ", noun, "s, but got ",
         pointers.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    Operand &operand = operands[i];
    if (operand.bytes == 0)
      continue;
    const std::string &name = operand.tensor->name;
    if (!pointers[i])
      fail(noun, " ", i, " ('", name, "') is null");
    operand.given = toAddress(pointers[i]);
    if (operand.given % abi::kTensorAlignment == 0)
      continue;
    uint64_t alignment = rank.stagingPool
                             ? artifact::getByteSize(operand.tensor->dtype)
                             : abi::kTensorAlignment;
    if (operand.given % alignment != 0)
      fail(noun, " ", i, " ('", name, "') must be aligned to ", alignment,
           " bytes, but is at ", pointers[i]);
  }
}

void Operands::stage(CUstream stream) {
  for (const Operand &operand : operands) {
    CUdeviceptr &address = addresses[operand.index];
    address = operand.given;
    if (address % abi::kTensorAlignment == 0)
      continue;
    PKB_CUDA(cuMemAllocFromPoolAsync, &address, operand.bytes, rank.stagingPool,
             stream);
    if (kind == Kind::Argument)
      PKB_CUDA(cuMemcpyAsync, address, operand.given, operand.bytes, stream);
  }
}

void Operands::fillFrom(const Operands &arguments, CUstream stream) const {
  for (const Operand &operand : operands) {
    if (!operand.tensor->updates)
      continue;
    CUdeviceptr source = arguments.getAddress(*operand.tensor->updates);
    if (source != getAddress(operand.index))
      PKB_CUDA(cuMemcpyAsync, getAddress(operand.index), source, operand.bytes,
               stream);
  }
}

void Operands::unstage(CUstream stream) {
  for (const Operand &operand : operands) {
    CUdeviceptr address = addresses[operand.index];
    if (address == operand.given)
      continue;
    if (kind == Kind::Result)
      PKB_CUDA(cuMemcpyAsync, operand.given, address, operand.bytes, stream);
    PKB_CUDA(cuMemFreeAsync, address, stream);
  }
}

} // namespace pkb::runtime
