//===- Indexing.td - Sorting, and scattering by index ---------------------===//

def DecomposeIndexingPass : FunctionPass<"pkb-decompose-indexing"> {
  let summary = "To be written";
}
