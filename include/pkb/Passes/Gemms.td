//===- Gemms.td - Products ------------------------------------------------===//

def LowerScaledGemmsPass : FunctionPass<"pkb-lower-scaled-gemms"> {
  let summary = "Chooses how 8- and 4-bit floats are multiplied";
  let description = [{
    A `pkb.scaled_gemm` into bf16 becomes a `pkb.gemm` with `scales`, for the
    tensor cores, with operands turned so that they end in K. Their sums are too
    coarse for f16 and f32, so there the operands are scaled and multiplied in f32.
    For a target whose tensor cores lack MXFP8 and NVFP4, those are scaled into bf16,
    which holds them exactly, and multiplied by an ordinary `pkb.gemm`.

    ```mlir
    %y = pkb.scaled_gemm %x by %sx, %w transposed by %sw : ... -> tensor<64x32xbf16>
    // becomes
    %y = pkb.gemm %x, %w transposed scales(%sx : ..., %sw : ...) : ...
    ```
  }];
}

def DecomposeConvolutionsPass : FunctionPass<"pkb-decompose-convolutions"> {
  let summary = "Writes a convolution as a sum of GEMMs, one for each tap";
  let description = [{
    Stores the images and the weights once each, with their channels last. The
    terms then read views of those copies that differ only in where they start, so
    no window is ever written out, and the lowering runs all terms in one loop. The
    sum has columns for the windows that wrap round an edge, which a view drops.

    ```mlir
    %y = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x64x18xbf16>, tensor<32x64x3xbf16>) ...
    // becomes, with %xN the rows N to N + 16 of the image's copy
    %0 = pkb.gemm %w0, %x0 transposed : ...
    %1 = pkb.gemm %w1, %x1 transposed plus %0 : ...
    %y = pkb.gemm %w2, %x2 transposed plus %1 : ...
    ```
  }];
}

def ShapeGemmsPass : FunctionPass<"pkb-shape-gemms"> {
  let summary = "Puts GEMMs in the forms that run fastest";
  let description = [{
    Expects the core ops, with collectives still whole. Then:

    - A view that transposes an operand becomes the mark `transposed`.
    - A GEMM that is only used transposed swaps its operands.
    - A 16-bit GEMM with groups of rows that is only used by halves becomes a
      GEMM for each half of its columns.
    - A tree of `arith.addf` over GEMMs that have no other use becomes a chain
      of up to 8, joined by `plus`, which is rounded once.
    - A batch on the left alone becomes more rows, if that saves a quarter of
      the tiles. Otherwise the reshapes would cost more, in lost fusion.
    - A 16-bit GEMM with groups of K gets operands that have K on their rows,
      and at least 128 of those.
    - A GEMM that reads a gather or an all-to-all along K gets `starts`, so
      that each rank begins with its own part, unless both operands are known
      to be the same on the group's ranks, which then expect the same bits.
      So does attention without `causal` or `lengths`, for the tokens it streams.

    ```mlir
    %p = pkb.gemm %a, %b : ...
    %q = pkb.gemm %c, %d : ...
    %y = arith.addf %p, %q : tensor<64x32xbf16>
    // becomes
    %p = pkb.gemm %a, %b : ...
    %y = pkb.gemm %c, %d plus %p : ...
    ```
  }];
}

def SplitGemmsPass : FunctionPass<"pkb-split-gemms"> {
  let summary = "Spreads a long product with a small result over blocks";
  let description = [{
    A tile runs through all of K, so a small result leaves most SMs idle. If K is
    long, such a GEMM of f32 or f64 becomes a batch of GEMMs, one for each piece of
    K, and a sum over that batch. A result too small to fill even one tile becomes
    a pointwise product and a sum along K. 16-bit GEMMs stay whole, since they
    would round each piece.

    ```mlir
    %y = pkb.gemm %a, %b : tensor<64x4096xf32>, tensor<4096x64xf32> -> ...
    // becomes, with views and reshapes around both
    %0 = pkb.gemm ... : tensor<16x64x256xf32>, tensor<16x256x64xf32> -> ...
    %y = pkb.reduce_axis sum ... : tensor<16x4096xf32> -> tensor<1x4096xf32>
    ```
  }];
  let options = [MachineOption];
}

def StageOperandsPass : FunctionPass<"pkb-stage-operands"> {
  let summary = "Stores the operands that ops fetch from memory";
  let description = [{
    GEMMs and the ops that index fetch some operands themselves. Afterwards each
    of those is an argument or a receive without a sum, under views and reshapes
    that amount to strides. Any other goes through a local channel, once for all
    its readers, and under its views if it can. A GEMM that is another's `plus`
    has no other use.

    TMA feeds attention and the 16-bit GEMMs. It needs contiguous rows, and an offset and
    strides that are multiples of 16 bytes. A channel pads its rows for that, so
    one that is also read through a reshape is copied.

    Other GEMMs take any strides, but load fastest across K. If M and N are at
    least 512, an operand that is contiguous along K is stored transposed, unless
    a collective delivers it.

    ```mlir
    %h = math.exp %x : tensor<64x32xbf16>
    %channel = pkb.send %h local : ...
    %stored = pkb.receive %channel : tensor<64x32xbf16>
    %y = pkb.gemm %stored, %w : ...
    ```
  }];
}

def ChooseGemmTilesPass : FunctionPass<"pkb-choose-gemm-tiles"> {
  let summary = "Chooses the tiles of the phases that multiply";
  let description = [{
    Takes the tile that a model of the machine finishes soonest. A `gemm` phase
    gets `tile`, and as many `stages` as fit in shared memory. A `dot` phase gets
    `tile` and an equal `step`, and `warps`, `lanes` and `vector` that give each
    thread a block of up to 8 by 8 sums. The `gemm` phases of one kernel get the same
    small tile, and so share their stages.

    ```mlir
    pkb.phase gemm -> ... attributes {stages = 4, tile = array<i64: 128, 256>}
    ```
  }];
  let options = [
    MachineOption,
    Option<"secondBest", "second-best", "bool", "false",
           "Has a kernel's lone `gemm` phase take the runner-up">];
}

def PairBlocksPass : FunctionPass<"pkb-pair-blocks"> {
  let summary = "Has pairs of blocks share an operand of a GEMM";
  let description = [{
    Expects tiles in their final order. A `gemm` phase gets `shared_side` if each even
    item and the next are neighbours along M, and so share the right operand, or along
    N. An odd `order_run` that follows no exchange is made even for that.

    On `sm_100` any GEMM may be paired. On `sm_90a` only a large one is, whose rows
    straddle cache lines, and not if ranks share a GPU.

    The two blocks must take the same steps. So a phase is left alone if data
    decides its loops, if another phase of its kernel uses the same stages, or if
    a launch may take only some of its items, as one beside NCCL does.

    ```mlir
    pkb.phase gemm -> ... attributes {order_axis = 0, order_run = 4, shared_side = 1}
    ```
  }];
  let options = [TransportOption, MachineOption];
}
