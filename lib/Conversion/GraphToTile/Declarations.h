//===- Declarations.h - Adds members to a program ---------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_DECLARATIONS_H
#define PKB_CONVERSION_GRAPHTOTILE_DECLARATIONS_H

#include "Tile/TileOps.h"

namespace mlir::pkb {

/// Adds members to a program, under names that are unique in it.
class Declarations {
public:
  explicit Declarations(tile::ProgramOp program) : symbols(program) {}

  template <typename Op, typename... Args>
  Op add(Location loc, const Twine &name, Args... args) {
    OpBuilder builder(loc.getContext());
    // The symbol table would try every number that a name has had.
    std::string unique = name.str();
    if (int64_t earlier = uses[unique]++)
      unique += "_" + std::to_string(earlier - 1);
    auto op = Op::create(builder, loc, builder.getStringAttr(unique), args...);
    symbols.insert(op);
    return op;
  }

  tile::BufferOp addBuffer(Location loc, const Twine &name, tile::Space space,
                           std::optional<int64_t> position, int64_t elements,
                           Type element) {
    Builder builder(loc.getContext());
    return add<tile::BufferOp>(
        loc, name, tile::SpaceAttr::get(loc.getContext(), space),
        position ? builder.getI64IntegerAttr(*position) : IntegerAttr(),
        TypeAttr::get(MemRefType::get({elements}, element)));
  }

private:
  SymbolTable symbols;
  llvm::StringMap<int64_t> uses;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_DECLARATIONS_H
