//===- Ranks.td - Ranks that run different functions ----------------------===//

def JoinRanksPass : Pass<"pkb-join-ranks", "::mlir::ModuleOp"> {
  let summary = "To be written";
}
