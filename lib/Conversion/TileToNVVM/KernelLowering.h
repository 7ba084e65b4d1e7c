//===- KernelLowering.h - Writes one thread's code for a kernel -*- C++ -*-===//
//
// The tile level speaks of roles, and NVVM of threads. KernelLowering walks a
// kernel in order and writes what one thread does for each op. A register tile
// becomes a vector of that thread's elements, on which upstream pointwise ops
// and control flow work unchanged. Its methods are spread over files by
// subject.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_TILETONVVM_KERNELLOWERING_H
#define PKB_CONVERSION_TILETONVVM_KERNELLOWERING_H

#include "pkb/Architecture.h"
#include "pkb/Emitter.h"
#include "pkb/KernelInterface.h"
#include "pkb/Scratch.h"
#include "pkb/ThreadElements.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::pkb::tile {

/// The widest access of a thread.
constexpr int64_t kVectorBytes = 16;

/// Whether `op` is a `math.exp2` that may be one instruction.
bool isHardwareExp2(Operation *op);

/// The globals that the kernels of a module share.
class Globals {
public:
  explicit Globals(ModuleOp module);

  LLVM::GlobalOp getSharedMemory() const { return sharedMemory; }
  LLVM::GlobalOp getTable(ArrayRef<int32_t> entries);

private:
  SymbolTable symbols;
  LLVM::GlobalOp sharedMemory;
  DenseMap<Attribute, LLVM::GlobalOp> tables;
};

/// Pointwise ops that a thread takes `piece` of its `count` elements at a time.
struct LongRun {
  SetVector<Operation *> ops;
  /// The tiles that they use. A thread's elements of a uniform are all equal.
  SetVector<Value> inputs, uniforms;
  SmallVector<Value> outputs;
  int64_t count = 0, piece = 0;
};

/// The long runs of a block.
struct LongRuns {
  explicit LongRuns(Block &block);

  DenseSet<Operation *> members;
  /// By the op that first needs them.
  DenseMap<Operation *, SmallVector<LongRun, 0>> before;
};

/// The byte offsets of one slot of the ring through which a claimed item
/// reaches the other roles that work on it. A pair's own slot follows those.
struct QueueSlot {
  static constexpr int64_t kBarrierBytes = 8;

  QueueSlot(QueueOp queue, Int slot)
      : full(queue.getOffsetAttr().getInt() + slot * QueueOp::kSlotBytes),
        empty(full + kBarrierBytes), item(empty + kBarrierBytes) {}

  Int full, empty, item;
};

/// Which instructions a role's products take.
enum class Multiplier : uint8_t { Warps, Warpgroups, TensorMemory };

/// Who must see an access to a state word.
enum class Scope : uint8_t { Device, System };

class KernelLowering : public Emitter {
public:
  KernelLowering(KernelOp kernel, const ProgramInterface &members,
                 Globals &globals);

  /// Builds the kernel's function in front of its program.
  LLVM::LLVMFuncOp run();

  static Multiplier chooseMultiplier(RoleOp op);

private:
  //===--------------------------------------------------------------------===//
  // Structure: TileToNVVM.cpp
  //===--------------------------------------------------------------------===//

  void createFunction();
  void initializeBlock();
  void dispatchRoles();
  void lowerRole(RoleOp op);
  void lowerOps(Block &block);
  void lowerOp(Operation &op);
  Operation *lowerUpstream(Operation &op);
  Type convertType(Type type);
  Value get(Value value) { return mapping.lookup(value); }
  Int getInt(Value value) { return wrap(get(value)); }

  //===--------------------------------------------------------------------===//
  // Threads and addresses: Primitives.cpp
  //===--------------------------------------------------------------------===//

  /// What another lane has of a scalar of 32 or 64 bits.
  Value readLane(Value value, Int source);
  Value readLaneAcross(Value value, int64_t laneMask);
  /// The value of lane 0, which also tells ptxas that all lanes agree.
  Int getUniform(Value value);
  void syncWarp();
  void syncWarps(Int barrier, int64_t warps);
  void syncRole();
  /// Runs `body` on one lane of each warp, or on one thread of the role.
  void onOneLane(function_ref<void()> body);
  void onLeader(function_ref<void()> body);
  /// What `body` gives if `condition` holds, or else `otherwise`.
  Values replaceIf(Value condition, ValueRange otherwise,
                   function_ref<Values()> body);
  void keepRolled(Operation *loop);
  /// A loop that only a failed call runs, and that is best kept short.
  void forRangeOnFailure(Int begin, Int end, int64_t step,
                         function_ref<void(Int)> body);
  Int getBlock();
  Int getBlocks();
  /// Points to a word of this thread that starts as 0. LLVM turns it into
  /// values that the loops carry.
  Value createVariable();
  /// A zero that no compiler knows to be one.
  Int getHiddenZero();
  /// A loop with a `pkb_tile.mma_sum` has no registers for what compilers would
  /// hoist out of it. If `op` is in one, this zero seems to change at each
  /// turn.
  Int keepInLoop(Operation *op);
  Int getTime();
  Int lookUp(ArrayRef<int32_t> table, Int index);

  Value advance(Value pointer, Type element, Int elements);
  Value getShared(Int bytes);
  /// A field of the launch's header, or of a rank's PeerMemory.
  Int getHeaderField(size_t offset, Type type);
  Int getRank();
  Value toPointer(Int address);
  Value getPeerPointer(Int rank, size_t offset);
  Value getStateWord(Int rank, Int word);
  /// The kernel's counter of exits at index 0, or that of a queue.
  Value getCounter(Int index);
  Value getParameter(size_t index) { return function.getArgument(1 + index); }
  Value getParameter(Operation *op) {
    return getParameter(interface.getIndex(op));
  }
  /// A constant parameter that fits in 32 bits.
  Int getSmallConstant(Value parameter);

  Int loadWord(Value pointer, LLVM::AtomicOrdering ordering, Scope scope);
  void storeWord(Int word, Value pointer, Scope scope);
  /// Has no ordering, which is all that NVPTX gives an `llvm.atomicrmw`.
  Int update(LLVM::AtomicBinOp op, Value pointer, Value operand);
  void fence(Scope scope,
             LLVM::AtomicOrdering ordering = LLVM::AtomicOrdering::acq_rel);
  /// Assembly that stays in its place among other such.
  Value assemble(Type result, ValueRange operands, const Twine &text,
                 ArrayRef<std::string> constraints);

  //===--------------------------------------------------------------------===//
  // Between the roles of a block: Barriers.cpp
  //===--------------------------------------------------------------------===//

  void initializeBarriers();
  Value getBarrier(Value barriers, Int slot);
  void arrive(Value barrier, int64_t bytes = 0);
  /// With `acquiresPair`, it also sees what the other block of a pair released.
  void await(Value barrier, Int parity, bool acquiresPair = false);
  void sendItem(QueueOp queue, Int turn, Int item);
  Int receiveItem(QueueOp queue, Int turn);
  void lower(ArriveOp op);
  void lower(AwaitOp op);
  void lower(ReadNoteOp op);
  void lower(WriteNoteOp op);
  Value getNote(Value notes, Value slot, int64_t word);

  //===--------------------------------------------------------------------===//
  // Work items: Queues.cpp
  //===--------------------------------------------------------------------===//

  /// Queues that a role claims one after another, from one counter.
  struct Claims {
    Int counter;
    /// The items of the queues so far, and the ticket that the role holds.
    Int items, ticket;
    /// The loop near whose end the role asks for its next ticket, if any, and
    /// then what lane 0 was given.
    Operation *lastLoads = nullptr;
    Value asked = nullptr;
    /// The first ticket after those of the queue in hand.
    Int end = 0;
  };

  Int getCounterIndex(QueueOp queue);
  Value getTicketWord(RoleOp owner);
  WorkOp findLoopToClaimAtStart();
  Int drawTicket(Int counter);
  void lowerLastLoads(Operation &loop);
  void lower(CloseOp op);
  void lower(WorkOp op);

  //===--------------------------------------------------------------------===//
  // Between the blocks of a pair: Pairs.cpp
  //===--------------------------------------------------------------------===//

  /// The blocks of this one's cluster, 1 or 2, and its place among them.
  Int getClusterSize();
  Int getPlaceInCluster();
  Value hasPartner() { return equal(getClusterSize(), 2); }
  /// A pointer to shared memory, as one to the same place in a cluster's block.
  Value mapToBlock(Value pointer, Int place);
  void syncPair();
  void arriveAtPartner(Value barrier, bool releases);
  Int sharePairTicket(QueueOp queue, Int turn, Int ticket);
  Int claimOfPair(QueueOp queue, Int turn, Int &ticket);

  //===--------------------------------------------------------------------===//
  // Between blocks and ranks: Flags.cpp
  //===--------------------------------------------------------------------===//

  void awaitFlag(WaitOp op, Int index);
  void awaitFlagOnce(WaitOp op, Int index);
  void giveUp(WaitOp op, Int index);
  void lower(FenceOp op);
  void lower(PaceOp op);
  void lower(StampOp op);
  void lower(SignalOp op);
  void lower(WaitOp op);

  //===--------------------------------------------------------------------===//
  // A call's start, failure and end: Calls.cpp
  //===--------------------------------------------------------------------===//

  void readState();
  Int getCallNumber();
  Int loadAbortWord();
  Value isHealthy();
  void markUnhealthy(Int abort);
  void reportFault(size_t field, Int word);
  void abortGroup(Int abort);
  void releaseIfUnhealthy();
  void exitRole();
  void endCall();
  void poison(Value result, BufferOp buffer);
  void lower(CheckOp op);

  //===--------------------------------------------------------------------===//
  // Register tiles: Registers.cpp
  //===--------------------------------------------------------------------===//

  /// Where this thread is in a layout's grids of warps and of lanes.
  struct Place {
    Int warpRow, warpColumn, laneRow, laneColumn;
  };

  Place getPlace(LayoutAttr layout);
  /// The row and column of this thread's first element.
  std::pair<Int, Int> getFirstElement(RankedTensorType tile);
  /// The rows or the columns of all this thread's elements, counted `from`.
  Value getCoordinates(RankedTensorType tile, Lines lines, Int from = 0);
  Value extract(Value vector, int64_t index);
  Values unpack(Value vector);
  Value pack(ArrayRef<Value> elements);
  /// The vector whose element `i` is element `pick(i)` of `vector`.
  Value rearrange(Value vector, int64_t size,
                  function_ref<int64_t(int64_t)> pick);
  Value splat(Value scalar, int64_t size);
  /// The same bits, as a vector of `element`.
  Value reinterpret(Value vector, Type element);
  void lower(BroadcastOp op);
  void lower(ExtractOp op);
  void lower(IotaOp op);
  void lower(RelayoutOp op);
  void lower(SliceOp op);

  //===--------------------------------------------------------------------===//
  // Loads and stores: GlobalMemory.cpp
  //===--------------------------------------------------------------------===//

  /// What one instruction reads or writes, if `condition` holds.
  struct Piece {
    Value pointer;
    int64_t offset;
    Value condition;
  };

  Value getBuffer(Operation *op, BufferOp buffer, Int rank);
  template <typename AccessOp>
  SmallVector<Piece> getPieces(AccessOp op, Int rank, Value condition);
  template <typename IndexedOp>
  SmallVector<Piece> getIndexedPieces(IndexedOp op, Value condition);
  /// Of the threads that hold an element of a compact tile, the first stores
  /// it.
  Value isFirstHolder(RankedTensorType tile);
  Value loadPieces(ArrayRef<Piece> pieces, BufferOp buffer, int64_t vector);
  void storePieces(ArrayRef<Piece> pieces, Value tile);
  void lower(GatherOp op);
  void lower(ScatterOp op);
  void lower(LoadOp op);
  void lower(StoreOp op);

  //===--------------------------------------------------------------------===//
  // Upstream maths that LLVM would get wrong or refuse: Pointwise.cpp
  //===--------------------------------------------------------------------===//

  void lowerPointwise(Operation &op);
  Value getFilled(Type type, TypedAttr element);
  /// Computes `op` on f32 tiles with one instruction for each element.
  Value approximate(StringRef instruction, Operation &op);
  Value computeInF64(Operation *op);
  Value convertFloats(Value vector, Type from, Type to);
  Value widenBF16(Value vector);
  Value roundToOdd(Value vector);
  Value encodeFP8(Value vector, Type type);
  Value decodeFP8(Value vector, Type type);

  //===--------------------------------------------------------------------===//
  // Between the warps of a role: Teams.cpp
  //===--------------------------------------------------------------------===//

  /// What a role keeps for its teams of one size.
  struct Teams {
    /// This thread's team's first area, and the size of an area.
    Int offset;
    int64_t bytes;
    /// Points to the number of the area whose turn it is.
    Value turn;
    /// This thread's team's barrier, unless it uses the role's.
    std::optional<Int> barrier;
  };
  /// Values that are written to scratch and not yet read.
  struct Round {
    int64_t teamWarps = 0, bytes = 0;
    Int offset;
    SmallVector<std::function<void()>> reads;
  };
  /// Reads a thread's share of an exchange, given where the team wrote it.
  using Reader = std::function<Value(Int)>;

  void formTeams();
  void share(Sharing sharing, ArrayRef<Value> values, Int writer, Reader read,
             std::function<void(Values)> finish);
  void finishRound();
  Value loadScratch(Type type, Int offset);

  //===--------------------------------------------------------------------===//
  // Along rows and columns: Lines.cpp
  //===--------------------------------------------------------------------===//

  Value combine(Combiner combiner, Value lhs, Value rhs);
  Value combineAll(Combiner combiner, ArrayRef<Value> values);
  Value combineLanes(Combiner combiner, Value value, int64_t nearest,
                     int64_t lanes);
  Values swapColumns(ArgsortOp op, ValueRange tiles, int64_t distance);
  void lower(ArgsortOp op);
  void lower(ReduceOp op);
  void lower(ScanOp op);

  //===--------------------------------------------------------------------===//
  // Heavy maths: LongRuns.cpp
  //===--------------------------------------------------------------------===//

  void lower(const LongRun &run);

  //===--------------------------------------------------------------------===//
  // Tiles that stay packed across reductions: PackedTiles.cpp
  //===--------------------------------------------------------------------===//

  /// The ops of a block from one that needs a new reduction's result to the
  /// next.
  struct Sweep {
    Operation *first = nullptr;
    Value zero;
    DenseSet<Value> reduced, recomputed;
  };

  bool isShortOfRegisters(Block &block);
  void advanceSweep(Sweep &sweep, Operation &op);

  //===--------------------------------------------------------------------===//
  // Into shared memory: Copies.cpp
  //===--------------------------------------------------------------------===//

  Int getSlotOffset(Value shared, Int slot);
  void copyPartByTma(CopyAsyncOp op, Int part, bool isForBoth);
  void copyByTma(CopyAsyncOp op);
  void copyByLanes(CopyAsyncOp op);
  void arriveAfterCopies(ArriveOp op);
  void lower(CopyAsyncOp op);

  //===--------------------------------------------------------------------===//
  // Products, and those of warpgroups: TensorCores.cpp
  //===--------------------------------------------------------------------===//

  Value getOperandStart(MmaOp op, Value shared, Int offset = 0);
  Values getFields(Value fields);
  Value pin(ValueRange words, const Twine &text = "");
  void multiplyFromRegisters(MmaOp op);
  void multiplyByWarpgroups(MmaOp op);
  void lower(MmaOp op);
  void lower(MmaResultOp op);
  void lower(MmaSumOp op);
  void lower(MmaWaitOp op);

  //===--------------------------------------------------------------------===//
  // Products of single warps: WarpProducts.cpp
  //===--------------------------------------------------------------------===//

  Values loadFragments(MmaOp op, int side, Int first, int64_t k);
  void multiplyByWarps(MmaOp op);

  //===--------------------------------------------------------------------===//
  // Products in tensor memory: TensorMemory.cpp
  //===--------------------------------------------------------------------===//

  static bool fitsTensorMemory(RoleOp op);
  Value toTensorPointer(Int address);
  Value getProductBarrier(Int index);
  void enterTensorMemory();
  void leaveTensorMemory();
  void syncTensorMemory();
  Int getNumProducts();
  void awaitProducts(int64_t pending);
  void multiplyInTensorMemory(MmaOp op);
  Values loadFromTensorMemory(MmaResultOp op);

  //===--------------------------------------------------------------------===//
  // The scales of MXFP8 and NVFP4: Microscales.cpp
  //===--------------------------------------------------------------------===//

  Int getScaleSlot(MmaOp op);
  void writeScales(MmaOp op);
  Int copyScales(MmaOp op, int64_t firstColumn);
  void startScaled(MmaOp op, int64_t step, Int scales, ValueRange operands);

  KernelOp kernel;
  ProgramOp program;
  Architecture target;
  const ProgramInterface &members;
  KernelInterface interface;
  Globals &globals;
  SmallVector<RoleOp> roles;

  LLVM::LLVMFuncOp function;
  IRMapping mapping;
  Int lane, warp;
  /// The first hardware barrier that nobody uses.
  int64_t freeBarrier;

  RoleOp role;
  Int warpInRole;
  std::optional<Claims> claims;
  Multiplier multiplier = Multiplier::Warps;
  /// Without TMA, a variable with the announced bytes that no copy has taken.
  Value missingBytes;
  /// In tensor memory: its first address, and a variable that counts products.
  Int tensorMemory;
  Value numProducts;
  /// In a work loop, how many items the block has had, and what only its first
  /// one runs.
  Int itemsSoFar;
  DenseSet<Operation *> repeatedWaits;
  /// For prompt flags, a variable with a bit for each that this thread has
  /// seen.
  DenseMap<Attribute, Value> seenFlags;
  DenseMap<int64_t, Teams> teamsByWarps;
  Round round;
  /// Inside a long run, the elements that stand for a tile.
  std::optional<int64_t> pieceElements;
};

} // namespace mlir::pkb::tile

#endif // PKB_CONVERSION_TILETONVVM_KERNELLOWERING_H
