//===- Protocol.td - The workspace, the proof and the time ----------------===//

def PlanWorkspacePass
    : Pass<"pkb-plan-workspace", "::mlir::pkb::tile::ProgramOp"> {
  let summary = "Places buffers in the workspace";
  let description = [{
    Gives each workspace buffer a position, the same on all ranks, and sets
    `workspace_bytes`. A buffer lives from the first kernel that names it to the
    last, and through every launch that may run beside a transfer or copy of it.
    Buffers that are never live together share bytes, so a chain of layers needs
    the workspace of about two. The largest buffers choose first, each the lowest
    place that is free for all its life.
  }];
}

def VerifyProtocolPass : Pass<"pkb-verify-protocol", "::mlir::ModuleOp"> {
  let summary = "Proves that no schedule of a tile program deadlocks or races";
  let description = [{
    Expects programs whose workspace is planned, and changes nothing. Reports the
    wait that never ends, or the two accesses that race.
    [The protocol check](../protocol.md) says what is proved and what is assumed.
  }];
}

def EstimateTimePass : Pass<"pkb-estimate-time", "::mlir::ModuleOp"> {
  let summary = "Says how long a call of a tile program should take";
  let description = [{
    Expects programs that `--pkb-verify-protocol` accepts, and changes nothing.
    Gives the estimate of [the time model](../machines.md) as a remark.
  }];
  let options = [MachineOption];
}
