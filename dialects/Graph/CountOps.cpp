//===- CountOps.cpp - Lengths that depend on data -------------------------===//

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

LogicalResult RaggedAllToAllOp::verify() {
  FailureOr<int64_t> members = verifyGroups(*this, getGroupsAttr());
  if (failed(members))
    return failure();
  if (getSizes().getType().getShape() != ArrayRef(*members))
    return emitOpError("expected a size for each of ")
           << *members << " members, but found " << getSizes().getType();
  RankedTensorType input = getInput().getType(), result = getResult().getType();
  if (input.getRank() == 0 || result.getRank() == 0 ||
      input.getShape().drop_front() != result.getShape().drop_front())
    return emitOpError("expected an input and a result that differ only in "
                       "the size of axis 0, but found ")
           << input << " and " << result;
  return success();
}
