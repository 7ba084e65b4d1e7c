//===- LongRuns.cpp - Loops over a thread's elements for heavy maths ------===//
//
// A pointwise op is written out for each of a thread's elements. For a long run
// of them that would take minutes to compile and overflow the instruction
// cache, so such a run becomes a loop over pieces of a few elements. Registers
// cannot be indexed, so each turn takes the first piece of its inputs and moves
// the rest up, and shifts its results in at the end.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "pkb/Passes.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

/// Roughly the instructions that `op` takes for an element.
static int64_t countInstructions(Operation *op) {
  using namespace arith;
  using namespace math;
  constexpr int64_t kDivision = 10, kFunction = 25, kDoubleFactor = 4;
  Type element = getElementTypeOrSelf(op->getResult(0));
  bool isDouble =
      element.getIntOrFloatBitWidth() == 64 || op->hasAttr(kPreciseAttrName);
  int64_t factor = isDouble ? kDoubleFactor : 1;
  if (isa<DivFOp, DivSIOp, RemSIOp, SqrtOp>(op))
    return factor * kDivision;
  if (isa<AbsFOp, CeilOp, CopySignOp, FloorOp, FmaOp, RoundEvenOp, TruncOp>(
          op) ||
      isHardwareExp2(op))
    return 1;
  return isa<MathDialect>(op->getDialect()) || isa<RemFOp>(op)
             ? factor * kFunction
             : 1;
}

/// Whether `value` is a tile whose elements differ within a thread.
static bool varies(Value value) {
  if (auto broadcast = value.getDefiningOp<tile::BroadcastOp>())
    value = broadcast.getSource();
  return isRegisterTile(value.getType()) &&
         !value.getDefiningOp<arith::ConstantOp>() &&
         ThreadElements(cast<RankedTensorType>(value.getType())).count > 1;
}

/// Finds the run's inputs and outputs, and a piece if it needs a loop.
static bool plan(LongRun &run) {
  constexpr int64_t kMaxInstructions = 2048;
  // The work of a turn should be this many times its moves.
  constexpr int64_t kWorkPerMove = 4;
  int64_t instructions = 0;
  for (Operation *op : run.ops)
    instructions += countInstructions(op);
  run.count =
      ThreadElements(cast<RankedTensorType>(run.ops[0]->getResultTypes()[0]))
          .count;
  if (instructions * run.count <= kMaxInstructions)
    return false;

  for (Operation *op : run.ops) {
    for (Value operand : op->getOperands())
      if (isRegisterTile(operand.getType()) &&
          !run.ops.contains(operand.getDefiningOp()))
        (varies(operand) ? run.inputs : run.uniforms).insert(operand);
    if (llvm::any_of(op->getUsers(),
                     [&](Operation *user) { return !run.ops.contains(user); }))
      run.outputs.push_back(op->getResult(0));
  }
  int64_t moves =
      run.count * (std::ssize(run.inputs) + std::ssize(run.outputs));
  run.piece = llvm::divideCeilSigned(kWorkPerMove * moves, instructions);
  // Pairs of 16-bit elements share a register and an instruction.
  if (run.outputs.empty())
    return false;
  while (run.piece < run.count && (run.count % run.piece || run.piece % 2))
    ++run.piece;
  return run.piece < run.count;
}

/// A run is the pointwise ops of one shape, up to the first other op that needs
/// one of them. The ops in between can go first.
LongRuns::LongRuns(Block &block) {
  DenseMap<Type, LongRun> open;
  auto getShape = [](Value tile) { return getMaskType(tile.getType()); };
  for (Operation &op : block) {
    if (isa<arith::ArithDialect, math::MathDialect>(op.getDialect()) &&
        op.getNumOperands() > 0 && isRegisterTile(op.getResultTypes()[0])) {
      open[getShape(op.getResult(0))].ops.insert(&op);
      continue;
    }
    op.walk([&](Operation *user) {
      for (Value operand : user->getOperands()) {
        auto run = open.find(getShape(operand));
        if (run == open.end() ||
            !run->second.ops.contains(operand.getDefiningOp()))
          continue;
        if (plan(run->second)) {
          members.insert_range(run->second.ops);
          before[&op].push_back(std::move(run->second));
        }
        open.erase(run);
      }
    });
  }
}

void KernelLowering::lower(const LongRun &run) {
  finishRound();
  auto getFirstPiece = [&](Value vector) {
    return rearrange(vector, run.piece, std::identity());
  };
  auto wholes = llvm::map_to_vector(
      llvm::concat<const Value>(run.inputs, run.uniforms),
      [&](Value input) { return std::pair(input, get(input)); });
  for (Value input : run.uniforms)
    mapping.map(input, getFirstPiece(get(input)));
  Values inits;
  for (Value input : run.inputs)
    inits.push_back(get(input));
  // Not poison: ptxas takes a register that starts undefined for its next
  // value, and then shifts a turn's piece in twice.
  for (Value output : run.outputs)
    inits.push_back(LLVM::ZeroOp::create(*this, convertType(output.getType())));

  auto moveUp =
      llvm::to_vector(llvm::seq<int32_t>(run.piece, run.piece + run.count));
  auto turn = [&](Int, ValueRange carried) {
    for (auto [input, vector] : llvm::zip(run.inputs, carried))
      mapping.map(input, getFirstPiece(vector));
    pieceElements = run.piece;
    for (Operation *op : run.ops) {
      setLoc(op->getLoc());
      lowerPointwise(*op);
    }
    pieceElements.reset();

    Values next;
    for (auto [tile, vector] : llvm::zip_equal(
             llvm::concat<const Value>(run.inputs, run.outputs), carried)) {
      Value last = rearrange(get(tile), run.count,
                             [&](int64_t index) { return index % run.piece; });
      next.push_back(
          LLVM::ShuffleVectorOp::create(*this, vector, last, moveUp));
    }
    return next;
  };
  Values results = forRange(0, run.count / run.piece, inits, turn);
  keepRolled(results.front().getDefiningOp());
  mapping.map(run.outputs, ArrayRef(results).take_back(run.outputs.size()));
  for (auto [input, whole] : wholes)
    mapping.map(input, whole);
}
