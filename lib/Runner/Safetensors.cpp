//===- Safetensors.cpp - Tensors in files, one file a rank ----------------===//
//
// A safetensors file is the length of its header as a little-endian u64, the
// header, and the data. The header is a JSON object that gives each tensor's
// dtype, its shape, and the range of the data that it takes.
//
//===----------------------------------------------------------------------===//

#include "Safetensors.h"

#include "pkb/Files.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace mlir::pkb;

static constexpr size_t kLengthBytes = sizeof(uint64_t);
static constexpr StringLiteral kMetadataKey = "__metadata__";

static StringRef getDtype(ElementType type) {
  // Indexed by ElementType.
  static constexpr std::array<StringLiteral, kElementTypes.size()> kDtypes = {
      "BF16",    "F16",  "F32", "F64", "F8_E4M3", "F8_E5M2",
      "F8_E8M0", "BOOL", "I8",  "I16", "I32",     "I64"};
  return kDtypes[static_cast<size_t>(type)];
}

static SmallString<128> getRankPath(StringRef folder, int rank) {
  SmallString<128> path = folder;
  sys::path::append(path, "rank" + Twine(rank) + ".safetensors");
  return path;
}

static Expected<HostTensor> readTensor(const json::Value &entry, StringRef data,
                                       const NamedSpec &wanted) {
  const auto &[name, spec] = wanted;
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<uint64_t> range;
  json::Path::Root root(name);
  json::ObjectMapper mapper(entry, root);
  if (!mapper || !mapper.map("dtype", dtype) || !mapper.map("shape", shape) ||
      !mapper.map("data_offsets", range))
    return createStringError("damaged header: " + toString(root.getError()));

  if (dtype != getDtype(spec.elementType))
    return createStringError(
        formatv("tensor '{0}' has dtype {1}, but the graph takes {2}", name,
                dtype, getDtype(spec.elementType)));
  if (!equal(shape, spec.shape))
    return createStringError(
        formatv("tensor '{0}' has shape [{1}], but the graph takes [{2}]", name,
                iterator_range(shape), iterator_range(spec.shape)));
  if (range.size() != 2 || range[0] > range[1] ||
      std::cmp_not_equal(range[1] - range[0], spec.getNumBytes()))
    return createStringError(formatv(
        "damaged header: tensor '{0}' takes {1} bytes, but its offsets are "
        "[{2}]",
        name, spec.getNumBytes(), iterator_range(range)));
  if (range[1] > data.size())
    return createStringError(
        formatv("the file is cut short: tensor '{0}' lacks {1} bytes", name,
                range[1] - std::max<uint64_t>(range[0], data.size())));

  HostTensor tensor(spec);
  copy(arrayRefFromStringRef(data.slice(range[0], range[1])),
       tensor.getBytes().begin());
  if (spec.elementType == ElementType::I1 &&
      any_of(tensor.getBytes(), [](uint8_t byte) { return byte > 1; }))
    return createStringError(
        formatv("tensor '{0}' holds a BOOL that is neither 0 nor 1", name));
  return tensor;
}

Expected<RankTensors> mlir::pkb::parseTensors(StringRef bytes,
                                              ArrayRef<NamedSpec> wanted) {
  StringRef body = bytes.substr(kLengthBytes);
  if (!body.starts_with("{"))
    return createStringError("not a safetensors file");
  uint64_t headerSize = support::endian::read64le(bytes.data());
  if (headerSize > body.size())
    return createStringError("the file is cut short inside its header");
  Expected<json::Value> header = json::parse(body.take_front(headerSize));
  if (!header)
    return createStringError("damaged header: " + toString(header.takeError()));
  json::Object &entries = *header->getAsObject();
  entries.erase(kMetadataKey);

  RankTensors tensors;
  for (const NamedSpec &named : wanted) {
    const json::Value *entry = entries.get(named.name);
    if (!entry) {
      auto names = to_vector_of<StringRef>(make_first_range(entries));
      sort(names);
      return createStringError(
          formatv("no tensor is named '{0}'; the file holds [{1}]", named.name,
                  iterator_range(names)));
    }
    Expected<HostTensor> tensor =
        readTensor(*entry, body.drop_front(headerSize), named);
    if (!tensor)
      return tensor.takeError();
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}

static Expected<RankTensors> readFile(StringRef path,
                                      ArrayRef<NamedSpec> wanted) {
  if (wanted.empty())
    return RankTensors();
  auto buffer = MemoryBuffer::getFile(path, /*IsText=*/false,
                                      /*RequiresNullTerminator=*/false);
  if (!buffer)
    return errorCodeToError(buffer.getError());
  return parseTensors((*buffer)->getBuffer(), wanted);
}

Expected<CallTensors> mlir::pkb::readRankFiles(StringRef folder,
                                               ArrayRef<int> ranks,
                                               const WorldSpecs &wanted) {
  CallTensors tensors;
  for (int rank : ranks) {
    SmallString<128> path = getRankPath(folder, rank);
    if (Error error =
            readFile(path, wanted[rank]).moveInto(tensors.emplace_back()))
      return createFileError(path, std::move(error));
  }
  return tensors;
}

static void printTensors(raw_ostream &os, ArrayRef<NamedSpec> names,
                         const RankTensors &tensors) {
  json::Object entries;
  int64_t offset = 0;
  for (const auto &[name, spec] : names) {
    int64_t end = offset + spec.getNumBytes();
    entries[name] = json::Object{{"dtype", getDtype(spec.elementType)},
                                 {"shape", json::Array(spec.shape)},
                                 {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string header = formatv("{0}", json::Value(std::move(entries)));
  header.resize(alignTo(header.size(), kLengthBytes), ' ');

  support::endian::write<uint64_t>(os, header.size(), endianness::little);
  os << header;
  for (const HostTensor &tensor : tensors)
    os << toStringRef(tensor.getBytes());
}

Error mlir::pkb::writeRankFiles(StringRef folder, ArrayRef<int> ranks,
                                const WorldSpecs &names,
                                const CallTensors &tensors) {
  for (ArrayRef<NamedSpec> own : names)
    if (any_of(own, [](auto &named) { return named.name == kMetadataKey; }))
      return createStringError("safetensors reserves the name '" +
                               kMetadataKey + "'");
  if (std::error_code code = sys::fs::create_directories(folder))
    return createFileError(folder, code);

  SmallVector<OutputFile> files;
  for (size_t place : seq(ranks.size()))
    files.push_back({getRankPath(folder, ranks[place]).str().str(),
                     [&, place](raw_ostream &os) {
                       printTensors(os, names[ranks[place]], tensors[place]);
                     }});
  return writeFiles(files);
}
