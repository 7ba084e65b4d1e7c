//===- Target.td - From the tile level to NVVM ----------------------------===//

def BudgetPass : Pass<"pkb-budget", "::mlir::pkb::tile::ProgramOp"> {
  let summary = "Shares out a block's warps, registers and shared memory";
  let description = [{
    Places everything that a kernel declares in shared memory, and gives each
    role its warps. All roles but `compute` share the first warpgroup, which
    gives up registers to the others if the block has too few. Reports a kernel
    that does not fit.
  }];
}

def TileToNVVMPass : Pass<"pkb-convert-tile-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lowers kernels to Hopper's instructions";
  let description = [{
    Expects one budgeted program, and replaces it by an `llvm.func` for each
    kernel, with the parameters that `KernelInterface` lists. A register tile
    becomes a vector of one thread's elements. `scf`, `arith` and `math` remain.
  }];
}

def FinalizeNVVMPass : Pass<"pkb-finalize-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lowers the upstream dialects that remain to LLVM";
  let description = [{
    `math` becomes calls of libdevice. Fails unless only the `llvm` and `nvvm`
    dialects are left.
  }];
}
