//===- Ranks.td - Ranks that run different functions ----------------------===//

def JoinRanksPass : Pass<"pkb-join-ranks", "::mlir::ModuleOp"> {
  let summary = "Makes one function of those of all ranks";
  let description = [{
    Expects functions that together hold each rank once. Leaves one, with all
    their arguments and results in order, each marked with its `pkb.ranks`.

    The n-th collective with given groups matches the n-th with the same in the
    other functions. They become one op on a `pkb.merge` of their inputs, or one
    for each set of groups that shares no function with the rest. Each
    `pkb.receive_from` becomes a `pkb.permute` of what its matches send. Ops keep
    their function's order, unless that would make ranks wait for each other.

    ```mlir
    func.func @first(%x: tensor<8xf32>) attributes {pkb.ranks = [0]} {
      pkb.send_to %x pairs [[0, 1]] : tensor<8xf32>
      return
    }
    func.func @second() -> tensor<8xf32> attributes {pkb.ranks = [1]} {
      %y = pkb.receive_from pairs [[0, 1]] : tensor<8xf32>
      return %y : tensor<8xf32>
    }
    ```

    becomes

    ```mlir
    func.func @first(%x: tensor<8xf32> {pkb.name = "arg0", pkb.ranks = [0]})
        -> (tensor<8xf32> {pkb.name = "result0", pkb.ranks = [1]}) {
      %sent = pkb.merge %x ranks [[0]] : tensor<8xf32>
      %y = pkb.permute %sent pairs [[0, 1]] : tensor<8xf32>
      return %y : tensor<8xf32>
    }
    ```

    A function whose ranks wait for each other's results, as the stages of a
    pipeline do, is copied for each stage. Each rank then picks its own result
    with a permute to itself.

    Reports ops that have no match, matches that differ in kind, type, reduction,
    axes, root or sizes, and ops that need their own result.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}
