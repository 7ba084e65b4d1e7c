//===- Attention.td - Attention and its gradients -------------------------===//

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
