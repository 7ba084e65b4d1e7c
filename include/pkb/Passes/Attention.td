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
