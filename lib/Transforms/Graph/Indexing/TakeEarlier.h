//===- TakeEarlier.h - Computes only the elements that are taken *- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_INDEXING_TAKEEARLIER_H
#define PKB_TRANSFORMS_GRAPH_INDEXING_TAKEEARLIER_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// A take needs all of its source in memory. This gives its result as pointwise
/// ops on a take from further up, or null if that would store no less.
Value takeEarlier(TakeOp take);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_INDEXING_TAKEEARLIER_H
