//===- CollectiveOps.td - The ops in which ranks meet ---------------------===//

#ifndef PKB_GRAPH_COLLECTIVEOPS_TD
#define PKB_GRAPH_COLLECTIVEOPS_TD

include "Graph/GraphDialect.td"
include "Graph/GraphInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

defvar Graph_Groups = (ins OptionalAttr<Graph_GroupsAttr>:$groups);
defvar Graph_By = (ins
    DefaultValuedAttr<Graph_Reduction, "Reduction::Sum">:$reduction);

class Graph_CollectiveOp<string mnemonic, dag attributes, string format,
                         bit keepsType, bit combines = 0>
    : Graph_Op<mnemonic, [Pure, CollectiveOpInterface,
                          !if(keepsType, AllTypesMatch<["input", "result"]>,
                              SameOperandsAndResultElementType)]> {
  let arguments = !con((ins Graph_Tensor:$input), attributes, Graph_Groups,
                       !if(combines, Graph_By, (ins)));
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input " # format #
      !if(combines, " (`by` $reduction^)?", "") #
      " (`groups` $groups^)? attr-dict `:` type($input)" #
      !if(keepsType, "", " `->` type($result)");
  let hasVerifier = 1;

  code groupDeclarations = [{
    SmallVector<SmallVector<int64_t>> getRankLists() {
      return resolveGroups(*this, getGroupsAttr());
    }
    int64_t getGroupSize() { return std::ssize(getRankLists().front()); }
  }] # !if(combines, [{
    std::optional<Reduction> getCombiner() { return getReduction(); }
  }], "");
  let extraClassDeclaration = groupDeclarations;
}

//===----------------------------------------------------------------------===//
// From all members to all
//===----------------------------------------------------------------------===//

def Graph_AllGatherOp : Graph_CollectiveOp<"all_gather", (ins I64Attr:$axis),
    "`axis` $axis", /*keepsType=*/0> {
  let summary = "Concatenates the tensors of a group on each of its ranks";
  let description = [{
    Each rank receives the inputs of its group, joined along `axis` in the
    group's order. That axis grows by the size of the group.

    ```mlir
    %g = pkb.all_gather %x axis 0 groups [[0, 1], [3, 2]]
        : tensor<2xf32> -> tensor<4xf32>
    ```

    ```
    rank   %x       %g
    0      [1 2]    [1 2 3 4]
    1      [3 4]    [1 2 3 4]
    2      [5 6]    [7 8 5 6]
    3      [7 8]    [7 8 5 6]
    ```
  }];
}

def Graph_ReduceScatterOp : Graph_CollectiveOp<"reduce_scatter",
    (ins I64Attr:$axis), "`axis` $axis", /*keepsType=*/0, /*combines=*/1> {
  let summary = "Combines the tensors of a group and gives each rank one shard";
  let description = [{
    The inputs of a group are combined `by` a reduction, which is `sum` if
    absent. The outcome is cut along `axis` into equal shards, and the i-th rank
    of the group receives the i-th. The size of the group must divide that axis.

    ```mlir
    %s = pkb.reduce_scatter %x axis 0 : tensor<4xf32> -> tensor<2xf32>
    ```

    ```
    rank   %x               %s
    0      [ 1  2  3  4]    [11 22]
    1      [10 20 30 40]    [33 44]
    ```
  }];
  let useCustomPropertiesEncoding = 1;
}

def Graph_AllReduceOp : Graph_CollectiveOp<"all_reduce", (ins), "",
    /*keepsType=*/1, /*combines=*/1> {
  let summary = "Combines the tensors of a group on each of its ranks";
  let description = [{
    The inputs of a group are combined `by` a reduction, which is `sum` if
    absent. All ranks of the group receive the same bits.

    ```mlir
    %a = pkb.all_reduce %x groups [[0, 2], [1, 3]] : tensor<2xf32>
    %m = pkb.all_reduce %x by max groups [[0, 2]] : tensor<2xf32>
    ```

    ```
    rank   %x       %a         %m
    0      [1 2]    [ 6  8]    [5 6]
    1      [3 4]    [10 12]    [0 0]
    2      [5 6]    [ 6  8]    [5 6]
    3      [7 8]    [10 12]    [0 0]
    ```
  }];
  let useCustomPropertiesEncoding = 1;
}

def Graph_AllToAllOp : Graph_CollectiveOp<"all_to_all",
    (ins I64Attr:$split_axis, I64Attr:$concat_axis,
         OptionalAttr<Graph_SizesAttr>:$sizes),
    "`split` $split_axis `concat` $concat_axis (`sizes` $sizes^)?",
    /*keepsType=*/0> {
  let summary = "Sends a different part of each rank's tensor to each member";
  let description = [{
    The input is cut along the `split` axis into equal parts, and part `j` goes
    to member `j`, which joins what it receives along the `concat` axis in the
    group's order.

    ```mlir
    %y = pkb.all_to_all %x split 1 concat 0 : tensor<1x4xf32> -> tensor<2x2xf32>
    ```

    ```
    rank   %x             %y
    0      [[1 2 3 4]]    [[1 2] [5 6]]
    1      [[5 6 7 8]]    [[3 4] [7 8]]
    ```

    With `sizes` the parts are uneven: `sizes[i][j]` indices go from member `i`
    to member `j`, and are packed from index 0 on both sides. The two axes must
    then be the same. On that axis the types give capacities, which must hold
    what any rank of the function sends and receives. The rest of the input is
    ignored, and the rest of the result is zero.

    ```mlir
    %y = pkb.all_to_all %x split 0 concat 0 sizes [[1, 3], [0, 2]]
        : tensor<4xf32> -> tensor<5xf32>
    ```

    ```
    rank   %x           %y
    0      [1 2 3 4]    [1 0 0 0 0]
    1      [5 6 7 8]    [2 3 4 5 6]
    ```
  }];
  let extraClassDeclaration = groupDeclarations # [{
    /// How many indices of the split axis go from one member to another.
    int64_t getPartSize(int64_t from, int64_t to);
  }];
}

//===----------------------------------------------------------------------===//
// From and to a root
//===----------------------------------------------------------------------===//

def Graph_BroadcastOp : Graph_CollectiveOp<"broadcast", (ins I64Attr:$root),
    "`root` $root", /*keepsType=*/1> {
  let summary = "Copies one member's tensor to its whole group";
  let description = [{
    `root` is a place in the group. The other members' inputs are ignored.

    ```mlir
    %b = pkb.broadcast %x root 0 groups [[0, 1], [3, 2]] : tensor<2xf32>
    ```

    ```
    rank   %x       %b
    0      [1 2]    [1 2]
    1      [3 4]    [1 2]
    2      [5 6]    [7 8]
    3      [7 8]    [7 8]
    ```
  }];
}

def Graph_ReduceOp : Graph_CollectiveOp<"reduce", (ins I64Attr:$root),
    "`root` $root", /*keepsType=*/1, /*combines=*/1> {
  let summary = "Combines the tensors of a group on one of its members";
  let description = [{
    The member at place `root` receives the inputs of its group, combined `by` a
    reduction, which is `sum` if absent. The others receive zeros.

    ```mlir
    %r = pkb.reduce %x root 1 by min : tensor<2xf32>
    ```

    ```
    rank   %x       %r
    0      [1 4]    [0 0]
    1      [3 2]    [1 2]
    ```
  }];
}

def Graph_ScatterOp : Graph_CollectiveOp<"scatter",
    (ins I64Attr:$axis, I64Attr:$root), "`axis` $axis `root` $root",
    /*keepsType=*/0> {
  let summary = "Gives each member one shard of one member's tensor";
  let description = [{
    The input of the member at place `root` is cut along `axis` into equal
    shards, and the i-th member receives the i-th. The other inputs are ignored.

    ```mlir
    %s = pkb.scatter %x axis 0 root 0 : tensor<4xf32> -> tensor<2xf32>
    ```

    ```
    rank   %x           %s
    0      [1 2 3 4]    [1 2]
    1      [5 6 7 8]    [3 4]
    ```
  }];
}

def Graph_GatherOp : Graph_CollectiveOp<"gather",
    (ins I64Attr:$axis, I64Attr:$root), "`axis` $axis `root` $root",
    /*keepsType=*/0> {
  let summary = "Concatenates the tensors of a group on one of its members";
  let description = [{
    The member at place `root` receives the inputs of its group, joined along
    `axis` in the group's order. The others receive zeros.

    ```mlir
    %g = pkb.gather %x axis 0 root 0 : tensor<2xf32> -> tensor<4xf32>
    ```

    ```
    rank   %x       %g
    0      [1 2]    [1 2 3 4]
    1      [3 4]    [0 0 0 0]
    ```
  }];
}

//===----------------------------------------------------------------------===//
// Between pairs
//===----------------------------------------------------------------------===//

class Graph_PairsOp<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, traits> {
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The source and the target of each pair.
    SmallVector<SmallVector<int64_t>> getRankLists() {
      return resolveGroups(*this, getPairs());
    }
  }];
}

def Graph_PermuteOp : Graph_PairsOp<"permute", [
    Pure, CollectiveOpInterface, AllTypesMatch<["input", "result"]>]> {
  let summary = "Moves each source's tensor to its target";
  let description = [{
    Each pair is `[source, target]`. A rank is at most once a source and at most
    once a target, and may be its own. A rank that is no target receives zeros.

    ```mlir
    %y = pkb.permute %x pairs [[0, 1], [1, 2]] : tensor<2xf32>
    ```

    ```
    rank   %x       %y
    0      [1 2]    [0 0]
    1      [3 4]    [1 2]
    2      [5 6]    [3 4]
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_GroupsAttr:$pairs);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input `pairs` $pairs attr-dict `:` type($input)";
}

// The next three declare no effects, so nothing erases or merges them.

def Graph_SendToOp : Graph_PairsOp<"send_to"> {
  let summary = "Sends each source's tensor to a pkb.receive_from";
  let description = [{
    The pairs are as in `pkb.permute`, and their sources are ranks of this
    function. The n-th `send_to` of a pair matches the n-th `receive_from` of
    that pair, in this function or another. A send never blocks.

    ```mlir
    pkb.send_to %x pairs [[0, 1]] : tensor<2xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_GroupsAttr:$pairs);
  let assemblyFormat = "$input `pairs` $pairs attr-dict `:` type($input)";
}

def Graph_ReceiveFromOp : Graph_PairsOp<"receive_from"> {
  let summary = "Gives each target the tensor of a pkb.send_to";
  let description = [{
    The pairs are as in `pkb.permute`, and their targets are ranks of this
    function. Its other ranks receive zeros.

    ```mlir
    pkb.send_to %x pairs [[0, 1]] : tensor<2xf32>        // in rank 0's function
    %y = pkb.receive_from pairs [[0, 1]] : tensor<2xf32> // in that of 1 and 2
    ```

    ```
    rank   %x       %y
    0      [1 2]
    1               [1 2]
    2               [0 0]
    ```
  }];
  let arguments = (ins Graph_GroupsAttr:$pairs);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "`pairs` $pairs attr-dict `:` type($result)";
}

//===----------------------------------------------------------------------===//
// Ranks
//===----------------------------------------------------------------------===//

def Graph_BarrierOp : Graph_Op<"barrier"> {
  let summary = "Makes the members of a group wait for each other";
  let description = [{
    No member's call ends before the call of every member has started.

    ```mlir
    pkb.barrier groups [[0, 1]]
    ```
  }];
  let arguments = Graph_Groups;
  let assemblyFormat = "(`groups` $groups^)? attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    SmallVector<SmallVector<int64_t>> getRankLists() {
      return resolveGroups(*this, getGroupsAttr());
    }
  }];
}

def Graph_RankOp : Graph_Op<"rank", [Pure]> {
  let summary = "The rank that is running";
  let description = [{
    Gives a number from 0 to `pkb.world_size` - 1.

    ```mlir
    %r = pkb.rank : i32
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Graph_MergeOp : Graph_Op<"merge", [Pure, SameOperandsAndResultElementType]> {
  let summary = "On each rank, the input that its own function computes";
  let description = [{
    Passes make this op when they join functions, as the input of a collective.
    A rank has the operand whose list in `ranks` holds it. The operands have the
    result's type, except that those of an uneven all-to-all may be shorter.

    ```mlir
    %x = pkb.merge %a, %b ranks [[0], [1, 2]] : tensor<8xf32>
    %y = pkb.merge %a, %c ranks [[0], [1, 2]]
        : tensor<8xf32>, tensor<3xf32> -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, Graph_GroupsAttr:$ranks);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $inputs `ranks` $ranks attr-dict
    `:` custom<MergeTypes>(ref($inputs), type($inputs), type($result))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The ranks that have each input.
    SmallVector<SmallVector<int64_t>> getRankLists() {
      return resolveGroups(*this, getRanks());
    }
  }];
}

#endif // PKB_GRAPH_COLLECTIVEOPS_TD
