//===- Collectives.h - What became of the user's collectives ----*- C++ -*-===//
//
// Passes may drop a collective, cut it in two, or pack it with others, and the
// report must still account for it. So a function lists its collectives before
// any of that. They are followed by their locations (see `Origin`) until they
// are split into sends, and by the sends' `id` from then on.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_COLLECTIVES_H
#define PKB_COLLECTIVES_H

#include "Graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::pkb {

inline bool isCollective(Operation *op) {
  return isa<CollectiveOpInterface, BarrierOp>(op);
}

class CollectiveList {
public:
  struct Entry {
    StringAttr kind;
    /// The `id` of each op that did some of its work when it was split.
    SmallVector<int64_t, 2> ids;
  };

  /// Lists the collectives that `function` has now.
  static void start(func::FuncOp function);

  explicit CollectiveList(func::FuncOp function);

  /// Gives `id` to all the entries that `op` works for.
  void assign(Operation *op, int64_t id);
  /// Writes the list back, without its marks.
  void finish(func::FuncOp function);

  ArrayRef<Entry> getEntries() const { return entries; }

private:
  SmallVector<Entry, 0> entries;
  DenseMap<Attribute, size_t> marked;
};

} // namespace mlir::pkb

#endif // PKB_COLLECTIVES_H
