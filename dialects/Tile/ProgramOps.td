//===- ProgramOps.td - What the host sees of a program -----*- tablegen -*-===//

#ifndef PKB_TILE_PROGRAM_OPS
#define PKB_TILE_PROGRAM_OPS

include "Tile/TileBase.td"
include "mlir/IR/SymbolInterfaces.td"

def Tile_ProgramOp : Tile_Op<"program", [
    IsolatedFromAbove, NoRegionArguments, NoTerminator, SingleBlock, Symbol,
    SymbolTable]> {
  let summary = "Buffers, flags, kernels and plans for all ranks";
  let description = [{
    One call runs each rank's plan once. `signature` gives the tensors that a
    rank passes and gets, which are dense and row-major.

    Every program of a group uses the same `workspace_bytes`, so nothing in the
    workspace outlives a call. `pace` is the link rate, in GB/s, that
    `pkb_tile.pace` holds a rank to. `collectives` is for the report: a
    dictionary of `kind`, `transport`, `fused` and `reason` for each collective.

    A kernel reaches the memory of all ranks on the transport `peer`, and only its
    own on `nccl`. On `mixed` it reaches the ranks of its host, each of which has
    `ranks_per_host` neighbours, itself included.

    ```mlir
    pkb_tile.program @copy world 2 transport peer
        : (tensor<8xf32>) -> tensor<8xf32> { ... }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       ConfinedAttr<I64Attr, [IntPositive]>:$world_size,
                       Tile_Transport:$transport,
                       TypeAttrOf<FunctionType>:$signature,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$ranks_per_host,
                       OptionalAttr<F64Attr>:$pace,
                       OptionalAttr<DictArrayAttr>:$collectives,
                       DefaultValuedAttr<I64Attr, "0">:$workspace_bytes);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    $sym_name `world` $world_size `transport` $transport `:` $signature
    attr-dict-with-keyword $bodyRegion
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The plan that `rank` runs.
    PlanOp getPlan(int64_t rank);
    /// How many neighbouring ranks map each other's memory.
    int64_t countMappedRanks();
  }];
}

class Tile_MemberOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, !listconcat(traits, [HasParent<"ProgramOp">])>;

def Tile_BufferOp : Tile_MemberOp<"buffer", [Symbol]> {
  let summary = "Global memory of which every rank has its own";
  let description = [{
    The position of an argument or result is its index in the signature. That of
    a workspace buffer is its byte offset, the same on all ranks, which
    `--pkb-plan-workspace` chooses. Peers can write only to the workspace.

    Only the `ranks` of an argument or result have it, or all if none are given.
    A rank passes those of the signature that it has, in order.

    A result that `updates` an argument holds it when a call starts. The two may be
    the same memory, so no kernel reads that argument.

    ```mlir
    pkb_tile.buffer @x argument at 0 : memref<4096xbf16>
    pkb_tile.buffer @y result at 0 ranks [1, 2] : memref<4096xi32>
    pkb_tile.buffer @inbox workspace : memref<16384xbf16>
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Tile_Space:$space,
                       OptionalAttr<I64Attr>:$position,
                       TypeAttrOf<Tile_Flat>:$type,
                       OptionalAttr<DenseI64ArrayAttr>:$ranks,
                       OptionalAttr<FlatSymbolRefAttr>:$updates);
  let assemblyFormat = [{
    $sym_name $space (`at` $position^)? (`ranks` $ranks^)? (`updates` $updates^)?
    attr-dict `:` $type
  }];
  let builders = [OpBuilder<(ins "StringAttr":$name, "SpaceAttr":$space,
                                 "IntegerAttr":$position, "TypeAttr":$type), [{
    build($_builder, $_state, name, space, position, type, {}, {});
  }]>];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Type getElementType() { return getType().getElementType(); }
    /// An `i1` takes a byte.
    int64_t getElementBytes() {
      return (getType().getElementTypeBitWidth() + 7) / 8;
    }
    /// Whether `rank` has this buffer.
    bool isOn(int64_t rank) {
      return !getRanks() || llvm::is_contained(*getRanks(), rank);
    }
    int64_t getBytes() { return getType().getNumElements() * getElementBytes(); }
  }];
}

def Tile_FlagsOp : Tile_MemberOp<"flags", [Symbol]> {
  let summary = "Words through which ranks and blocks tell of progress";
  let description = [{
    Every rank has `per_sender` flags for each member of its group, in the
    group's order, and only that member signals them. A rank that no group
    lists is alone in its own. A flag is signalled at most once in a call, and holds
    the number of the latest call that did so. `description` names the op that a
    rank was in when it gives up waiting.

    `prompt` flags are signalled before their sender waits for anything, so one
    that is missing means that its sender is. Waits for other flags last a little
    longer, and so the error blames the absent rank, not one that it holds up.

    ```mlir
    pkb_tile.flags @arrived 16 groups [[0, 1], [2, 3]] "all_gather at a.mlir:4:8"
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       ConfinedAttr<I64Attr, [IntPositive]>:$per_sender,
                       OptionalAttr<TypedArrayAttrBase<I64ArrayAttr,
                           "lists of ranks">>:$groups,
                       UnitAttr:$prompt, StrAttr:$description);
  let assemblyFormat = [{
    $sym_name $per_sender (`groups` $groups^)? (`prompt` $prompt^)?
    $description attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The ranks that signal the flags of `rank`, in the order of the flags.
    SmallVector<int64_t> getSenders(int64_t rank);
    /// The number of flags on one rank.
    int64_t getCount() { return getGroupSize() * getPerSender(); }
    int64_t getGroupSize();
  }];
}

def Tile_KernelOp : Tile_MemberOp<"kernel", [
    IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "What each block of a launch does";
  let description = [{
    The body's two arguments are the first item of the launch and the end of its
    items. It computes scalars and declares shared memory, barriers and queues,
    and then starts its roles. `ops` names the graph's ops for the report.
    `--pkb-budget` sets `threads` and `shared_bytes`.

    `blocks` is how many blocks an SM should hold. It bounds a thread's registers
    and multiplies the grid. `--pkb-budget` lowers it to what fits.

    Once a wait has missed its deadline or a check has failed, the block makes no more puts and
    signals, all waits of the group return at once, and each kernel fills the
    results that it writes with ones as it ends, which is NaN in a float.

    ```mlir
    pkb_tile.kernel @scale ops ["mulf"] {
    ^bb0(%begin: i32, %end: i32):
      %queue = pkb_tile.queue strided %begin to %end
      pkb_tile.role compute warps 4 { ... }
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrArrayAttr:$graph_ops,
                       OptionalAttr<I64Attr>:$threads,
                       OptionalAttr<I64Attr>:$shared_bytes,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>,
                                         "1">:$blocks);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    $sym_name `ops` $graph_ops (`blocks` $blocks^)?
    attr-dict-with-keyword $bodyRegion
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The start of shared memory holds the block's own state.
    static constexpr int64_t kReservedSharedBytes = 16;
    /// Whether any role waits for a flag.
    bool waits();
    /// Whether it has a paired queue.
    bool hasPairs();
  }];
}

def Tile_PlanOp : Tile_MemberOp<"plan", [
    IsolatedFromAbove, NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "The steps that a call enqueues on the given ranks";
  let description = [{
    Launches run in order on the caller's stream. Transfers and copies run in
    order on a second stream. A step also waits for the events that it is
    `after`. A rank's call starts when its previous call has ended on both.
    A plan need not launch every kernel.

    ```mlir
    pkb_tile.plan ranks [0, 1] {
      %done = pkb_tile.launch @scale items 0 to 64
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$ranks);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "`ranks` $ranks attr-dict-with-keyword $bodyRegion";
}

class Tile_StepOp<string mnemonic> : Tile_Op<mnemonic, [
    HasParent<"PlanOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let results = (outs Tile_EventType:$done);
}

def Tile_LaunchOp : Tile_StepOp<"launch"> {
  let summary = "Runs a kernel on a range of its items";
  let description = [{
    The runtime chooses the number of blocks, which is at most one for each
    item. With `leave_room` it keeps some SMs free for transfers. A kernel that
    uses flags is launched once in a call.

    ```mlir
    %done = pkb_tile.launch @gemm items 64 to 128 leave_room after %arrived
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, I64Attr:$begin, I64Attr:$end,
                       UnitAttr:$leave_room, Variadic<Tile_EventType>:$after);
  let assemblyFormat = [{
    $kernel `items` $begin `to` $end (`leave_room` $leave_room^)?
    (`after` $after^)? attr-dict
  }];
}

def Tile_TransferOp : Tile_StepOp<"transfer"> {
  let summary = "Sends and receives runs of the workspace through NCCL";
  let description = [{
    The n-th message that one rank sends to another is the n-th that the other
    receives from it. The step ends when all its messages have met theirs.
    `description` names the op that a rank was in when it gives up.

    ```mlir
    %arrived = pkb_tile.transfer
        sends [#pkb_tile.message<peer 1, @inbox from 0 length 512>]
        receives [#pkb_tile.message<peer 1, @inbox from 512 length 512>]
        after %written
    ```
  }];
  let arguments = (ins Tile_Messages:$sends, Tile_Messages:$receives,
                       Variadic<Tile_EventType>:$after,
                       DefaultValuedStrAttr<StrAttr, "transfer">:$description);
  let assemblyFormat = [{
    `sends` $sends `receives` $receives (`after` $after^)? attr-dict
  }];
}

def Tile_CopyOp : Tile_StepOp<"copy"> {
  let summary = "Copies a strided region of the workspace";
  let description = [{
    Copies `height` runs of `width` elements, each a pitch after the last. It
    packs and unpacks messages whose data is not contiguous.

    ```mlir
    %packed = pkb_tile.copy @whole from 64 pitch 128 to @packed from 0 pitch 64
        width 64 height 32
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$source, I64Attr:$source_offset,
                       I64Attr:$source_pitch, FlatSymbolRefAttr:$target,
                       I64Attr:$target_offset, I64Attr:$target_pitch,
                       I64Attr:$width, I64Attr:$height,
                       Variadic<Tile_EventType>:$after);
  let assemblyFormat = [{
    $source `from` $source_offset `pitch` $source_pitch `to`
    $target `from` $target_offset `pitch` $target_pitch
    `width` $width `height` $height (`after` $after^)? attr-dict
  }];
}

#endif // PKB_TILE_PROGRAM_OPS
