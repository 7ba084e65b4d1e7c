//===- DataOps.td - Moving and combining tiles -------------*- tablegen -*-===//

#ifndef PKB_TILE_DATA_OPS
#define PKB_TILE_DATA_OPS

include "Tile/BlockOps.td"

//===----------------------------------------------------------------------===//
// Between global memory and registers
//===----------------------------------------------------------------------===//

class Tile_AccessOp<string mnemonic>
    : Tile_ActionOp<mnemonic, [Tile_UsesSymbol]> {
  dag place = (ins FlatSymbolRefAttr:$buffer, I64:$offset,
                   I64Attr:$row_stride, I64Attr:$column_stride,
                   ConfinedAttr<I64Attr, [IntPositive]>:$vector,
                   I32:$row_begin, I32:$row_end,
                   I32:$column_begin, I32:$column_end);
  string placeFormat = [{
    $buffer `[` $offset `]` `strides` $row_stride `,` $column_stride
    `vector` $vector `rows` $row_begin `to` $row_end
    `columns` $column_begin `to` $column_end
  }];
}

def Tile_LoadOp : Tile_AccessOp<"load"> {
  let summary = "Reads a tile from a buffer of this rank or of a peer";
  let description = [{
    Element `(r, c)` is `buffer[offset + r * row_stride + c * column_stride]`
    inside the window, and zero outside, where no memory is read. The window may
    be empty and may reach past the tile.

    A `vector` above 1 promises that columns are contiguous, and that the
    offset, the row stride and the window's columns are multiples of it.

    A side of size 1 has only index 0, so its stride does not matter and its
    window either holds 0 or is empty. One column needs a `vector` of 1. An `i1`
    is a byte in memory: any but 0 reads as true, and true is stored as 1.

    `on` a peer, which may be this rank, it reads that rank's workspace.

    ```mlir
    %tile = pkb_tile.load @x[%offset] strides 512, 1 vector 8
        rows %c0 to %rows columns %c0 to %c256 : tensor<16x256xbf16, #layout>
    ```
  }];
  let arguments = !con(place, (ins Optional<I32>:$peer));
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = placeFormat # "(`on` $peer^)? attr-dict `:` type($tile)";
  let builders = [OpBuilder<(ins "Type":$tile, "StringRef":$buffer,
      "Value":$offset, "uint64_t":$rowStride, "uint64_t":$columnStride,
      "uint64_t":$vector, "Value":$rowBegin, "Value":$rowEnd,
      "Value":$columnBegin, "Value":$columnEnd), [{
    build($_builder, $_state, tile, buffer, offset, rowStride, columnStride,
          vector, rowBegin, rowEnd, columnBegin, columnEnd, Value());
  }]>];
}

def Tile_StoreOp : Tile_AccessOp<"store"> {
  let summary = "Writes a tile to a buffer of this rank or, as a put, of a peer";
  let description = [{
    Writes the elements inside the window, at the places where `pkb_tile.load`
    reads them. The peer may be this rank. Other blocks and ranks see the data
    once they have waited for a signal that publishes it. Of the threads that hold
    an element of a compact tile, one stores it.

    ```mlir
    pkb_tile.store %tile, @inbox[%offset] strides 512, 1 vector 8
        rows %c0 to %rows columns %c0 to %c256 on %peer
        : tensor<16x256xbf16, #layout>
    ```
  }];
  let arguments = !con((ins Tile_Registers:$tile), place,
                       (ins Optional<I32>:$peer));
  let assemblyFormat = "$tile `,`" # placeFormat #
      "(`on` $peer^)? attr-dict `:` type($tile)";
}

def Tile_GatherOp : Tile_ActionOp<"gather", [Tile_UsesSymbol,
    TypesMatchWith<"has a mask like its offsets", "offsets", "mask",
                   "::mlir::pkb::tile::getMaskType($_self)">]> {
  let summary = "Reads a tile from places that depend on data";
  let description = [{
    Element `(r, c)` is `buffer[offsets[r, c]]` where `mask` is true, and zero
    elsewhere, where no memory is read. Those offsets lie from `begin` up to
    `end`, all of which the protocol takes as read.

    A `vector` above 1 promises that each run of so many columns that starts at a
    multiple of it has one mask and, if that is true, consecutive offsets that
    start at a multiple of it. Only the run's first offset and mask are looked at.

    ```mlir
    %rows = pkb_tile.gather @table[%offsets] within %c0 to %size vector 8
        mask %valid : tensor<16x256xi64, #layout> -> tensor<16x256xbf16, #layout>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$buffer, Tile_Indices:$offsets,
                       I64:$begin, I64:$end,
                       ConfinedAttr<I64Attr, [IntPositive]>:$vector,
                       Tile_Mask:$mask);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = [{
    $buffer `[` $offsets `]` `within` $begin `to` $end `vector` $vector
    `mask` $mask attr-dict `:` type($offsets) `->` type($tile)
  }];
  let builders = [OpBuilder<(ins "BufferOp":$buffer, "Value":$offsets,
                                 "Value":$begin, "Value":$end,
                                 "int64_t":$vector, "Value":$mask)>];
  let hasVerifier = 1;
}

def Tile_ScatterOp : Tile_ActionOp<"scatter", [Tile_UsesSymbol,
    TypesMatchWith<"has a mask like its offsets", "offsets", "mask",
                   "::mlir::pkb::tile::getMaskType($_self)">]> {
  let summary = "Writes a tile to places of a result that depend on data";
  let description = [{
    Writes where `pkb_tile.gather` would read, with the same promises. The protocol
    takes all offsets from `begin` up to `end` as written. It trusts that no two
    elements of a call's scatters have one place.

    ```mlir
    pkb_tile.scatter %rows, @cache[%offsets] within %c0 to %size vector 8
        mask %valid : tensor<16x256xbf16, #layout>, tensor<16x256xi64, #layout>
    ```
  }];
  let arguments = (ins Tile_Registers:$tile, FlatSymbolRefAttr:$buffer,
                       Tile_Indices:$offsets, I64:$begin, I64:$end,
                       ConfinedAttr<I64Attr, [IntPositive]>:$vector,
                       Tile_Mask:$mask);
  let assemblyFormat = [{
    $tile `,` $buffer `[` $offsets `]` `within` $begin `to` $end `vector` $vector
    `mask` $mask attr-dict `:` type($tile) `,` type($offsets)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// The tensor cores' pipeline
//===----------------------------------------------------------------------===//

def Tile_CopyAsyncOp : Tile_ActionOp<"copy_async", [Tile_UsesSymbol]> {
  let summary = "Starts copying a tile into shared memory";
  let description = [{
    Views the buffer as a matrix of `rows` by `columns` with the given pitch,
    and copies the tile at `row` and `column` into a slot, with zeros for what
    lies outside the matrix. The pitch and the column are multiples of 16 bytes.

    The matrix starts at element `offset`. With `batch`, there are `batches`
    matrices, each `batch_pitch` after the last, and the tile is from that one.
    So are the offset and the batch pitch.

    With a `height`, only that many of the slot's rows are copied. The others
    then hold anything, and their bytes do not count.

    Both blocks of a pair make a `multicast` copy alike. Each fetches half of its
    rows, into the slots and for the barriers of both. A lone block fetches all.

    The role goes on at once. The slot's bytes count towards the round of the
    barrier of the same slot, and the data is there for whoever awaits it.

    ```mlir
    pkb_tile.copy_async @a[%row, %column] of 4096 by 512 pitch 512
        into %stages[%slot] completes %full : memref<4x128x64xbf16>
    pkb_tile.copy_async @b[%row, %column] of 256 by 512 pitch 512 from 64
        batch %batch of 6 pitch 131072
        into %stages[%slot] completes %full : memref<4x128x64xbf16>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$buffer, I32:$row, I32:$column,
                       I64Attr:$rows, I64Attr:$columns, I64Attr:$pitch,
                       Tile_Shared:$shared, I32:$slot,
                       Tile_BarriersType:$barriers,
                       DefaultValuedAttr<I64Attr, "0">:$offset,
                       Optional<I32>:$batch,
                       OptionalAttr<I64Attr>:$batches,
                       OptionalAttr<I64Attr>:$batch_pitch,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$height,
                       UnitAttr:$multicast);
  let assemblyFormat = [{
    $buffer `[` $row `,` $column `]` `of` $rows `by` $columns `pitch` $pitch
    (`from` $offset^)? (`batch` $batch^ `of` $batches `pitch` $batch_pitch)?
    (`multicast` $multicast^)?
    `into` $shared `[` $slot `]` `completes` $barriers attr-dict `:` type($shared)
  }];
  let builders = [OpBuilder<(ins "StringRef":$buffer, "Value":$row,
      "Value":$column, "int64_t":$rows, "int64_t":$columns, "int64_t":$pitch,
      "Value":$shared, "Value":$slot, "Value":$barriers,
      CArg<"int64_t", "0">:$offset, CArg<"Value", "{}">:$batch,
      CArg<"int64_t", "1">:$batches, CArg<"int64_t", "0">:$batchPitch)>];
  let extraClassDeclaration = [{
    /// How many rows of the slot it fills.
    int64_t countRows();
    /// In how many parts it fetches them.
    int64_t countParts() { return getMulticast() ? 2 : 1; }
  }];
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_ActionOp<"mma", [AttrSizedOperandSegments,
    OptionalTypesMatchWith<"adds to a sum of its own type", "result", "sum",
                           "$_self">]> {
  let summary = "Starts a product on the tensor cores";
  let description = [{
    Multiplies a slot of `lhs` (M by K) by the same slot of `rhs` (K by N), each
    stored the other way round if `transposed`, and adds the product to `sum` if
    there is one. An operand with one slot serves every `slot`. Each warp of the
    role takes 16 rows. K is a multiple of 128 bytes. Elements of 8 bits may differ
    in type, and must have K along their rows. Their sums keep only about 14 bits.

    `lhs` may instead be 16-bit elements in registers, in the accumulators' layout.

    With `scales`, M is 128, K is 128 bytes, and the sums keep all their bits. Each
    row of an operand is cut into blocks, and each block is multiplied by its
    element of a tile, whose rows are rounded up to a multiple of 128. 8-bit floats
    have 4 scales of `f8E8M0FNU` a row. An `i8` is two `f4E2M1FN`, with 16 scales of
    `f8E4M3FN` a row, whose signs are ignored. The scales pass through `scratch`,
    which only such products of one role may use. Only `sm_100` has this form.

    The role goes on at once. Products finish in order, and the slots are in use
    until `pkb_tile.mma_wait` or `pkb_tile.mma_result` has seen that.

    ```mlir
    %next = pkb_tile.mma %a, %b transposed slot %slot plus %sum
        : memref<4x128x64xbf16>, memref<4x256x64xbf16> -> <128, 256>
    %first = pkb_tile.mma %c, %d transposed slot %slot
        scales(%sc, %sd : tensor<128x16xf8E4M3FN, #l>, tensor<256x16xf8E4M3FN, #l>)
        via(%scratch : memref<2x48x128xi8>)
        : memref<4x128x128xi8>, memref<4x256x128xi8> -> <128, 256>
    ```
  }];
  let arguments = (ins AnyTypeOf<[Tile_Shared, Tile_Registers]>:$lhs,
                       UnitAttr:$transpose_lhs,
                       Tile_Shared:$rhs, UnitAttr:$transpose_rhs, I32:$slot,
                       Optional<Tile_AccumulatorType>:$sum,
                       Variadic<Tile_Registers>:$scales,
                       Optional<Tile_Shared>:$scratch);
  let results = (outs Tile_AccumulatorType:$result);
  let builders = [OpBuilder<(ins "Type":$result, "Value":$lhs,
      "bool":$transposeLhs, "Value":$rhs, "bool":$transposeRhs, "Value":$slot,
      "Value":$sum), [{
    build($_builder, $_state, result, lhs, transposeLhs, rhs, transposeRhs, slot,
          sum, ValueRange(), Value());
  }]>];
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `,` $rhs (`transposed` $transpose_rhs^)?
    `slot` $slot (`plus` $sum^)?
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`via` `(` $scratch^ `:` type($scratch) `)`)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The rows of a product with scales, and the unit of the scales' own.
    static constexpr int64_t kScaledRows = 128;
    /// Two slots, each for 16 scales of 128 rows and of 256 columns.
    static MemRefType getScratchType(MLIRContext *context) {
      return MemRefType::get({2, 48, 128}, IntegerType::get(context, 8));
    }

    bool isScaled() { return !getScales().empty(); }
    /// Whether the operands hold pairs of 4-bit floats.
    bool isPacked() { return getLhsType().getElementType().isInteger(); }
    ShapedType getLhsType() { return cast<ShapedType>(getLhs().getType()); }
    bool hasLhsInRegisters() { return isa<TensorType>(getLhsType()); }
    int64_t getK() { return getLhsType().getShape().take_back(2)[!getTransposeLhs()]; }
  }];
}

def Tile_MmaSumOp : Tile_ActionOp<"mma_sum"> {
  let summary = "Gives a tile to the tensor cores, as a sum to add products to";
  let description = [{
    ```mlir
    %sum = pkb_tile.mma_sum %tile : tensor<128x64xf32, #acc> -> <128, 64>
    ```
  }];
  let arguments = (ins Tile_Registers:$tile);
  let results = (outs Tile_AccumulatorType:$sum);
  let assemblyFormat = "$tile attr-dict `:` type($tile) `->` type($sum)";
  let hasVerifier = 1;
}

def Tile_MmaWaitOp : Tile_ActionOp<"mma_wait"> {
  let summary = "Waits until at most `pending` of the role's products still run";
  let description = [{
    ```mlir
    pkb_tile.mma_wait pending 1
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
}

def Tile_MmaResultOp : Tile_ActionOp<"mma_result"> {
  let summary = "Waits for the role's products, and gives a sum as a tile";
  let description = [{
    The last `pending` products may still run. None of them may add to this sum.

    ```mlir
    %tile = pkb_tile.mma_result %sum : <128, 256> -> tensor<128x256xf32, #acc>
    ```
  }];
  let arguments = (ins Tile_AccumulatorType:$sum,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$pending);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = [{
    $sum (`pending` $pending^)? attr-dict `:` type($sum) `->` type($tile)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// In registers
//===----------------------------------------------------------------------===//

def Tile_SliceOp : Tile_ActionOp<"slice", [Pure]> {
  let summary = "Some neighbouring columns of a tile";
  let description = [{
    No element changes its thread.

    ```mlir
    %part = pkb_tile.slice %tile from 64
        : tensor<128x256xf32, #acc> -> tensor<128x64xf32, #acc>
    ```
  }];
  let arguments = (ins Tile_Registers:$source,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$column);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = [{
    $source `from` $column attr-dict `:` type($source) `->` type($tile)
  }];
  let hasVerifier = 1;
}

def Tile_RelayoutOp : Tile_ActionOp<"relayout", [
    AllShapesMatch<["source", "tile"]>,
    AllElementTypesMatch<["source", "tile", "scratch"]>]> {
  let summary = "Moves a tile from the accumulators' layout to a coalesced one";
  let description = [{
    The values stay the same. Each warp passes its own rows through its part of
    `scratch`, one slot of the tile's shape, which is 64 columns wide.

    ```mlir
    %wide = pkb_tile.relayout %tile via %scratch : memref<1x128x64xbf16>,
        tensor<128x64xbf16, #acc> -> tensor<128x64xbf16, #coalesced>
    ```
  }];
  let arguments = (ins Tile_Registers:$source, Tile_Shared:$scratch);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = [{
    $source `via` $scratch attr-dict
    `:` type($scratch) `,` type($source) `->` type($tile)
  }];
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_ActionOp<"broadcast", [Pure]> {
  let summary = "Fills a tile with a scalar, or repeats a compact tile";
  let description = [{
    Each side of a source tile is the result's or 1. No element changes its
    thread.

    ```mlir
    %halves = pkb_tile.broadcast %half : f32 -> tensor<16x256xf32, #layout>
    %means = pkb_tile.broadcast %mean
        : tensor<16x1xf32, #layout> -> tensor<16x256xf32, #layout>
    ```
  }];
  let arguments = (ins AnyTypeOf<[AnySignlessInteger, AnyFloat,
                                  Tile_Registers]>:$source);
  let results = (outs Tile_Registers:$tile);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($tile)";
  let hasVerifier = 1;
}

def Tile_ExtractOp : Tile_ActionOp<"extract", [Pure,
    TypesMatchWith<"gives its tile's element", "source", "result",
                   "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "The element of a 1x1 tile, as a scalar";
  let description = [{
    ```mlir
    %count = pkb_tile.extract %total : tensor<1x1xi32, #layout>
    ```
  }];
  let arguments = (ins Tile_Registers:$source);
  let results = (outs AnyTypeOf<[AnySignlessInteger, AnyFloat]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

#endif // PKB_TILE_DATA_OPS
