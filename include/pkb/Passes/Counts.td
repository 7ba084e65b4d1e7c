//===- Counts.td - Lengths that depend on data ----------------------------===//

def LowerCountsPass : FunctionPass<"pkb-lower-counts"> {
  let summary = "Writes the ops whose sizes are data as static ones";
  let description = [{
    Sizes are summed, clamped to their axis, and checked by a `pkb.require`. A
    `pkb.grouped_gemm` becomes a `pkb.gemm` with those sums as its `ends`.

    A `pkb.ragged_all_to_all` becomes two even exchanges: one of its sizes, and
    one of a region for each member, as long as the shorter of its input and its
    result. A `pkb.take` moves each run of rows to the start of its region, and a
    `pkb.limit` keeps the rest from being sent. Another take packs what arrives.

    ```mlir
    %y = pkb.grouped_gemm %x, %w sizes %s : ...
    // becomes
    %sums = pkb.cumsum ...
    %ends = pkb.require ... "the sizes must not be negative or add up to ..."
    %y = pkb.gemm %x, %w ends(%ends : tensor<8xi32>) : ...
    ```
  }];
}

def ComposeTakesPass : FunctionPass<"pkb-compose-takes"> {
  let summary = "Takes rows straight from where they lie";
  let description = [{
    A take needs all of its source in memory, at its full capacity. If that
    source is itself a take of rows that is otherwise at most returned, the two
    lists of indices are composed instead, and the rows move once. This looks
    through limits, and through selects that fill some rows. Every index is still
    checked.

    A view that cuts such rows into runs is composed in the same way. A grouped
    GEMM that is only taken from gets a limit at its last group, and the take
    gives the zeros beyond that.

    ```mlir
    %t = pkb.take %x[%i] axis 0 : ...
    %y = pkb.take %t[%j] axis 0 : ...
    // becomes, leaving out the broadcasts along the rows
    %good = pkb.require %i if %is_in_range "index out of range" : ...
    %k = pkb.take %good[%j] axis 0 : ...
    %y = pkb.take %x[%k] axis 0 : ...
    ```
  }];
}

def LimitRowsPass : FunctionPass<"pkb-limit-rows"> {
  let summary = "Keeps the rows that nothing reads from being computed";
  let description = [{
    A grouped GEMM reads no row past its last group, nor a `pkb.limit` past its
    count. The same then holds for what leads to them through pointwise ops,
    reductions of rows and GEMMs. A GEMM's result or computed operand gets a limit
    if all its uses have the same count. A limit on what lies in memory is dropped.

    In a function that has limits, a large matrix whose rows are only taken is
    limited to the greatest of the indices.

    ```mlir
    %h = math.exp %g : tensor<512x64xbf16>
    %y = pkb.gemm %h, %w ends(%ends : tensor<8xi32>) : ...
    // becomes, where %last is the last of %ends
    %used = pkb.limit %h to %last : tensor<512x64xbf16>, tensor<i32>
    %y = pkb.gemm %used, %w ends(%ends : tensor<8xi32>) : ...
    ```
  }];
}

def SkipPaddingPass : FunctionPass<"pkb-skip-padding"> {
  let summary = "Makes the time follow the count, and not the capacity";
  let description = [{
    Expects phases, and does nothing without an argument that has `pkb.capacity`.
    An axis is padded in units of `u` if each index `i` with
    `i / u % capacity >= count` is padding.

    The pass finds the tensors whose padding is zero, forwards from the arguments
    and from selects on such a comparison. A loop along K then skips the padding
    of a factor, and one through attention's queries that of the gradient. It
    then finds, backwards from the results, the tensors whose padding nothing
    reads. A phase skips that. An op that neither step knows reads everything.

    ```mlir
    func.func @main(%count: tensor<i32> {pkb.capacity = 256},
                    %x: tensor<512x64xbf16> {pkb.padded = array<i64: 64>}) ...
      // The transpose of %x times %x gets
      pkb.phase gemm -> tensor<64x64xbf16> attributes {padded_steps = 1}
    ```
  }];
}
