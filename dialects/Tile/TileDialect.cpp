//===- TileDialect.cpp - The tile dialect, its types and attributes -------===//

#include "Tile/TileOps.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb::tile;

#include "Tile/TileDialect.cpp.inc"
#include "Tile/TileEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "Tile/TileAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "Tile/TileTypes.cpp.inc"

#define GET_OP_CLASSES
#include "Tile/TileOps.cpp.inc"

namespace {
/// Prints each layout once, above the module.
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Tile/TileAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "Tile/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Tile/TileOps.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t warpRows, int64_t warpColumns,
                                 int64_t laneRows, int64_t laneColumns,
                                 int64_t vector) {
  for (int64_t size : {warpRows, warpColumns, laneRows, laneColumns, vector})
    if (size <= 0 || size > kWarpSize || !llvm::isPowerOf2_64(size))
      return emitError() << "expected powers of two up to 32, found " << size;
  if (laneRows * laneColumns != kWarpSize)
    return emitError() << "expected 32 lanes, found " << laneRows * laneColumns;
  return success();
}

LayoutAttr LayoutAttr::of(Type tile) {
  return cast<LayoutAttr>(cast<RankedTensorType>(tile).getEncoding());
}

bool mlir::pkb::tile::isRegisterTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() != 2 || !tensor.hasStaticShape())
    return false;
  auto layout = dyn_cast_if_present<LayoutAttr>(tensor.getEncoding());
  auto covers = [](int64_t pattern, int64_t size) {
    return size == 1 || (size > 0 && size % pattern == 0);
  };
  return layout && covers(layout.getPatternRows(), tensor.getDimSize(0)) &&
         covers(layout.getPatternColumns(), tensor.getDimSize(1));
}

Type mlir::pkb::tile::getMaskType(Type tile) {
  auto tensor = dyn_cast<RankedTensorType>(tile);
  return tensor ? tensor.clone(IntegerType::get(tile.getContext(), 1)) : tile;
}
