//===- CountOps.td - Lengths that depend on data --------------------------===//
//
// Shapes are static. A length that depends on data is a capacity, which is the
// size of an axis, and a count in a tensor.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_GRAPH_COUNTOPS_TD
#define PKB_GRAPH_COUNTOPS_TD

include "Graph/GraphDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_RaggedAllToAllOp : Graph_Op<"ragged_all_to_all", [
    Pure, AllElementTypesMatch<["input", "result"]>,
    AllTypesMatch<["sizes", "received"]>]> {
  let summary = "Sends each member a number of rows that depends on data";
  let description = [{
    The first `sizes[0]` indices of axis 0 go to the group's first member, the
    next `sizes[1]` to its second, and so on. A member packs what it gets in the
    group's order, fills the rest of the result with zeros, and learns in
    `received` how much came from each. A size below 0, a total past the input,
    or more arrivals than the result holds make the call fail. No count is too
    large for a result as long as all the members' inputs together.

    ```mlir
    %y, %r = pkb.ragged_all_to_all %x sizes %s
        : tensor<4xf32>, tensor<2xi32> -> tensor<5xf32>
    ```

    ```
    rank   %x           %s       %y             %r
    0      [1 2 3 4]    [1 3]    [1 0 0 0 0]    [1 0]
    1      [5 6 7 8]    [0 1]    [2 3 4 5 0]    [3 1]
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_IndexTensor:$sizes,
                       OptionalAttr<Graph_GroupsAttr>:$groups);
  let results = (outs Graph_Tensor:$result, Graph_IndexTensor:$received);
  let assemblyFormat = [{
    $input `sizes` $sizes (`groups` $groups^)? attr-dict
    `:` type($input) `,` type($sizes) `->` type($result)
  }];
  let extraClassDeclaration = [{
    SmallVector<SmallVector<int64_t>> getRankLists() {
      return resolveGroups(*this, getGroupsAttr());
    }
  }];
  let hasVerifier = 1;
}

def Graph_RequireOp : Graph_Op<"require", [
    Pure, AllTypesMatch<["input", "result"]>,
    AllShapesMatch<["input", "condition"]>]> {
  let summary = "Gives its input, or fails the call with a message";
  let description = [{
    The call fails if any element of `condition` is false. As with a bad index,
    nothing is checked if no result of the function needs this one.

    ```mlir
    %n = pkb.require %count if %fits "more tokens than slots"
        : tensor<1xi32>, tensor<1xi1>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_TensorOf<[I1], "i1">:$condition,
                       StrAttr:$message);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input `if` $condition $message attr-dict
    `:` type($input) `,` type($condition)
  }];
}

#endif // PKB_GRAPH_COUNTOPS_TD
