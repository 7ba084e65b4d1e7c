//===- Indexing.td - Sorting, and scattering by index ---------------------===//

def OverwriteArgumentsPass : FunctionPass<"pkb-overwrite-arguments"> {
  let summary = "Has the update of a cache write only what is new";
  let description = [{
    A `pkb.put` without `by` becomes a `pkb.overwrite` if it is the only use of an
    argument, is returned in that argument's layout, and replaces at most a quarter
    of it. Views and reshapes may lie on both sides. Its other uses read the result.

    Of the updates that have one index, the last wins. Each index is compared with
    all others to find it, so a put with very many stays as it is.

    ```mlir
    %y = pkb.put %new into %cache[%i] axis 0 : ...
    return %y
    // becomes, with %j the indices once they are checked
    %y = pkb.overwrite %new into %cache[%j] axis 0 size 4096 strides [128, 1] : ...
    return %y
    ```
  }];
}

def UnrollPutsPass : FunctionPass<"pkb-unroll-puts"> {
  let summary = "Spares the puts with few updates or few places a sort";
  let description = [{
    A `pkb.put` of up to 4 updates along its axis becomes a select for each. A sum
    of integers into up to 256 bins becomes a reduction.
  }];
}

def ResolveIndicesPass : FunctionPass<"pkb-resolve-indices"> {
  let summary = "Turns a take whose indices are known into a slice";
  let description = [{
    Follows integers that are made of constants, iotas and the rank. A take whose
    indices advance evenly along its axis, and stay inside it on every rank,
    becomes a `pkb.view`. If the ranks start whole lengths apart, it becomes a
    `pkb.shard`. Neither checks an index, nor needs its source in memory.

    Any other take of an eighth of its axis or less moves above pointwise ops whose
    other operands do not vary along that axis, if it then reads an argument or a
    narrower tensor.

    ```mlir
    // %i is iota + 8 * rank
    %y = pkb.take %x[%i] axis 0 : tensor<16xf32>, tensor<8xi32> -> tensor<8xf32>
    // becomes
    %y = pkb.shard %x axis 0 parts [0, 1] : tensor<16xf32> -> tensor<8xf32>
    ```
  }];
}

def DecomposeIndexingPass : FunctionPass<"pkb-decompose-indexing"> {
  let summary = "Turns sort, top_k and put into ops whose writes are static";
  let description = [{
    A sort maps its values to integer keys of the same order. `pkb.argsort`
    orders runs of up to 4096 of them, each `pkb.merge_runs` halves the number of
    runs, and `pkb.take` fetches the values. A top-k keeps only k of each run,
    and sorts those again while that shortens the row fourfold.

    A put sorts its indices, and becomes `pkb.put_sorted`. Indices that are
    broadcast along other axes are sorted once for all of those.

    ```mlir
    %values, %indices = pkb.sort %x axis 1 : tensor<4x100xi32>, tensor<4x100xi32>
    // becomes
    %indices = pkb.argsort %x : ...
    %values = pkb.take %x[%indices] axis 1 : ...
    ```
  }];
}
