//===- Exchanges.td - How collectives travel ------------------------------===//

def SplitCollectivesPass : FunctionPass<"pkb-split-collectives"> {
  let summary = "Chooses each collective's algorithm and splits it into halves";
  let description = [{
    Leaves a `pkb.send` and a `pkb.receive` for each exchange, and nothing for a
    collective among one rank or one whose result is unused. An all-reduce is one exchange up to 256 KiB, and
    between two ranks that map each other's memory, where a second one would save
    no bytes. Otherwise it is a scatter and a gather.

    ```mlir
    %y = pkb.all_gather %x axis 0 : ...
    // becomes
    %channel = pkb.send %x gather axis 0 via peer ...
    %y = pkb.receive %channel : ...
    ```
  }];
  let options = [TransportOption];
}

def RelayGathersPass : FunctionPass<"pkb-relay-gathers"> {
  let summary = "Moves gathers onto warps that run beside a GEMM";
  let description = [{
    A gather over peer memory that is sent before a GEMM phase of the same kernel
    would hold the GEMM up until all is sent. It gets a `relay` phase, which
    reads an argument or a local channel.
  }];
}

def OrderTilesPass : FunctionPass<"pkb-order-tiles"> {
  let summary = "Fixes the order in which each rank visits a phase's tiles";
  let description = [{
    Expects tiles. A phase that scatters starts at the next member's part and
    ends on its own. A phase that receives a gather starts on its own part.
    Within a part, a GEMM's tiles advance in runs that share operands in L2.

    A GEMM's scatter over NCCL also gets `cuts`, and runs that finish one piece
    after another, so that the first piece leaves before a quarter of the tiles
    are done. There are about 8 pieces in all, or as few as that rule allows if
    they would not fill the SMs. Pieces are ranges of rows, so parts stay whole
    if one row of tiles (of one part, in a scatter of columns) is a quarter of
    all tiles or more.
  }];
  let options = [MachineOption];
}

def SumEarlyPass : FunctionPass<"pkb-sum-early"> {
  let summary = "Adds up a GEMM's exchange while the GEMM is still running";
  let description = [{
    Expects ordered tiles. A map that sums what a large GEMM sends over peer
    memory would start only when the GEMM ends, with the tensor cores idle. The
    GEMM gets `order_slab`, so that the sums of each slab can start when the next
    slab does, and the map gets as many `early_items` as the relay's warps can
    finish meanwhile. In an all-reduce these also send the gather.
  }];
  let options = [MachineOption];
}

def KeepOwnPartsPass : FunctionPass<"pkb-keep-own-parts"> {
  let summary = "Spares a rank the copy of its own part of a gather";
  let description = [{
    Expects tiles. If only GEMMs receive a relayed gather and none of their tiles
    spans two parts, the relay gets `skip_self` and the receivers get `own`. The
    first tiles then start at once. A gather over peer memory that is only
    returned gets `in_place`, on the same condition.
  }];
}
