//===- GraphInterfaces.td - What the collectives have in common -----------===//

#ifndef PKB_GRAPH_GRAPHINTERFACES_TD
#define PKB_GRAPH_GRAPHINTERFACES_TD

include "mlir/IR/OpBase.td"

def CollectiveOpInterface : OpInterface<"CollectiveOpInterface"> {
  let cppNamespace = "::mlir::pkb";
  let description = [{
    An op that makes each rank's one result from several ranks' one input.
  }];
  let methods = [
    InterfaceMethod<"The tensor that this rank gives.",
      "::mlir::TypedValue<::mlir::RankedTensorType>", "getInput">,
    InterfaceMethod<"The ranks of each group, or of each pair of a permute.",
      "::llvm::SmallVector<::llvm::SmallVector<int64_t>>", "getRankLists">,
    InterfaceMethod<"How inputs are combined, or nothing if they only move.",
      "::std::optional<::mlir::pkb::Reduction>", "getCombiner", (ins),
      /*methodBody=*/"", /*defaultImplementation=*/"return std::nullopt;">,
  ];
}

#endif // PKB_GRAPH_GRAPHINTERFACES_TD
