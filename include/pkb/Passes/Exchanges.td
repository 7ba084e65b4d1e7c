//===- Exchanges.td - How collectives travel ------------------------------===//

def ListCollectivesPass : FunctionPass<"pkb-list-collectives"> {
  let summary = "Remembers the user's collectives for the report";
  let description = [{
    Marks the location of each collective, and lists the marks in the function's
    attribute `collectives`. The report can then account for one that later
    passes drop, cut in two or pack with others.
  }];
}

def SplitHostsPass : FunctionPass<"pkb-split-hosts"> {
  let summary = "Cuts a collective into one inside hosts and one between them";
  let description = [{
    Takes an all-gather, reduce-scatter or all-reduce whose groups each list the
    same number of ranks, above 1, from one host after another. The stage between
    hosts joins the ranks that have the same place in their hosts, and carries
    only their share. A sum of 16-bit floats crosses the network in f32, so that it
    is still rounded once. Other collectives gain nothing from a second stage, or
    are rare, and stay whole.

    ```mlir
    %y = pkb.all_reduce %x : tensor<8xf32>
    // becomes, on two hosts of two ranks,
    %0 = pkb.reduce_scatter %x axis 0 groups [[0, 1], [2, 3]] : ...
    %1 = pkb.all_reduce %0 groups [[0, 2], [1, 3]] : tensor<4xf32>
    %y = pkb.all_gather %1 axis 0 groups [[0, 1], [2, 3]] : ...
    ```
  }];
  let options = [MachineOption];
}

def SplitCollectivesPass : FunctionPass<"pkb-split-collectives"> {
  let summary = "Chooses each collective's algorithm and splits it into halves";
  let description = [{
    Leaves a `pkb.send` and a `pkb.receive` for each exchange, and nothing for a
    collective that stays within its ranks or whose result is unused. Each operand
    of a `pkb.merge` gets a send of its own. A barrier is a send that nothing
    receives. Where a rank needs a result that nobody sends it, a select gives
    zeros. A sum of floats that were just widened to f32 sends them as they were.

    On the transport `mixed`, an exchange goes via `peer` if none of its links
    leaves a host, and otherwise via `nccl`.

    An all-reduce, a reduce and a broadcast are one exchange up to 256 KiB.
    Above that each is a scatter and a gather, in which a root owns no part. So a
    root's link carries the tensor once.

    Between two ranks a second exchange saves no bytes on the link, so only an
    all-reduce of more than 8 MiB takes one. In a graph with a GEMM the limit is
    256 KiB over NCCL. Over peer memory there is then none, unless the graph has a
    reduction, whose bits must not depend on the transport.

    ```mlir
    %y = pkb.all_gather %x axis 0 : ...
    // becomes
    %channel = pkb.send %x concat 0 via peer ...
    %y = pkb.receive %channel : ...
    ```
  }];
  let options = [
    TransportOption, MachineOption,
    Option<"oneExchangeBytes", "one-exchange-bytes", "int64_t", "256 << 10",
           "The most that is reduced or broadcast in one exchange">];
}

def RelayGathersPass : FunctionPass<"pkb-relay-gathers"> {
  let summary = "Moves sends onto warps that run beside a GEMM";
  let description = [{
    A send over peer memory that comes before a GEMM phase of the same kernel
    would hold the GEMM up until all is sent. Unless it is a reduction, it gets a
    `relay` phase, which reads an argument or a local channel. A small GEMM
    would not hide that channel, so before one only an argument is relayed.
  }];
}

def OrderTilesPass : FunctionPass<"pkb-order-tiles"> {
  let summary = "Fixes the order in which each rank visits a phase's tiles";
  let description = [{
    Expects tiles. A phase that sends a split tensor starts at the next member's
    part and ends on its own. A phase that receives a joined one starts on its own
    part, also through views and reshapes. Within a part, a GEMM's tiles advance
    in runs that share operands in L2, which are short among groups of rows.
    Runs span the parts that it puts, if these are so short that reading the
    other operand again for each would take more time than the products.

    Attention beside relays instead finishes one head after another.

    What a GEMM sends over NCCL also gets `cuts`, and runs that finish one piece
    after another, so that the first piece leaves before a quarter of the tiles
    are done. There are about 8 pieces in all, or as few as that rule allows if
    they would not fill the SMs. Pieces are ranges of rows, so parts stay whole
    if one row of tiles (of one part, in a split of columns) is a quarter of
    all tiles or more. So do uneven parts, and those of a batch of GEMMs.
  }];
  let options = [MachineOption, FinenessOption];
}

def SumEarlyPass : FunctionPass<"pkb-sum-early"> {
  let summary = "Adds up a GEMM's exchange while the GEMM is still running";
  let description = [{
    Expects ordered tiles. A map that sums what a large GEMM sends over peer
    memory would start only when the GEMM ends, with the tensor cores idle. The
    GEMM gets `order_slab`, so that the sums of each slab can start when the next
    slab does, and the map gets as many `early_items` as the relay's warps can
    finish meanwhile. In an all-reduce these also send the gather. If they would
    leave more than a quarter of it, and the ranks share a GPU, the gather gets
    `pull` instead.
  }];
  let options = [
    MachineOption, FinenessOption,
    Option<"pulls", "pulls", "bool", "true", "Whether a gather may get `pull`">];
}

def KeepOwnPartsPass : FunctionPass<"pkb-keep-own-parts"> {
  let summary = "Spares a rank's own part its trip through the workspace";
  let description = [{
    Expects tiles. A send gets `skip_self`, and its receivers `own`, if they can
    read the part where it lies: GEMMs that take a relayed gather, with no tile
    that spans two parts, and any receiver of an argument's reduce-scatter.

    A gather or all-to-all that is only returned gets `in_place`, if no tile spans
    two parts. So does a large local send of a tensor that its phase also returns.
  }];
}

def PullGathersPass : FunctionPass<"pkb-pull-gathers"> {
  let summary = "Has the receivers of a large gather load it from its senders";
  let description = [{
    Expects ordered tiles. A gather that is put is written to each receiver's
    workspace, and read from there again. With `pull` each part is written once, on
    its sender. A gather of more than 256 KiB over peer memory gets that if all
    ranks take part, and one phase reads each element once, in tiles that lie in
    one part. Between two ranks, or into a reduction of rows, it takes 8 MiB.
    Beside a GEMM this pass leaves it a put, which does not wait for the link.
  }];
}
