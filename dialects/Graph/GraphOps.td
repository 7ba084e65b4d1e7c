//===- GraphOps.td - All ops of the pkb dialect, by subject ---------------===//

#ifndef PKB_GRAPH_GRAPHOPS_TD
#define PKB_GRAPH_GRAPHOPS_TD

// What users write.
include "Graph/AttentionOps.td"
include "Graph/AxisOps.td"
include "Graph/CollectiveOps.td"
include "Graph/CountOps.td"
include "Graph/GemmOps.td"
include "Graph/NormOps.td"
include "Graph/RecurrenceOps.td"

// What passes make of it.
include "Graph/CoreOps.td"
include "Graph/FusedOps.td"
include "Graph/IndexingOps.td"

#endif // PKB_GRAPH_GRAPHOPS_TD
