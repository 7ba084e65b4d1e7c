//===- Attention.td - Attention and its gradients -------------------------===//

def RecognizeAttentionPass : FunctionPass<"pkb-recognize-attention"> {
  let summary = "Finds attention that is written as GEMM, softmax, GEMM";
  let description = [{
    Expects core ops. Between the GEMMs, which must be of 16-bit floats, there may
    be casts, reshapes of the batches, constant factors above 0, and one mask. That
    is an `addf`, or a `select` of a constant of at most -60000, which counts as
    hiding a key. Nothing else may use the scores or the weights, and there must be
    at least 64 queries and keys.

    A query that sees no key keeps the result that the softmax would give it.

    ```mlir
    %s = pkb.gemm %q, %k transposed : ...
    %t = arith.mulf %s, %eighth : ...
    %p = linalg.softmax dimension(3) ins(%t : ...) ...
    %y = pkb.gemm %p, %v : ...
    // becomes
    %y, %lse = pkb.attention %q, %k, %v scale 0.125 : ...
    ```
  }];
}

def SpreadAttentionPass : FunctionPass<"pkb-spread-attention"> {
  let summary = "Fills tiles and SMs when few queries attend to many keys";
  let description = [{
    Decoding has one query for each head, so all its time goes into reading keys and
    values. A mask that only compares each key's index with a number for each batch
    becomes `lengths`, so that the rest of a cache is not read. Then, unless attention
    is causal:

    - Heads of up to 32 queries that share a key become one head, which reads it once.
    - If the heads would leave half the SMs idle, their keys are cut into equal pieces.
      Each is attended to on its own, and the results are merged by their log-sum-exps.

    ```mlir
    %y, %lse = pkb.attention %q, %k, %v ... : tensor<1x8x1x64xbf16>, tensor<1x2x4096x64xbf16>
    // becomes, with reshapes around it and the merge after it
    %ys, %lses = pkb.attention ... : tensor<32x1x4x64xbf16>, tensor<32x1x256x64xbf16>
    ```
  }];
  let options = [MachineOption];
}

def DecomposeAttentionPass : FunctionPass<"pkb-decompose-attention"> {
  let summary = "Writes attention and its gradients as walks over the scores";
  let description = [{
    `pkb.attention` becomes one `pkb.attend`. Its gradients become a reduction and
    two: one by queries and one by keys. Each computes the scores again, and in
    return every sum is one tile's, in a fixed order.

    ```mlir
    %dq, %dk, %dv = pkb.attention_backward %dy, %q, %k, %v gave %y, %lse ...
    // becomes, with %sums the sums of %dy * %y along each row
    %dq = pkb.attend query_grad %q, %k, %v given(%dy, %lse, %sums : ...) ...
    %dk, %dv = pkb.attend key_grads %q, %k, %v given(%dy, %lse, %sums : ...) ...
    ```
  }];
}

def ChooseAttentionTilesPass : FunctionPass<"pkb-choose-attention-tiles"> {
  let summary = "Chooses the tiles of attention phases";
  let description = [{
    A `tile` has 128 tokens if that leaves no SM idle and room for two `stages`,
    and otherwise 64. It spans the head's size, except that the gradients of keys
    and values take at most 128 columns at a time. `step` is the largest tile of
    scores that fits in the registers beside the sums.

    ```mlir
    pkb.phase attention -> ... attributes {
      stages = 2, step = array<i64: 128, 128>, tile = array<i64: 128, 128>}
    ```
  }];
  let options = [MachineOption];
}
