//===- Indexing.td - Sorting, and scattering by index ---------------------===//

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
