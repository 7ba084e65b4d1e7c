//===- Limits.cpp - The largest graphs that the tools take ----------------===//

#include "Limits.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Diagnostics.h"

using namespace mlir;
using namespace mlir::pkb;

constexpr size_t kMaxMebibytes = 64;
constexpr int64_t kMaxDepth = 1000, kMaxOps = 250'000, kMaxParts = 1 << 22;

/// The most brackets that are open at once, outside strings and comments.
static int64_t measureNesting(StringRef text) {
  int64_t depth = 0, deepest = 0;
  while (!text.empty()) {
    if (text.consume_front("//")) {
      text = text.split('\n').second;
    } else if (text.consume_front("\"")) {
      while (!text.empty() && !text.consume_front("\""))
        text = text.substr(text.front() == '\\' ? 2 : 1);
    } else if (!text.consume_front("->")) {
      if (StringRef("([{<").contains(text.front()))
        deepest = std::max(deepest, ++depth);
      else if (StringRef(")]}>").contains(text.front()))
        depth = std::max<int64_t>(depth - 1, 0);
      text = text.drop_front();
    }
  }
  return deepest;
}

static LogicalResult refuseNesting(Location place) {
  return emitError(place) << "the graph is nested more than " << kMaxDepth
                          << " levels deep";
}

LogicalResult pkb::checkLimits(const llvm::MemoryBuffer &file, Location place) {
  if (file.getBufferSize() > kMaxMebibytes << 20)
    return emitError(place)
           << "the graph has " << file.getBufferSize()
           << " bytes, above the limit of " << kMaxMebibytes << " MiB";
  if (!isBytecode(file) && measureNesting(file.getBuffer()) > kMaxDepth)
    return refuseNesting(place);
  return success();
}

namespace {
/// An attribute or a type, as large as it would be if it were written out.
struct Extent {
  int64_t depth = 1, parts = 1;
};

class Gauge {
public:
  explicit Gauge(Location place) : place(place) {}

  LogicalResult check(Operation *op, int64_t depth);

private:
  /// Stops descending once the depth is over the limit.
  template <typename AttributeOrType>
  Extent measure(AttributeOrType whole, int64_t above);

  Location place;
  DenseMap<const void *, Extent> known;
  int64_t ops = 0;
};
} // namespace

template <typename AttributeOrType>
Extent Gauge::measure(AttributeOrType whole, int64_t above) {
  if (auto found = known.find(whole.getAsOpaquePointer()); found != known.end())
    return found->second;
  Extent extent;
  auto add = [&](auto part) {
    if (above + extent.depth > kMaxDepth)
      return;
    Extent own = measure(part, above + 1);
    extent = {std::max(extent.depth, own.depth + 1),
              std::min(extent.parts + own.parts, kMaxParts + 1)};
  };
  whole.walkImmediateSubElements(add, add);
  return known[whole.getAsOpaquePointer()] = extent;
}

LogicalResult Gauge::check(Operation *op, int64_t depth) {
  if (++ops > kMaxOps)
    return emitError(place) << "the graph has more than " << kMaxOps << " ops";
  SmallVector<Extent> extents{measure<Attribute>(op->getAttrDictionary(), 0),
                              measure<Attribute>(op->getLoc(), 0)};
  for (Type type : op->getResultTypes())
    extents.push_back(measure(type, 0));
  for (Extent extent : extents) {
    if (std::max(depth, extent.depth) > kMaxDepth)
      return refuseNesting(place);
    if (extent.parts > kMaxParts)
      return emitError(place)
             << "the attributes of a '" << op->getName() << "' have more than "
             << kMaxParts << " parts once their aliases are written out";
  }
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      if (failed(check(&inner, depth + 1)))
        return failure();
  return success();
}

LogicalResult pkb::checkLimits(ModuleOp graph, Location place) {
  return Gauge(place).check(graph, 1);
}
