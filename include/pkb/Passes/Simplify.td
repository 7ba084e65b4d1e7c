//===- Simplify.td - From the user's ops to the core ops ------------------===//

def CheckSupportPass : FunctionPass<"pkb-check-support"> {
  let summary = "Refuses what the other passes cannot compile";
  let description = [{
    Reports the first unsupported op, type or size, and changes nothing.
  }];
}

def LowerToCorePass : FunctionPass<"pkb-lower-to-core"> {
  let summary = "Writes upstream's ops in the core ops";
  let description = [{
    | From | To |
    | --- | --- |
    | Reshapes, slices, transposes and broadcasts | `pkb.view` and `pkb.reshape` |
    | `tensor.pad`, `tensor.insert_slice` | `tensor.concat` of slices |
    | A splat that is inserted into the result of a pointwise op | Selects |
    | `linalg.fill` | A splat |
    | `linalg.reduce` | A `pkb.reduce_axis` for each run of neighbouring axes, in 32 or 64 bits |
    | `pkb.iota` | A view of an iota of one axis |
    | `pkb.cumsum` | One along the last axis, in 32 or 64 bits |
    | Integer division, remainder and shifts | The same, on operands for which upstream defines them |
    | `math.absi`, `isnan`, `isinf`, `isfinite` | Comparisons |

    It also clears fast-math and overflow flags, and erases dead ops. Norms,
    softmax, put, sort and top-k stay for the passes that decompose them.
  }];
}

def FoldCastsPass : FunctionPass<"pkb-fold-casts"> {
  let summary = "Keeps floats narrow where widening them changes nothing";
  let description = [{
    Frameworks widen the operands of every 16-bit op to f32, and round its result.
    For a sum, a difference or a product that gives the bits of the 16-bit op,
    which takes its place. So it does for ops that only choose or change a sign. A
    cast that undoes a widening goes.

    A collective that only moves a widened tensor moves the narrow one instead.

    ```mlir
    %a = arith.extf %x : tensor<8xbf16> to tensor<8xf32>
    %b = arith.extf %y : tensor<8xbf16> to tensor<8xf32>
    %c = arith.addf %a, %b : tensor<8xf32>
    %z = arith.truncf %c : tensor<8xf32> to tensor<8xbf16>
    // becomes
    %z = arith.addf %x, %y : tensor<8xbf16>
    ```
  }];
}

def SinkTransposesPass : FunctionPass<"pkb-sink-transposes"> {
  let summary = "Works on a transposed matrix as it lies";
  let description = [{
    Expects simplified layouts. A view that swaps the last two axes moves below a
    pointwise op whose other operands are transposed too, or broadcast. It moves
    below a reduction, which then runs the other way, and below an all-gather that
    only GEMMs read. There it may meet another transpose, or become a GEMM's mark.

    ```mlir
    %t = pkb.view %x ... : tensor<8x64xf32> -> tensor<64x8xf32>
    %e = math.exp %t : tensor<64x8xf32>
    // becomes
    %0 = math.exp %x : tensor<8x64xf32>
    %e = pkb.view %0 ... : tensor<8x64xf32> -> tensor<64x8xf32>
    ```
  }];
}

def HoistShardsPass : FunctionPass<"pkb-hoist-shards"> {
  let summary = "Computes only the part of a tensor that a rank keeps";
  let description = [{
    A `pkb.shard` that is the only use of its source moves above a pointwise op,
    and above a GEMM into the operand that has its axis. If each member of a group
    takes its own part, then:

    | A shard of | Becomes |
    | --- | --- |
    | An all-reduce | A reduce-scatter |
    | A broadcast | A scatter |
    | An all-gather along the same axis | The gather's input |
    | An all-gather along another axis | An all-to-all |
  }];
}

def SimplifyLayoutsPass : FunctionPass<"pkb-simplify-layouts"> {
  let summary = "Computes each tensor in its plainest shape";
  let description = [{
    Tensors that pointwise ops and reshapes connect get one shape, with just the
    axes that some op tells apart. Views, concats, reductions and collectives
    follow. A reshape is then left only next to an argument, a result, a
    collective or a GEMM's operand, where it is free, or between ops whose needs
    conflict.

    ```mlir
    %y = pkb.gemm %x, %w : ... -> tensor<16x64xbf16>
    %z = pkb.view %y ... -> tensor<2x8x64xbf16>
    %s = arith.addf %z, %residual : tensor<2x8x64xbf16>
    ```

    becomes

    ```mlir
    %y = pkb.gemm %x, %w : ... -> tensor<16x64xbf16>
    %r = pkb.reshape %residual : tensor<2x8x64xbf16> -> tensor<16x64xbf16>
    %s = arith.addf %y, %r : tensor<16x64xbf16>
    ```

    A view of a view becomes one view, and a slice of a concat reads only the
    parts that it reaches. Slices that continue each other in a concat become one
    view. A transpose that just moves a collective's members to or from another
    axis becomes the collective's axis, also if it is written as a concat of
    slices. A GEMM next to a collective that tells its rows apart, as one along S
    of BxSxH does, takes them as batches. Dead ops are erased.
  }];
}

def ChoosePrecisionPass : FunctionPass<"pkb-choose-precision"> {
  let summary = "Marks the functions whose last bits reach a result";
  let description = [{
    The GPU's f32 functions are off by up to a few units in the last place. That
    vanishes in a cast to 16 bits, but fails the accuracy rule in an f32 result.
    A function that reaches one through f32 and f64 values alone is marked
    `precise`, and is then computed in f64.

    A division by a sum with an exponential that reaches no such result is marked
    `approximate`. Rounding it correctly would take a branch for each element.

    ```mlir
    %y = math.exp %x {precise} : tensor<8xf32>
    return %y : tensor<8xf32>
    ```
  }];
}

def ShardRowWorkPass : FunctionPass<"pkb-shard-row-work"> {
  let summary = "Moves row-wise work into the middle of an all-reduce";
  let description = [{
    An all-reduce of more than 256 KiB whose first axis divides among its members
    becomes a reduce-scatter, the work that follows it on this rank's rows, and
    an all-gather. Pointwise ops, reductions within a row, views that keep rows
    apart and GEMMs can move. All their other inputs must provably be the same on
    all members: made from constants, `pkb.replicated` arguments, and results of
    all-reduces, all-gathers and broadcasts.

    The gather comes where it carries the fewest bytes, and never more than the
    all-reduce's would, unless a GEMM saves the time for them. Among equals it
    comes latest. A value that only moved ops read is not gathered.

    ```mlir
    %own = pkb.reduce_scatter %x axis 0
        : tensor<512x512xf32> -> tensor<128x512xf32>
    %r = pkb.shard %residual axis 0 parts [0, 1, 2, 3]
        : tensor<512x512xf32> -> tensor<128x512xf32>
    %sum = arith.addf %own, %r : tensor<128x512xf32>
    %y = pkb.all_gather %sum axis 0 : tensor<128x512xf32> -> tensor<512x512xf32>
    ```
  }];
}

def ShareExchangesPass : FunctionPass<"pkb-share-exchanges"> {
  let summary = "Packs small collectives into one";
  let description = [{
    Collectives of one kind, reduction, root, element type and groups share an
    exchange of up to 256 KiB if the same number of collectives lead to each, so
    that none depends on another. Each member's parts are flattened, padded to
    16 bytes, concatenated, exchanged and sliced. An uneven all-to-all stays
    apart. So do up to four if packing would add a trip through memory for all, or
    for all but one: after a reduction or a GEMM, or where parts are not joined on
    the first axis.

    ```mlir
    %both = tensor.concat dim(0) %dw, %db
        : (tensor<64xf32>, tensor<64xf32>) -> tensor<128xf32>
    %sums = pkb.all_reduce %both : tensor<128xf32>
    ```
  }];
}
