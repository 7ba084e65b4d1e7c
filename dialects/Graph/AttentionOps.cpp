//===- AttentionOps.cpp - Attention and its gradients ---------------------===//

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

Type pkb::getStatisticsType(Type query) {
  auto tensor = dyn_cast<RankedTensorType>(query);
  if (!tensor || tensor.getRank() == 0)
    return query;
  return RankedTensorType::get(tensor.getShape().drop_back(),
                               Float32Type::get(query.getContext()));
}

static LogicalResult verifyHeads(Operation *op, RankedTensorType query,
                                 RankedTensorType key) {
  if (query.getRank() != 4 || key.getRank() != 4)
    return op->emitOpError("expected axes for batches, heads, tokens and a "
                           "head's size, but found ")
           << query << " and " << key;
  ArrayRef<int64_t> queries = query.getShape(), keys = key.getShape();
  if (query.getElementType() != key.getElementType() || queries[0] != keys[0] ||
      queries[3] != keys[3])
    return op->emitOpError("expected a query and a key of the same type, "
                           "batches and head size, but found ")
           << query << " and " << key;
  if (keys[1] == 0 || queries[1] % keys[1] != 0)
    return op->emitOpError("expected the key's ")
           << keys[1] << " heads to divide the query's " << queries[1];
  if (!AttentionOp::isHeadSize(keys[3]))
    return op->emitOpError("expected a head size that is a multiple of ")
           << AttentionOp::kSizeUnit << " up to " << AttentionOp::kMaxSize
           << ", but found " << keys[3];
  return success();
}

template <typename Op>
static LogicalResult verifyAttention(Op op) {
  RankedTensorType query = op.getQuery().getType(), key = op.getKey().getType();
  if (failed(verifyHeads(op, query, key)))
    return failure();
  if (APFloat scale = op.getScale(); !scale.isNormal() || scale.isNegative())
    return op.emitOpError("expected a finite scale above 0, but found ")
           << scale.convertToDouble();

  SmallVector<int64_t> scores(query.getShape());
  scores.back() = key.getDimSize(AttendOp::kTokenAxis);
  auto fits = [](int64_t size, int64_t whole) {
    return size == 1 || size == whole;
  };
  if (auto mask = op.getMask())
    if (!llvm::equal(mask.getType().getShape(), scores, fits))
      return op.emitOpError("expected a mask whose sizes are 1 or those of ")
             << mask.getType().clone(scores) << ", but found "
             << mask.getType();
  if (auto lengths = op.getLengths())
    if (lengths.getType().getShape() != query.getShape().take_front())
      return op.emitOpError("expected a length for each of ")
             << scores[0] << " batches, but found " << lengths.getType();
  if (IntegerAttr diagonal = op.getDiagonalAttr())
    if (diagonal.getInt() < -scores[2] || diagonal.getInt() > scores[3])
      return op.emitOpError("expected a causal diagonal from ")
             << -scores[2] << " to " << scores[3] << ", but found "
             << diagonal.getInt();
  return success();
}

LogicalResult AttentionOp::verify() { return verifyAttention(*this); }

LogicalResult AttentionBackwardOp::verify() { return verifyAttention(*this); }

//===----------------------------------------------------------------------===//
// AttendOp
//===----------------------------------------------------------------------===//

/// A statistic that keeps its last axis.
static Type getColumnType(Type query) {
  auto statistics = cast<RankedTensorType>(getStatisticsType(query));
  return RankedTensorType::Builder(statistics)
      .insertDim(1, statistics.getRank());
}

static SmallVector<Type> getAttendedTypes(Attended kind, Type query, Type key) {
  switch (kind) {
  case Attended::Output:
    return {query, getColumnType(query)};
  case Attended::QueryGrad:
    return {query};
  case Attended::KeyGrads:
    return {key, key};
  }
  llvm_unreachable("unknown kind");
}

void AttendOp::build(OpBuilder &builder, OperationState &state, Attended kind,
                     ValueRange heads, ValueRange given, Value mask,
                     Value lengths, FloatAttr scale, IntegerAttr diagonal) {
  build(builder, state,
        getAttendedTypes(kind, heads[0].getType(), heads[1].getType()),
        builder.getAttr<AttendedAttr>(kind), heads[0], heads[1], heads[2],
        given, mask, lengths, scale, diagonal, /*starts=*/nullptr);
}

SmallVector<Value, 2> AttendOp::getHeld() {
  if (holdsKeys())
    return {getKey(), getValue()};
  if (isBackward())
    return {getQuery(), getGiven().front()};
  return {getQuery()};
}

SmallVector<Value, 2> AttendOp::getStreamed() {
  if (holdsKeys())
    return {getQuery(), getGiven().front()};
  return {getKey(), getValue()};
}

LogicalResult AttendOp::verify() {
  if (failed(verifyAttention(*this)))
    return failure();
  Type query = getQuery().getType();
  SmallVector<Type> given;
  if (isBackward())
    given = {query, getColumnType(query), getColumnType(query)};
  if (!llvm::equal(getGiven().getTypes(), given))
    return emitOpError("expected to be given (") << given << ")";
  SmallVector<Type> types =
      getAttendedTypes(getKind(), query, getKey().getType());
  if (!llvm::equal(getResultTypes(), types))
    return emitOpError("expected the results ") << types;

  auto isToken = [&](int32_t start) {
    return start >= 0 && start < getStreamedTokens();
  };
  if (std::optional<ArrayRef<int32_t>> starts = getStarts())
    if (getDiagonal() || getLengths() ||
        std::ssize(*starts) != getWorldSize(*this) ||
        !llvm::all_of(*starts, isToken))
      return emitOpError("expected a streamed token to start at for each rank, "
                         "and only without 'causal' and 'lengths'");
  return success();
}
