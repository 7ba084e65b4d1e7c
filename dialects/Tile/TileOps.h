//===- TileOps.h - The tile dialect -----------------------------*- C++ -*-===//
//
// Declares the dialect `pkb_tile`: its attributes, types and ops.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TILE_TILEOPS_H
#define PKB_TILE_TILEOPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "Tile/TileDialect.h.inc"
#include "Tile/TileEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Tile/TileAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Tile/TileTypes.h.inc"

namespace mlir::pkb::tile {

constexpr int64_t kWarpSize = 32;

/// Whether `type` is a 2-D tensor that its layout covers exactly.
bool isRegisterTile(Type type);

/// A tile of `i1` with the shape and layout of `tile`.
Type getMaskType(Type tile);

/// Checks that `op` is in a role, and that its tiles span that role's warps.
LogicalResult verifyInRole(Operation *op);

/// Marks an op that a role executes with all its threads.
template <typename ConcreteOp>
struct InRole : OpTrait::TraitBase<ConcreteOp, InRole> {
  static LogicalResult verifyTrait(Operation *op) { return verifyInRole(op); }
};

} // namespace mlir::pkb::tile

#define GET_OP_CLASSES
#include "Tile/TileOps.h.inc"

namespace mlir::pkb::tile {

/// The buffer, flags or kernel called `name` in the program around `user`, or
/// null. It searches the program, so code that looks up many should keep a
/// SymbolTable.
template <typename MemberOp>
MemberOp lookupMember(Operation *user, FlatSymbolRefAttr name) {
  auto program = user->getParentOfType<ProgramOp>();
  return program ? program.lookupSymbol<MemberOp>(name.getAttr()) : nullptr;
}

/// Reports at `user` that the program has no `MemberOp` called `name`.
template <typename MemberOp>
FailureOr<MemberOp> resolveMember(SymbolTableCollection &symbols,
                                  Operation *user, FlatSymbolRefAttr name) {
  if (auto program = user->getParentOfType<ProgramOp>())
    if (auto member = symbols.lookupSymbolIn<MemberOp>(program, name.getAttr()))
      return member;
  return user->emitOpError("expected ")
         << name << " to name a " << MemberOp::getOperationName();
}

/// How many elements of a tensor or a buffer fill so many `bytes`.
inline int64_t countElements(Type shaped, int64_t bytes) {
  return bytes * 8 / cast<ShapedType>(shaped).getElementTypeBitWidth();
}

} // namespace mlir::pkb::tile

#endif // PKB_TILE_TILEOPS_H
