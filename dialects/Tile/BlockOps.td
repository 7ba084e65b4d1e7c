//===- BlockOps.td - Roles, work and synchronisation -------*- tablegen -*-===//

#ifndef PKB_TILE_BLOCK_OPS
#define PKB_TILE_BLOCK_OPS

include "Tile/TileBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// An op that a role executes, with all its threads.
def Tile_InRole : NativeOpTrait<"InRole"> {
  let cppNamespace = "::mlir::pkb::tile";
}

class Tile_ActionOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, !listconcat(traits, [Tile_InRole])>;

defvar Tile_UsesSymbol = DeclareOpInterfaceMethods<SymbolUserOpInterface>;

//===----------------------------------------------------------------------===//
// What a block declares
//===----------------------------------------------------------------------===//

// `offset` is the byte offset in shared memory, which --pkb-budget chooses.
class Tile_DeclarationOp<string mnemonic>
    : Tile_Op<mnemonic, [HasParent<"KernelOp">]>;

def Tile_SharedOp : Tile_DeclarationOp<"shared"> {
  let summary = "Slots for tiles in shared memory";
  let description = [{
    The type is slots by rows by columns, the columns a multiple of 128 bytes and
    the rows of 8. How a slot is swizzled is the lowering's business.

    ```mlir
    %stages = pkb_tile.shared : memref<4x128x64xbf16>
    ```
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$offset);
  let results = (outs Tile_Shared:$result);
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kAlignment = 1024;
    int64_t getBytes() { return getType().getNumElements() * getType().getElementTypeBitWidth() / 8; }
  }];
}

def Tile_BarriersOp : Tile_DeclarationOp<"barriers"> {
  let summary = "Barriers between the roles of a block";
  let description = [{
    A barrier's round ends when `arrivals` warps have arrived and the bytes that
    they announced have landed. Then its next round starts.

    An arrival at `paired` barriers counts in both blocks of a pair, and a round
    takes `arrivals` warps of each.

    ```mlir
    %empty = pkb_tile.barriers 4 arrivals 8
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slots,
                       ConfinedAttr<I64Attr, [IntPositive]>:$arrivals,
                       OptionalAttr<I64Attr>:$offset, UnitAttr:$paired);
  let results = (outs Tile_BarriersType:$result);
  let assemblyFormat = [{
    $slots `arrivals` $arrivals (`paired` $paired^)? (`at` $offset^)? attr-dict
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t kAlignment = 8;
    int64_t getBytes() { return getSlots() * 8; }
  }];
}

def Tile_NotesOp : Tile_DeclarationOp<"notes"> {
  let summary = "Slots in which one role leaves integers for another";
  let description = [{
    Roles that follow data must agree on it, even if memory changes under them
    after a failure. So one reads it, and tells the others. Barriers order the
    writes and reads of a slot.

    ```mlir
    %notes = pkb_tile.notes 2 of 4
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slots,
                       ConfinedAttr<I64Attr, [IntPositive]>:$words,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Tile_NotesType:$result);
  let assemblyFormat = "$slots `of` $words (`at` $offset^)? attr-dict";
  let extraClassDeclaration = [{
    static constexpr int64_t kAlignment = 4;
    int64_t getBytes() { return getSlots() * getWords() * 4; }
  }];
}

def Tile_QueueOp : Tile_DeclarationOp<"queue"> {
  let summary = "Work items that the blocks of a launch share out";
  let description = [{
    Each item from `begin` up to `end` goes to one block, and a block gets its
    items in rising order. All roles that work on the queue see the same items.

    Blocks take `claimed` items from a counter, so the earliest unfinished item
    is always with a resident block. The first role that works on the queue
    claims, and hands on at most `kLookahead` items before the others take them.
    Block `b` of `n` takes the `strided` items `begin + b`, `begin + b + n`, and
    so on, which is safe only in a kernel that never waits for a flag.

    A kernel may have one `paired` queue, with an even number of items. The GPU then
    runs its blocks in pairs where it can, and alone elsewhere. A pair gets the items
    `begin + 2j` and `begin + 2j + 1` together, one for each block, and ends together.
    A lone block claims both, and does one after the other.

    ```mlir
    %tiles = pkb_tile.queue claimed %c0 to %c128
    ```
  }];
  let arguments = (ins Tile_Schedule:$schedule, I32:$begin, I32:$end,
                       OptionalAttr<I64Attr>:$offset, UnitAttr:$paired);
  let results = (outs Tile_QueueType:$result);
  let assemblyFormat = [{
    $schedule (`paired` $paired^)? $begin `to` $end (`at` $offset^)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kLookahead = 4;
    static constexpr int64_t kAlignment = 8;
    bool isClaimed() { return getSchedule() == Schedule::Claimed; }
    /// A claimed item is handed on through two barriers and a word. So is a
    /// pair's claim, from its first block to its second.
    static constexpr int64_t kSlotBytes = 24;
    int64_t getBytes() { return (kLookahead + getPaired()) * kSlotBytes; }
    /// The loops over this queue, in the order of their roles.
    SmallVector<WorkOp, 4> getLoops();
  }];
}

def Tile_RoleOp : Tile_Op<"role", [
    HasParent<"KernelOp">, NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "Warps of a block that do one job";
  let description = [{
    All roles of a block start together, and the block ends when they have.
    `--pkb-budget` sets `first_warp`, `registers` if roles need different
    numbers, and `scratch` if the role's warps exchange values: the first byte
    and the size of the shared memory in which they do.

    ```mlir
    pkb_tile.role load warps 1 { ... }
    ```
  }];
  let arguments = (ins Tile_RoleKind:$kind,
                       ConfinedAttr<I64Attr, [IntPositive]>:$warps,
                       OptionalAttr<I64Attr>:$first_warp,
                       OptionalAttr<I64Attr>:$registers,
                       OptionalAttr<DenseI64ArrayAttr>:$scratch);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$kind `warps` $warps attr-dict-with-keyword $bodyRegion";
  let builders = [OpBuilder<(ins "RoleKind":$kind, "int64_t":$warps,
                                 CArg<"IntegerAttr", "{}">:$firstWarp,
                                 CArg<"IntegerAttr", "{}">:$registers), [{
    build($_builder, $_state, kind, warps, firstWarp, registers, {});
  }]>];
}

def Tile_WorkOp : Tile_Op<"work", [HasParent<"RoleOp">, SingleBlock]> {
  let summary = "Loops over the block's items of a queue";
  let description = [{
    The body takes the item and the carried values, and yields the next carried
    values. They may choose slots and parities, but no address, flag or rank.

    ```mlir
    %last = pkb_tile.work %tiles carry(%c0 : i32) -> i32 {
    ^bb0(%item: i32, %slot: i32):
      pkb_tile.yield %slot : i32
    }
    ```
  }];
  let arguments = (ins Tile_QueueType:$queue, Variadic<I32>:$inits);
  let results = (outs Variadic<I32>:$results);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    $queue (`carry` `(` $inits^ `:` type($inits) `)` `->` type($results))?
    attr-dict-with-keyword $bodyRegion
  }];
  let hasRegionVerifier = 1;
}

def Tile_CloseOp : Tile_ActionOp<"close", [Tile_UsesSymbol]> {
  let summary = "Lets the launch leave out the queue's items that nobody has yet";
  let description = [{
    Stands in the loop that claims, and promises that no later item has anything
    to do. They may run all the same. No loop over the queue may signal, or wait
    for another rank, so nothing is ordered by the items that are left out.

    ```mlir
    scf.if %is_past_count { pkb_tile.close }
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_YieldOp : Tile_Op<"yield", [HasParent<"WorkOp">, Pure, Terminator]> {
  let summary = "Ends a work item";
  let description = "Gives the values that `pkb_tile.work` carries.";
  let arguments = (ins Variadic<I32>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

def Tile_RankOp : Tile_Op<"rank", [Pure]> {
  let summary = "The rank that runs this kernel";
  let description = [{
    ```mlir
    %rank = pkb_tile.rank
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_LookupOp : Tile_Op<"lookup", [Pure]> {
  let summary = "An entry of a small constant table";
  let description = [{
    ```mlir
    %member = pkb_tile.lookup %rank in [0, 0, 1, 1]
    ```
  }];
  let arguments = (ins I32:$index, DenseI32ArrayAttr:$table);
  let results = (outs I32:$result);
  let assemblyFormat = "$index `in` $table attr-dict";
}

//===----------------------------------------------------------------------===//
// Between the roles of a block
//===----------------------------------------------------------------------===//

def Tile_ArriveOp : Tile_ActionOp<"arrive"> {
  let summary = "Arrives at a barrier, once for each warp of the role";
  let description = [{
    What the role did before is ordered before what a role does after awaiting
    this round. Each warp may announce `bytes` that asynchronous copies will
    deliver to the round.

    ```mlir
    pkb_tile.arrive %full[%slot] expecting 49152
    ```
  }];
  let arguments = (ins Tile_BarriersType:$barriers, I32:$slot,
                       OptionalAttr<I64Attr>:$bytes);
  let assemblyFormat = "$barriers `[` $slot `]` (`expecting` $bytes^)? attr-dict";
}

def Tile_AwaitOp : Tile_ActionOp<"await"> {
  let summary = "Waits for a barrier's round to end";
  let description = [{
    Blocks while the barrier's current round has the given parity. Rounds count
    from 0, so a fresh barrier lets parity 1 pass.

    ```mlir
    pkb_tile.await %full[%slot] parity %parity
    ```
  }];
  let arguments = (ins Tile_BarriersType:$barriers, I32:$slot, I32:$parity);
  let assemblyFormat = "$barriers `[` $slot `]` `parity` $parity attr-dict";
}

def Tile_WriteNoteOp : Tile_ActionOp<"write_note"> {
  let summary = "Fills a slot of notes";
  let description = [{
    ```mlir
    pkb_tile.write_note %notes[%slot] [%begin, %end]
    ```
  }];
  let arguments = (ins Tile_NotesType:$notes, I32:$slot, Variadic<I32>:$words);
  let assemblyFormat = "$notes `[` $slot `]` `[` $words `]` attr-dict";
  let hasVerifier = 1;
}

def Tile_ReadNoteOp : Tile_ActionOp<"read_note"> {
  let summary = "Gives the integers of a slot of notes";
  let description = [{
    ```mlir
    %begin, %end = pkb_tile.read_note %notes[%slot] : i32, i32
    ```
  }];
  let arguments = (ins Tile_NotesType:$notes, I32:$slot);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = "$notes `[` $slot `]` attr-dict `:` type($words)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Between blocks and ranks
//===----------------------------------------------------------------------===//

def Tile_FenceOp : Tile_ActionOp<"fence"> {
  let summary = "Orders memory accesses";
  let description = [{
    `release_system` lets the role's later signals publish all that is ordered
    before the fence, and `release_device` does so for readers on the same rank.
    `async_proxy` lets the role's later asynchronous copies see all that is
    ordered before it. What earlier launches did needs neither.

    ```mlir
    pkb_tile.fence release_system
    ```
  }];
  let arguments = (ins Tile_FenceKind:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def Tile_SignalOp : Tile_ActionOp<"signal", [Tile_UsesSymbol]> {
  let summary = "Sets a flag to the number of this call";
  let description = [{
    The flag is in the memory of `peer`, or of this rank if there is none. The
    signal publishes what the role's latest release fence covered, and no more.

    ```mlir
    pkb_tile.signal @arrived[%chunk] on %peer
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$flags, I32:$index,
                       Optional<I32>:$peer);
  let assemblyFormat = "$flags `[` $index `]` (`on` $peer^)? attr-dict";
}

def Tile_WaitOp : Tile_ActionOp<"wait", [Tile_UsesSymbol]> {
  let summary = "Waits until flags of this rank were signalled in this call";
  let description = [{
    The flags form a box: `first + i0 * strides[0] + i1 * strides[1] + ...` for
    every `in` from 0 up to `counts[n]`. What their signals published is ordered
    before all that the role does next. The wait has a deadline.

    ```mlir
    pkb_tile.wait @arrived[%first] counts [%c4, %chunks] strides [16, 1]
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$flags, I32:$first,
                       Variadic<I32>:$counts, DenseI32ArrayAttr:$strides);
  let assemblyFormat = [{
    $flags `[` $first `]` `counts` `[` $counts `]` `strides` $strides attr-dict
  }];
  let hasVerifier = 1;
}

def Tile_CheckOp : Tile_ActionOp<"check"> {
  let summary = "Fails the call if any element of a tile is true";
  let description = [{
    The call ends with the error `description`, and the group is aborted as after
    a missed deadline. The role itself runs on, so it must still mask what it
    reads with a bad index.

    ```mlir
    pkb_tile.check %bad "index out of range in take at a.mlir:3:8"
        : tensor<16x1xi1, #layout>
    ```
  }];
  let arguments = (ins Tile_Mask:$bad, StrAttr:$description);
  let assemblyFormat = "$bad $description attr-dict `:` type($bad)";
}

def Tile_PaceOp : Tile_ActionOp<"pace"> {
  let summary = "Holds this rank to the program's link rate";
  let description = [{
    Books the time that `bytes` take on the rank's one outgoing link, after all
    earlier bookings, and waits until it has passed. It changes no value.

    ```mlir
    pkb_tile.pace %bytes
    ```
  }];
  let arguments = (ins I64:$bytes);
  let assemblyFormat = "$bytes attr-dict";
  let hasVerifier = 1;
}

def Tile_StampOp : Tile_ActionOp<"stamp", [Tile_UsesSymbol]> {
  let summary = "Records when and where a role comes this far in an item";
  let description = [{
    Writes element `offset + item * stride` of a result of i64: the SM's number in
    the low 12 bits, and the low bits of the time in nanoseconds above them.
    `activity` is what the role does next, and is empty at the end of the item.
    Only a GPU runs this op, and the protocol check does not know it.

    ```mlir
    pkb_tile.stamp "wait" @timeline[%item] offset 64 stride 3
    ```
  }];
  let arguments = (ins StrAttr:$activity, FlatSymbolRefAttr:$buffer, I32:$item,
                       I64Attr:$offset, I64Attr:$stride);
  let assemblyFormat = [{
    $activity $buffer `[` $item `]` `offset` $offset `stride` $stride attr-dict
  }];
  let extraClassDeclaration = "static constexpr int64_t kSmBits = 12;";
}

#endif // PKB_TILE_BLOCK_OPS
