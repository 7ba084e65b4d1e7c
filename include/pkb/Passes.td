//===- Passes.td - All passes, by subject ---------------------------------===//

#ifndef PKB_PASSES_TD
#define PKB_PASSES_TD

include "mlir/Pass/PassBase.td"

class FunctionPass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::pkb::GraphDialect", "::mlir::tensor::TensorDialect"];
}

def TransportOption : Option<"transport", "transport", "tile::Transport",
    "tile::Transport::Peer", "How data crosses ranks", "getTransportValues()">;
def FuseOption : Option<"fuse", "fuse", "bool", "true",
    "If false, each op of the graph gets its own kernel">;
def MachineOption : Option<"machine", "machine", "std::string",
    "kDefaultMachine", "The machine to tune for">;
def FinenessOption : Option<"fineness", "fineness", "int64_t", "1",
    "How many times finer than usual a GEMM goes through an exchange">;

include "pkb/Passes/Attention.td"
include "pkb/Passes/Counts.td"
include "pkb/Passes/Exchanges.td"
include "pkb/Passes/Fusion.td"
include "pkb/Passes/Gemms.td"
include "pkb/Passes/Indexing.td"
include "pkb/Passes/Protocol.td"
include "pkb/Passes/Ranks.td"
include "pkb/Passes/Reductions.td"
include "pkb/Passes/Simplify.td"
include "pkb/Passes/Target.td"

#endif // PKB_PASSES_TD
