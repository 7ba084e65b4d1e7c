//===- TileBase.td - Tile dialect, its types and attributes -*- tablegen -*-===//

#ifndef PKB_TILE_BASE
#define PKB_TILE_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Tile_Dialect : Dialect {
  let name = "pkb_tile";
  let cppNamespace = "::mlir::pkb::tile";
  let summary = "Who touches which memory, in which order?";
  let description = [{
    A program is a set of buffers and flags, kernels that use them, and a plan
    for each rank that launches the kernels. A block of a kernel is split into
    roles, which run side by side and take work items from queues.

    A role is one agent: its threads act together, on scalars that they all
    share and on tiles that are spread over their registers. Scalars and control
    flow are upstream `arith` and `scf`. Pointwise maths on tiles is upstream
    `arith` and `math`, where a `math.exp2` with the flag `afn` is the hardware's
    approximation, which flushes tiny results to zero. Offsets are `i64` and count elements; items,
    coordinates, slots and ranks are `i32`.

    Control flow may carry tiles, and may depend on data through
    `pkb_tile.extract`. No offset, window, flag or peer may depend on data, and
    control flow that does holds only `pkb_tile.gather` and pure ops.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Enums
//===----------------------------------------------------------------------===//

class Tile_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::mlir::pkb::tile";
}

def Tile_Transport : Tile_Enum<"Transport", "how data crosses ranks", [
  I32EnumAttrCase<"Peer", 0, "peer">,
  I32EnumAttrCase<"Nccl", 1, "nccl">,
  I32EnumAttrCase<"Mixed", 2, "mixed">]>;

def Tile_Space : Tile_Enum<"Space", "who owns a buffer", [
  I32EnumAttrCase<"Argument", 0, "argument">,
  I32EnumAttrCase<"Result", 1, "result">,
  I32EnumAttrCase<"Workspace", 2, "workspace">]>;

def Tile_RoleKind : Tile_Enum<"RoleKind", "the job of a role", [
  I32EnumAttrCase<"Load", 0, "load">,
  I32EnumAttrCase<"Compute", 1, "compute">,
  I32EnumAttrCase<"Communicate", 2, "communicate">]>;

def Tile_Schedule : Tile_Enum<"Schedule", "how blocks share out items", [
  I32EnumAttrCase<"Claimed", 0, "claimed">,
  I32EnumAttrCase<"Strided", 1, "strided">]>;

def Tile_FenceKind : Tile_Enum<"FenceKind", "what a fence orders", [
  I32EnumAttrCase<"ReleaseDevice", 0, "release_device">,
  I32EnumAttrCase<"ReleaseSystem", 1, "release_system">,
  I32EnumAttrCase<"AsyncProxy", 2, "async_proxy">]>;

def Tile_Lines : Tile_Enum<"Lines", "the rows or the columns of a tile", [
  I32EnumAttrCase<"Rows", 0, "rows">,
  I32EnumAttrCase<"Columns", 1, "columns">]>;

def Tile_Combiner : Tile_Enum<"Combiner", "how two elements become one", [
  I32EnumAttrCase<"Sum", 0, "sum">,
  I32EnumAttrCase<"Product", 1, "product">,
  I32EnumAttrCase<"Min", 2, "min">,
  I32EnumAttrCase<"Max", 3, "max">]>;

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which thread holds which element of a tile";
  let description = [{
    The rows are cut into one band for each row of warps. Inside a band, the
    lanes of a warp form a small grid, in which each lane holds `vector`
    neighbouring columns. Warps of one row lie side by side, and the pattern
    repeats down the band and along the columns until it covers the tile.

    With `warps = [1, 1], lanes = [8, 4], vector = 2`, the lanes of a 16x16 tile
    are:

    ```
    row 0    0  0  1  1  2  2  3  3 |  0  0  1  1  2  2  3  3
    row 1    4  4  5  5  6  6  7  7 |  4  4  5  5  6  6  7  7
    ...
    row 8    0  0  1  1  2  2  3  3 |  0  0  1  1  2  2  3  3
    ```

    A thread numbers its elements along a vector first, then down the rows, then
    along the columns. The layout above is that of Hopper's accumulators.

    A side of size 1 makes a tile *compact*. An Rx1 tile is a value for each row,
    held by all threads that share the row, a 1xC tile likewise for each column,
    and all threads of the role hold a 1x1 tile. Any other side is a multiple of
    the pattern's.
  }];
  let parameters = (ins "int64_t":$warpRows, "int64_t":$warpColumns,
                        "int64_t":$laneRows, "int64_t":$laneColumns,
                        "int64_t":$vector);
  let assemblyFormat = [{
    `<` `warps` `=` `[` $warpRows `,` $warpColumns `]` `,`
        `lanes` `=` `[` $laneRows `,` $laneColumns `]` `,`
        `vector` `=` $vector `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The layout in which `warps` warps hold the result of a product.
    static LayoutAttr getAccumulator(MLIRContext *context, int64_t warps) {
      return get(context, warps, 1, 8, 4, 2);
    }
    /// The layout that `pkb_tile.relayout` gives.
    static LayoutAttr getCoalesced(MLIRContext *context, int64_t warps) {
      return get(context, warps, 1, 4, 8, 8);
    }
    /// The layout of a register tile.
    static LayoutAttr of(Type tile);

    int64_t getWarps() const { return getWarpRows() * getWarpColumns(); }
    /// The size of the pattern that repeats.
    int64_t getPatternRows() const { return getWarpRows() * getLaneRows(); }
    int64_t getPatternColumns() const {
      return getWarpColumns() * getLaneColumns() * getVector();
    }
  }];
}

def Tile_MessageAttr : AttrDef<Tile_Dialect, "Message"> {
  let mnemonic = "message";
  let summary = "A run of a buffer's elements that goes to or comes from a rank";
  let parameters = (ins "int64_t":$peer, "FlatSymbolRefAttr":$buffer,
                        "int64_t":$offset, "int64_t":$length);
  let assemblyFormat = [{
    `<` `peer` $peer `,` $buffer `from` $offset `length` $length `>`
  }];
}

def Tile_Messages : TypedArrayAttrBase<Tile_MessageAttr, "array of messages">;

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

class Tile_Type<string name, string keyword> : TypeDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}

def Tile_AccumulatorType : Tile_Type<"Accumulator", "accumulator"> {
  let summary = "f32 sums that the tensor cores may still be writing";
  let parameters = (ins "int64_t":$rows, "int64_t":$columns);
  let assemblyFormat = "`<` $rows `,` $columns `>`";
}

def Tile_BarriersType : Tile_Type<"Barriers", "barriers"> {
  let summary = "barriers in shared memory";
}

def Tile_NotesType : Tile_Type<"Notes", "notes"> {
  let summary = "a few integers in shared memory";
}

def Tile_QueueType : Tile_Type<"Queue", "queue"> {
  let summary = "a range of work items";
}

def Tile_EventType : Tile_Type<"Event", "event"> {
  let summary = "the end of a step of a plan";
}

def Tile_Registers : Type<CPred<"::mlir::pkb::tile::isRegisterTile($_self)">,
    "2-D tensor that its pkb_tile.layout covers exactly",
    "::mlir::RankedTensorType">;

class Tile_RegistersOf<list<Type> elements, string names>
    : Type<And<[Tile_Registers.predicate, TensorOf<elements>.predicate]>,
           "register tile of " # names, "::mlir::RankedTensorType">;

def Tile_Indices : Tile_RegistersOf<[I32, I64], "i32 or i64">;
def Tile_Mask : Tile_RegistersOf<[I1], "i1">;
def Tile_WideNumbers
    : Tile_RegistersOf<[F32, F64, I32, I64], "f32, f64, i32 or i64">;

def Tile_Shared : Type<And<[MemRefRankOf<[BF16, F16, F8E4M3FN, F8E5M2, I8], [3]>.predicate,
                            HasStaticShapePred]>,
    "slots of 8- or 16-bit tiles in shared memory", "::mlir::MemRefType">;

defvar Tile_Elements =
    [F64, F32, BF16, F16, F8E4M3FN, F8E5M2, F8E8M0FNU, I1, I8, I16, I32, I64];

def Tile_Flat : Type<And<[MemRefRankOf<Tile_Elements, [1]>.predicate,
                          HasStaticShapePred]>,
    "1-D memref of a supported element type", "::mlir::MemRefType">;

#endif // PKB_TILE_BASE
