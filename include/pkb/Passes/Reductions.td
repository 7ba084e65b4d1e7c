//===- Reductions.td - Norms, reductions and the tiles of maps ------------===//

def DecomposeNormsPass : FunctionPass<"pkb-decompose-norms"> {
  let summary = "Writes norms, their gradients and softmax in the core ops";
  let description = [{
    Computes in f32, or in f64 for f64, and rounds once. Afterwards these ops fuse
    like any other reduction, and a gradient that is not used has no ops.

    A variance is the mean square of the centred values. If a row is to be split
    over blocks, each chunk of it is centred on its own mean, and the chunks' sums
    are then moved to the row's mean, so that one read gives them all.

    ```mlir
    %y = pkb.rms_norm %x epsilon 1.0e-5 : tensor<8x64xf32>
    // becomes, with views that broadcast
    %squares = arith.mulf %x, %x
    %sums = pkb.reduce_axis sum %squares axis 1
    ...
    %y = arith.mulf %x, %scales
    ```
  }];
  let options = [MachineOption];
}

def SplitReductionsPass : FunctionPass<"pkb-split-reductions"> {
  let summary = "Spreads long reductions over blocks";
  let description = [{
    Turns a reduction into one of chunks and one of their results, where a block
    for each row or group of columns would leave SMs idle or overflow L2. Columns
    whose tensor also has its rows reduced are always split, since only then can
    one phase do both. A few long rows of sums so far become each chunk's own
    sums, plus the totals of the chunks before it.

    The chunks depend on the shapes and the machine alone.

    ```mlir
    %sums = pkb.reduce_axis sum %x axis 0 : tensor<8192x256xf32> -> ...
    // becomes
    %parts = pkb.reduce_axis sum %x axis 0 chunk 64
    %sums = pkb.reduce_axis sum %parts axis 0 : tensor<128x256xf32> -> ...
    ```
  }];
  let options = [MachineOption];
}

def ChooseTilesPass : FunctionPass<"pkb-choose-tiles"> {
  let summary = "Chooses the tiles of phases without products";
  let description = [{
    Expects the tiles of products to be chosen. Sets `tile`, `step`, `warps`,
    `lanes`, `vector` and `stages` on the other phases, and `blocks` on kernels,
    so that enough loads are in flight, registers suffice and signals are rare.
    A step holds whole rows if they are reduced and fit in registers.

    A step starts with all its loads. With `stages = 1`, those that all rows share
    wait until they are needed, which frees registers. With `stages = 2`, each step
    also issues the loads of the next.

    The choices fix the order of each sum. They depend on the graph and the
    machine, and not on the transport or the number of blocks that run.
  }];
  let options = [
    MachineOption,
    Option<"deepRelay", "deep-relay", "bool", "false",
           "Gives a relay that only moves data steps of twice the size">];
}
