//===- Gemms.td - Products ------------------------------------------------===//

def ShapeGemmsPass : FunctionPass<"pkb-shape-gemms"> {
  let summary = "To be written";
}

def StageOperandsPass : FunctionPass<"pkb-stage-operands"> {
  let summary = "To be written";
}

def ChooseGemmTilesPass : FunctionPass<"pkb-choose-gemm-tiles"> {
  let summary = "To be written";
  let options = [MachineOption];
}
