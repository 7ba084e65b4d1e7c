//===- ChooseAttentionTiles.cpp - Sizes the tiles of attention ------------===//

#include "../Gemms/Room.h"

#include "pkb/Access.h"
#include "pkb/Architecture.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSEATTENTIONTILESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

constexpr int64_t kShort = hopper::kSwizzleElements, kLong = 2 * kShort;

static LogicalResult chooseTile(PhaseOp phase, int64_t sms) {
  constexpr int64_t kMinStages = 2, kMaxStages = 4;
  AttendOp attend = getAttend(phase);
  ArrayRef<int64_t> shape = phase.getShape();

  // A thread's registers hold 256 columns of sums beside a short step's scores,
  // or 128 beside a long one's. The gradients have two tiles for each step, so
  // only the query's has room for a long one, if nothing must be masked.
  // Other targets need registers for the operands as well.
  int64_t streamed = attend.getStreamedTokens();
  bool hasRoom =
      Architecture::of(phase).kind == Architecture::Kind::Hopper &&
      (!attend.isBackward() ||
       (!attend.holdsKeys() && !attend.getMask() && streamed % kLong == 0));
  int64_t size = divideCeilSigned(attend.getHeadSize(), kShort) * kShort;
  int64_t columns = attend.holdsKeys() ? std::min(size, kLong) : size;
  int64_t step = hasRoom && size <= kLong && streamed > kShort ? kLong : kShort;

  int64_t rowBytes = divideCeilSigned(size, columns) * columns * 2;
  auto countStages = [&](int64_t rows) {
    int64_t held = std::ssize(attend.getHeld()) * rows * rowBytes;
    return (getRoomForOperands(phase, rows) - held) / (2 * step * rowBytes);
  };
  int64_t tokens = shape[AttendOp::kTokenAxis];
  int64_t shortTiles =
      llvm::product_of(shape.take_front(2)) * divideCeilSigned(tokens, kShort);
  int64_t rows =
      tokens > kShort && shortTiles > sms && countStages(kLong) >= kMinStages
          ? Architecture::of(phase).productRows
          : kShort;
  if (countStages(rows) < kMinStages)
    return attend.emitError("a block of the target ")
           << Architecture::of(phase).name
           << " has too little shared memory for heads of size "
           << attend.getHeadSize();
  phase.setTile(ArrayRef{rows, columns});
  phase.setStep(ArrayRef{rows, step});
  phase.setStages(std::min(kMaxStages, countStages(rows)));
  return success();
}

namespace {
struct ChooseAttentionTiles
    : pkb::impl::ChooseAttentionTilesPassBase<ChooseAttentionTiles> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    getOperation().walk([&](PhaseOp phase) {
      if (phase.getAnchor() == Anchor::Attention &&
          failed(chooseTile(phase, *sms))) {
        signalPassFailure();
        return WalkResult::interrupt();
      }
      return WalkResult::advance();
    });
  }
};
} // namespace
