//===- Protocol.td - The workspace and the proof --------------------------===//

def PlanWorkspacePass
    : Pass<"pkb-plan-workspace", "::mlir::pkb::tile::ProgramOp"> {
  let summary = "Places buffers in the workspace";
  let description = [{
    Gives each workspace buffer bytes of its own, and sets `workspace_bytes`.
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
