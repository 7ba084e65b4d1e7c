//===- Collectives.cpp - What became of the user's collectives ------------===//

#include "pkb/Collectives.h"

#include "pkb/GraphBuilder.h"

using namespace mlir;
using namespace mlir::pkb;

constexpr StringLiteral kListName = "collectives";

void CollectiveList::start(func::FuncOp function) {
  SmallVector<Attribute> marks;
  for (Operation &op : function.getOps()) {
    if (!isCollective(&op))
      continue;
    op.setLoc(GraphBuilder::decomposing(&op).getLoc());
    marks.push_back(cast<FusedLoc>(op.getLoc()).getMetadata());
  }
  if (!marks.empty())
    function->setAttr(kListName, ArrayAttr::get(function.getContext(), marks));
}

CollectiveList::CollectiveList(func::FuncOp function) {
  auto list = function->getAttrOfType<ArrayAttr>(kListName);
  for (Attribute item : list ? list.getValue() : ArrayRef<Attribute>()) {
    Entry entry;
    if (auto mark = dyn_cast<DistinctAttr>(item)) {
      entry.kind = dyn_cast<StringAttr>(mark.getReferencedAttr());
    } else if (auto fields = dyn_cast<DictionaryAttr>(item)) {
      entry.kind = fields.getAs<StringAttr>("kind");
      if (auto ids = fields.getAs<DenseI64ArrayAttr>("ids"))
        entry.ids.assign(ids.asArrayRef());
    }
    if (entry.kind) {
      marked[item] = entries.size();
      entries.push_back(entry);
    }
  }
}

void CollectiveList::assign(Operation *op, int64_t id) {
  op->getLoc()->walk([&](Location loc) {
    auto fused = dyn_cast<FusedLoc>(loc);
    auto found = fused ? marked.find(fused.getMetadata()) : marked.end();
    if (found != marked.end() &&
        !llvm::is_contained(entries[found->second].ids, id))
      entries[found->second].ids.push_back(id);
    return WalkResult::advance();
  });
}

void CollectiveList::finish(func::FuncOp function) {
  if (entries.empty())
    return;
  Builder b(function.getContext());
  function->setAttr(
      kListName, b.getArrayAttr(llvm::map_to_vector(entries, [&](Entry &entry) {
        llvm::sort(entry.ids);
        return Attribute(
            b.getDictionaryAttr({{"kind", entry.kind},
                                 {"ids", b.getDenseI64ArrayAttr(entry.ids)}}));
      })));
}
