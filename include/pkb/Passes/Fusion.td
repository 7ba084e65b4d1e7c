//===- Fusion.td - Phases and kernels -------------------------------------===//

def CutValuesPass : FunctionPass<"pkb-cut-values"> {
  let summary = "Chooses the values that go through memory";
  let description = [{
    Expects split collectives. Passes a value through a local channel if a GEMM
    needs it in memory, if a norm or broadcast needs it in other tiles than those
    of its anchor, or if its anchor would have to run twice. Afterwards each
    tensor that is sent or returned can be computed in one phase, and each GEMM
    and norm belongs to one such tensor. Pointwise ops alone are recomputed.

    ```mlir
    %h = pkb.gemm %x, %w0
    %y = pkb.gemm %h, %w1
    // becomes
    %h = pkb.gemm %x, %w0
    %channel = pkb.send %h local
    %stored = pkb.receive %channel
    %y = pkb.gemm %stored, %w1
    ```
  }];
  let options = [FuseOption];
}

def FormPhasesPass : FunctionPass<"pkb-form-phases"> {
  let summary = "Wraps each tensor that is sent or returned in a phase";
  let description = [{
    Expects cut values. Each phase gets its own copy of the ops between its root
    and the arguments and channels. Afterwards the function holds only phases.
  }];
}

def FormKernelsPass : FunctionPass<"pkb-form-kernels"> {
  let summary = "Groups neighbouring phases into kernels";
  let description = [{
    A kernel has at most one GEMM phase, whose pipeline takes nearly all shared
    memory. The phases that send a gather go with the GEMM that receives it, so
    that they overlap. Afterwards the function holds only kernels.
  }];
  let options = [FuseOption];
}

def GraphToTilePass : Pass<"pkb-convert-graph-to-tile", "::mlir::ModuleOp"> {
  let summary = "Carries out the decisions of a fused graph";
  let description = [{
    Replaces each function by a `pkb_tile.program`. A channel becomes a buffer
    with flags or transfers, and a phase a queue with a loop in each role that
    takes part.
  }];
  let options = [
    TransportOption,
    Option<"pace", "pace", "double", "0",
           "The link rate in GB/s that senders hold to, or 0 for none">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::pkb::tile::TileDialect"];
}
