//===- GraphDialect.cpp - The attributes of a graph's module and function -===//

#include "Graph/GraphOps.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::pkb;

#include "Graph/GraphDialect.cpp.inc"
#include "Graph/GraphEnums.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "Graph/GraphTypes.cpp.inc"

/// Bounds the tables, indexed by rank, that the verifiers and passes build.
constexpr int64_t kMaxWorldSize = 1024;

namespace {
/// The first encoding had no version. Bytecode.cpp tells the two apart.
struct BytecodeVersion : BytecodeDialectInterface {
  explicit BytecodeVersion(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  static constexpr uint64_t kCurrent = 2;

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(kCurrent);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version <= kCurrent)
      return std::make_unique<DialectVersion>();
    reader.emitError("expected pkb's bytecode in version ")
        << kCurrent << " or older, but found " << version;
    return nullptr;
  }
};
} // namespace

void GraphDialect::initialize() {
  addInterfaces<BytecodeVersion>();
  addTypes<ChannelType>();
  addOperations<
#define GET_OP_LIST
#include "Graph/GraphOps.cpp.inc"
      >();
}

int64_t pkb::getWorldSize(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto size = op->getAttrOfType<IntegerAttr>(kWorldSizeAttrName))
      return size.getInt();
  return 1;
}

std::string pkb::getArgumentName(FunctionOpInterface function, unsigned index) {
  auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttrName);
  return name ? name.str() : "arg" + std::to_string(index);
}

std::string pkb::getResultName(FunctionOpInterface function, unsigned index) {
  auto name = function.getResultAttrOfType<StringAttr>(index, kNameAttrName);
  return name ? name.str() : "result" + std::to_string(index);
}

/// The sorted ranks in a `pkb.ranks`. None if it is absent or malformed.
static SmallVector<int64_t> readRanks(Attribute attribute) {
  SmallVector<int64_t> ranks;
  if (auto dense = dyn_cast_if_present<DenseI32ArrayAttr>(attribute))
    llvm::append_range(ranks, dense.asArrayRef());
  if (auto array = dyn_cast_if_present<ArrayAttr>(attribute)) {
    for (Attribute element : array) {
      auto rank = dyn_cast<IntegerAttr>(element);
      if (!rank || !(rank.getType().isSignlessInteger(32) ||
                     rank.getType().isSignlessInteger(64)))
        return {};
      ranks.push_back(rank.getInt());
    }
  }
  llvm::sort(ranks);
  return ranks;
}

SmallVector<int64_t> pkb::getFunctionRanks(FunctionOpInterface function) {
  SmallVector<int64_t> ranks = readRanks(function->getAttr(kRanksAttrName));
  return ranks.empty() ? resolveGroups(function, nullptr).front() : ranks;
}

SmallVector<int64_t> pkb::getArgumentRanks(FunctionOpInterface function,
                                           unsigned index) {
  SmallVector<int64_t> ranks =
      readRanks(function.getArgAttr(index, kRanksAttrName));
  return ranks.empty() ? getFunctionRanks(function) : ranks;
}

SmallVector<int64_t> pkb::getResultRanks(FunctionOpInterface function,
                                         unsigned index) {
  SmallVector<int64_t> ranks =
      readRanks(function.getResultAttr(index, kRanksAttrName));
  return ranks.empty() ? getFunctionRanks(function) : ranks;
}

bool pkb::isReplicated(FunctionOpInterface function, unsigned index) {
  return static_cast<bool>(function.getArgAttr(index, kReplicatedAttrName));
}

BlockArgument pkb::findCount(FunctionOpInterface function) {
  auto counts =
      llvm::filter_to_vector(function.getArguments(), [&](BlockArgument each) {
        return !!function.getArgAttr(each.getArgNumber(), kCapacityAttrName);
      });
  bool isShared =
      counts.size() == 1 &&
      !function.getArgAttr(counts[0].getArgNumber(), kRanksAttrName);
  return isShared ? counts.front() : nullptr;
}

int64_t pkb::getCapacity(BlockArgument count) {
  return cast<FunctionOpInterface>(count.getOwner()->getParentOp())
      .getArgAttrOfType<IntegerAttr>(count.getArgNumber(), kCapacityAttrName)
      .getValue()
      .getSExtValue();
}

static LogicalResult verifyRanks(Operation *op, Attribute attribute) {
  auto error = [&] {
    return emitError(op->getLoc()) << "'" << kRanksAttrName << "' ";
  };
  SmallVector<int64_t> ranks = readRanks(attribute);
  if (ranks.empty())
    return error() << "must be a list of at least one rank, but is "
                   << attribute;
  int64_t worldSize = getWorldSize(op);
  for (int64_t rank : ranks)
    if (rank < 0 || rank >= worldSize)
      return error() << "must hold ranks from 0 to " << worldSize - 1
                     << ", but holds " << rank;
  if (auto *twice = llvm::adjacent_find(ranks); twice != ranks.end())
    return error() << "holds rank " << *twice << " twice";
  return success();
}

LogicalResult GraphDialect::verifyOperationAttribute(Operation *op,
                                                     NamedAttribute attribute) {
  StringRef name = attribute.getName();
  auto error = [&] { return emitError(op->getLoc()) << "'" << name << "' "; };
  if (name == kRanksAttrName) {
    if (!isa<FunctionOpInterface>(op))
      return error() << "belongs on a function, but is on '" << op->getName()
                     << "'";
    return verifyRanks(op, attribute.getValue());
  }
  if (name == "pkb.unrounded") {
    if (!isa<GemmOp, ScaledGemmOp>(op) || !isa<UnitAttr>(attribute.getValue()))
      return error() << "belongs on a 'pkb.gemm', without a value";
    return success();
  }
  if (name != kWorldSizeAttrName && name != kIRVersionAttrName)
    return error() << "is unknown; expected '" << kWorldSizeAttrName << "', '"
                   << kIRVersionAttrName << "' or '" << kRanksAttrName << "'";
  if (!isa<ModuleOp>(op))
    return error() << "belongs on the module, but is on '" << op->getName()
                   << "'";

  auto integer = dyn_cast<IntegerAttr>(attribute.getValue());
  if (!integer || !(integer.getType().isSignlessInteger(32) ||
                    integer.getType().isSignlessInteger(64)))
    return error() << "must be an i32 or i64, but is " << attribute.getValue();
  int64_t value = integer.getInt();
  if (value < 1)
    return error() << "must be at least 1, but is " << value;
  if (name == kWorldSizeAttrName && value > kMaxWorldSize)
    return error() << "must be at most " << kMaxWorldSize << ", but is "
                   << value;
  if (name == kIRVersionAttrName && value > kIRVersion)
    return error() << "is " << value << ", but this pkb reads versions up to "
                   << kIRVersion << "; use a newer pkb";
  return success();
}

/// Verifies that no rank has two arguments, or two results, of one name.
static LogicalResult verifyUniqueNames(FunctionOpInterface function,
                                       bool isArgument) {
  StringRef kind = isArgument ? "argument" : "result";
  auto getName = isArgument ? getArgumentName : getResultName;
  auto getRanks = isArgument ? getArgumentRanks : getResultRanks;
  llvm::StringMap<SmallVector<unsigned, 1>> bearers;
  for (unsigned index : llvm::seq(isArgument ? function.getNumArguments()
                                             : function.getNumResults())) {
    std::string name = getName(function, index);
    for (unsigned other : bearers[name]) {
      SmallVector<int64_t> ranks = getRanks(function, other);
      if (llvm::any_of(getRanks(function, index), [&](int64_t rank) {
            return llvm::binary_search(ranks, rank);
          }))
        return emitError(function.getLoc())
               << kind << " " << other << " and " << kind << " " << index
               << " are both named \"" << name << "\"";
    }
    bearers[name].push_back(index);
  }
  return success();
}

/// Verifies an attribute on argument or result `index` of `op`.
static LogicalResult verifySignatureAttribute(Operation *op, bool isArgument,
                                              unsigned index,
                                              NamedAttribute attribute) {
  auto error = [&] {
    return emitError(op->getLoc())
           << (isArgument ? "argument " : "result ") << index;
  };
  if (attribute.getName() == kRanksAttrName)
    return verifyRanks(op, attribute.getValue());
  if (attribute.getName() == kReplicatedAttrName && isArgument) {
    if (!isa<UnitAttr>(attribute.getValue()))
      return error() << " must have '" << kReplicatedAttrName
                     << "' without a value, but has " << attribute.getValue();
    return success();
  }
  auto function = cast<FunctionOpInterface>(op);
  if (attribute.getName() == kCapacityAttrName && isArgument) {
    auto capacity = dyn_cast<IntegerAttr>(attribute.getValue());
    auto type = dyn_cast<RankedTensorType>(function.getArgumentTypes()[index]);
    if (!capacity || !capacity.getValue().isStrictlyPositive() ||
        !capacity.getValue().isIntN(31) || !type || type.getRank() != 0 ||
        !type.getElementType().isSignlessInteger(32))
      return error() << " must be a tensor<i32> with a positive '"
                     << kCapacityAttrName << "' below 2^31";
    return success();
  }
  if (attribute.getName() == kPaddedAttrName) {
    auto strides = dyn_cast<DenseI64ArrayAttr>(attribute.getValue());
    if (!strides || llvm::any_of(strides.asArrayRef(),
                                 [](int64_t stride) { return stride <= 0; }))
      return error() << " must have positive strides in '" << kPaddedAttrName
                     << "', as in array<i64: 64>, but has "
                     << attribute.getValue();
    return success();
  }
  if (attribute.getName() != kNameAttrName)
    return error() << " has the unknown attribute '"
                   << attribute.getName().getValue() << "'; expected '"
                   << kNameAttrName << "' or '" << kPaddedAttrName << "', or '"
                   << kReplicatedAttrName << "' or '" << kCapacityAttrName
                   << "' on an argument";
  auto name = dyn_cast<StringAttr>(attribute.getValue());
  if (!name || name.empty() || !llvm::json::isUTF8(name.getValue()))
    return error() << " must be named by a non-empty UTF-8 string, but has "
                   << attribute.getValue();

  // The first name checks them all, which keeps long signatures linear.
  for (unsigned earlier : llvm::reverse(llvm::seq(index)))
    if (isArgument ? function.getArgAttr(earlier, kNameAttrName)
                   : function.getResultAttr(earlier, kNameAttrName))
      return success();
  return verifyUniqueNames(function, isArgument);
}

LogicalResult GraphDialect::verifyRegionArgAttribute(Operation *op,
                                                     unsigned regionIndex,
                                                     unsigned argIndex,
                                                     NamedAttribute attribute) {
  return verifySignatureAttribute(op, /*isArgument=*/true, argIndex, attribute);
}

LogicalResult
GraphDialect::verifyRegionResultAttribute(Operation *op, unsigned regionIndex,
                                          unsigned resultIndex,
                                          NamedAttribute attribute) {
  return verifySignatureAttribute(op, /*isArgument=*/false, resultIndex,
                                  attribute);
}
