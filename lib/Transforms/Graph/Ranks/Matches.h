//===- Matches.h - Which ops of different functions meet --------*- C++ -*-===//
//
// The n-th collective with given groups matches the n-th with the same in the
// other functions, and the n-th send of a pair matches its n-th receive.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TRANSFORMS_GRAPH_RANKS_MATCHES_H
#define PKB_TRANSFORMS_GRAPH_RANKS_MATCHES_H

#include "pkb/Collectives.h"

namespace mlir::pkb {

/// Groups, or pairs.
using RankLists = SmallVector<SmallVector<int64_t>>;

struct Matches {
  /// Reports a rank without exactly one function, and an op whose match is
  /// missing or differs from it.
  static FailureOr<Matches> find(ModuleOp module);

  struct Collective {
    RankLists lists;
    /// The op of each function that has a rank in the lists.
    llvm::SmallDenseMap<Operation *, Operation *> ops;
  };

  std::vector<Collective> collectives;
  /// For each pair of a receive, its send.
  DenseMap<Operation *, SmallVector<SendToOp>> sends;
};

/// The axis along which the matches of `op` may differ in size.
std::optional<int64_t> getUnevenAxis(Operation *op);

/// `rank 1` or `ranks 1, 2`.
std::string describeRanks(ArrayRef<int64_t> ranks);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_RANKS_MATCHES_H
