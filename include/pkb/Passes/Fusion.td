//===- Fusion.td - Phases and kernels -------------------------------------===//

def FormPhasesPass : FunctionPass<"pkb-form-phases"> {
  let summary = "Groups ops into phases, and chooses what goes through memory";
  let description = [{
    Expects core ops, split collectives and staged operands. An anchor is computed
    once. The ops around it share its phase if they need its result in the same
    tiles, and so do ops that load the same tensors. Any other use reads the value
    from a local channel.

    A value without an anchor is computed again in each phase that needs it,
    unless that costs more than writing it once and reading it back. The costs
    count bytes and instructions. Afterwards the function holds only phases.

    Phases that only compute results come last, except for a GEMM with a factor of
    4 MiB or more in the workspace. It follows the next GEMM that others wait for.

    A tile spans the last two axes. Where those hold under 2048 elements, a map
    takes its longest other axis for the rows, and a copy of what arrives is flat.

    ```mlir
    %h = pkb.gemm %x, %w
    %y = pkb.reduce_axis sum %h axis 1
    // becomes
    %channel = pkb.phase gemm {
      %h = pkb.gemm %x, %w
      %sent = pkb.send %h local
    }
    %y = pkb.phase rows {
      %stored = pkb.receive %channel
      %sum = pkb.reduce_axis sum %stored axis 1
    }
    ```
  }];
  let options = [FuseOption];
}

def FormKernelsPass : FunctionPass<"pkb-form-kernels"> {
  let summary = "Groups neighbouring phases into kernels";
  let description = [{
    A kernel has at most 12 phases on each rank, or 16 if it is the last. It holds
    the code of all ranks, so it also ends at 32 phases in all, and from 128 views
    on it takes no phase that only some ranks run.

    A phase of GEMMs takes nearly all shared memory or registers, so a kernel has
    several only if each is a small product of one type: up to 32 tiles of 64 by
    64, or 64 in f32 and f64, with a K of up to 1024. Or else if all multiply the
    same rows, of which there are at most 128. A phase that sends what a GEMM reads
    goes with that GEMM, or with the one before it, so that they overlap.

    Flags cost more than a launch, so a phase starts a new kernel if the one
    before then need not wait at all, and it is the second stage of a reduction,
    or runs on a lone rank with no GEMM in sight. Among several ranks that takes a
    reduction of over 2^20 elements. So does a take from over 2^23 elements that
    the kernel has stored, and any read of its `pkb.overwrite`.
    What leaves a host is received in a later kernel, on every transport.
    Afterwards the function holds only kernels.
  }];
  let options = [FuseOption, MachineOption];
}

def InterleavePhasesPass : FunctionPass<"pkb-interleave-phases"> {
  let summary = "Lets large phases take turns, so that each reads from the cache";
  let description = [{
    Expects ordered tiles. A phase that ends before the next one starts has
    pushed what it wrote, and what both read, out of L2. If each share of a
    phase's first axis needs only the same share of the phases before it, they get
    `round` and `lag`, and go down that axis together. On real links this also
    overlaps the local work with the transfers. Over NCCL phases are launched
    apart, so nothing changes.

    The relays in front of attention take turns too, a head at a time.
  }];
  let options = [TransportOption, MachineOption];
}

def GraphToTilePass : Pass<"pkb-convert-graph-to-tile", "::mlir::ModuleOp"> {
  let summary = "Carries out the decisions of a fused graph";
  let description = [{
    Replaces each function by a `pkb_tile.program`. A channel becomes a buffer
    with flags or transfers, and a phase a queue with a loop in each role that
    takes part.
  }];
  let options = [
    TransportOption, MachineOption,
    Option<"pace", "pace", "double", "0",
           "The link rate in GB/s that senders hold to, or 0 for none">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::pkb::tile::TileDialect"];
}
