//===- Target.td - From the tile level to NVVM ----------------------------===//

def SetTargetPass : Pass<"pkb-set-target", "::mlir::ModuleOp"> {
  let summary = "Says which GPUs later passes work for";
  let description = [{
    Sets the module's `pkb_tile.target`, which is absent for `sm_90a`. Reports a
    type that the target lacks.
  }];
  let options = [Option<"target", "target", "std::string",
                        "kDefaultTarget.str()", "The GPU architecture">];
}

def BudgetPass : Pass<"pkb-budget", "::mlir::pkb::tile::ProgramOp"> {
  let summary = "Shares out a block's warps, registers and shared memory";
  let description = [{
    Places in shared memory everything that a kernel declares, and the scratch
    through which a role's warps exchange values. Gives each role its warps.
    Beside a `compute` role, all others share the first warpgroup, which gives up
    registers if the block has too few and the target can, and an SM holds one block. Any other
    kernel keeps as many of its `blocks` as an SM has room for. Reports a kernel
    that does not fit.
  }];
}

def AddStampsPass : Pass<"pkb-add-stamps", "::mlir::pkb::tile::ProgramOp"> {
  let summary = "Has kernels record a timeline";
  let description = [{
    Expects a program whose protocol has been checked. Adds a last result, and a
    `pkb_tile.stamp` wherever a role turns from one activity to another within an
    item. A loop counts as one activity, so a wait inside a GEMM's loop along K
    counts as its loads. Every stamp of a call has an element of its own.

    ```mlir
    pkb_tile.stamp "wait" @timeline[%item] offset 0 stride 3
    pkb_tile.wait @arrived[%first]
    pkb_tile.stamp "compute" @timeline[%item] offset 1 stride 3
    %sum = pkb_tile.load ...
    pkb_tile.stamp "" @timeline[%item] offset 2 stride 3
    ```
  }];
}

def TileToNVVMPass : Pass<"pkb-convert-tile-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lowers kernels to the target's instructions";
  let description = [{
    Expects one budgeted program, and replaces it by an `llvm.func` for each
    kernel, with the parameters that `KernelInterface` lists. A register tile
    becomes a vector of one thread's elements. `scf`, `arith` and `math` remain.

    Kernels that differ only in their parameters get one function, and the
    module's `pkb_tile.shared_functions` says which.

    Where the f32 values that live across a reduction do not fit in a thread's
    registers, those that a few cheap ops make from 16-bit tiles are computed
    again after it.
  }];
}

def FinalizeNVVMPass : Pass<"pkb-finalize-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lowers the upstream dialects that remain to LLVM";
  let description = [{
    `math` becomes calls of libdevice. Fails unless only the `llvm` and `nvvm`
    dialects are left. Each op keeps one location, without a folder, for profilers.
  }];
}
