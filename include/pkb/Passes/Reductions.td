//===- Reductions.td - Norms, reductions and the tiles of maps ------------===//

def DecomposeNormsPass : FunctionPass<"pkb-decompose-norms"> {
  let summary = "To be written";
  let options = [MachineOption];
}

def SplitReductionsPass : FunctionPass<"pkb-split-reductions"> {
  let summary = "To be written";
  let options = [MachineOption];
}

def ChooseTilesPass : FunctionPass<"pkb-choose-tiles"> {
  let summary = "Chooses each phase's tile and how threads share it";
  let description = [{
    Sets `tile` and `stages` on a GEMM phase, to what a simple cost model finds
    fastest. Sets `tile`, `step`, `warps` and `lanes` on other phases, so that
    enough loads are in flight and signals are rare. No choice changes a result.
  }];
  let options = [MachineOption];
}
