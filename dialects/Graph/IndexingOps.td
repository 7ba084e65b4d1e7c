//===- IndexingOps.td - What sorting and scattering are made of -----------===//

#ifndef PKB_GRAPH_INDEXINGOPS_TD
#define PKB_GRAPH_INDEXINGOPS_TD

include "Graph/GraphDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

#endif // PKB_GRAPH_INDEXINGOPS_TD
