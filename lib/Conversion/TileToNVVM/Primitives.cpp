//===- Primitives.cpp - Threads, addresses and state words ----------------===//

#include "KernelLowering.h"

#include "pkb/kernel_abi.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;
using NVVM::NVVMMemorySpace;
using ::pkb::abi::LaunchHeader;
using ::pkb::abi::PeerMemory;

constexpr int64_t kAllLanes = -1;

//===----------------------------------------------------------------------===//
// Globals
//===----------------------------------------------------------------------===//

Globals::Globals(ModuleOp module) : symbols(module) {
  OpBuilder builder(module.getContext());
  sharedMemory =
      LLVM::GlobalOp::create(builder, module.getLoc(),
                             LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
                             /*isConstant=*/false, LLVM::Linkage::External,
                             "shared_memory", Attribute(), SharedOp::kAlignment,
                             static_cast<unsigned>(NVVMMemorySpace::Shared));
  symbols.insert(sharedMemory, module.getBody()->begin());
}

LLVM::GlobalOp Globals::getTable(ArrayRef<int32_t> entries) {
  OpBuilder builder(sharedMemory.getContext());
  Attribute value = builder.getI32TensorAttr(entries);
  LLVM::GlobalOp &table = tables[value];
  if (!table) {
    table = LLVM::GlobalOp::create(
        builder, sharedMemory.getLoc(),
        LLVM::LLVMArrayType::get(builder.getI32Type(), entries.size()),
        /*isConstant=*/true, LLVM::Linkage::Internal, "table", value,
        /*alignment=*/0, static_cast<unsigned>(NVVMMemorySpace::Constant));
    symbols.insert(table, sharedMemory->getIterator());
  }
  return table;
}

Int KernelLowering::lookUp(ArrayRef<int32_t> table, Int index) {
  Value first = LLVM::AddressOfOp::create(*this, globals.getTable(table));
  return wrap(LLVM::LoadOp::create(*this, getI32Type(),
                                   advance(first, getI32Type(), index)));
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

/// Lanes pass 32 bits at a time.
static Value shuffle(Emitter &b, Value value, Int operand,
                     NVVM::ShflKind kind) {
  Type type = value.getType();
  if (type.getIntOrFloatBitWidth() == 32)
    return NVVM::ShflOp::create(b, type, b.i32(kAllLanes), value,
                                b.i32(operand), b.i32(kWarpSize - 1), kind,
                                nullptr);
  Value halves =
      LLVM::BitcastOp::create(b, VectorType::get(2, b.getI32Type()), value);
  for (int64_t index : {0, 1}) {
    Value half = LLVM::ExtractElementOp::create(b, halves, b.i32(index));
    halves = LLVM::InsertElementOp::create(
        b, halves, shuffle(b, half, operand, kind), b.i32(index));
  }
  return LLVM::BitcastOp::create(b, type, halves);
}

Value KernelLowering::readLane(Value value, Int source) {
  return shuffle(*this, value, source, NVVM::ShflKind::idx);
}

Value KernelLowering::readLaneAcross(Value value, int64_t laneMask) {
  return shuffle(*this, value, laneMask, NVVM::ShflKind::bfly);
}

Int KernelLowering::getUniform(Value value) { return wrap(readLane(value, 0)); }

void KernelLowering::syncWarp() {
  NVVM::SyncWarpOp::create(*this, i32(kAllLanes));
}

void KernelLowering::syncWarps(Int barrier, int64_t warps) {
  NVVM::BarrierOp::create(*this, Type(), i32(barrier), i32(warps * kWarpSize),
                          nullptr, Value());
}

void KernelLowering::syncRole() {
  if (role.getWarps() == 1)
    return syncWarp();
  // Barrier 0 is the whole block's.
  syncWarps(1 + (llvm::find(roles, role) - roles.begin()),
            role.getWarpsAttr().getInt());
}

void KernelLowering::onOneLane(function_ref<void()> body) {
  when(target.isAmpere()
           ? equal(lane, 0)
           : NVVM::ElectSyncOp::create(*this, getI1Type(), Value()),
       body);
}

void KernelLowering::onLeader(function_ref<void()> body) {
  when(both(equal(warpInRole, 0), equal(lane, 0)), body);
}

Emitter::Values KernelLowering::replaceIf(Value condition, ValueRange otherwise,
                                          function_ref<Values()> body) {
  auto branch = scf::IfOp::create(*this, otherwise.getTypes(), condition,
                                  /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(*this, otherwise);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, body());
  return branch.getResults();
}

Value KernelLowering::createVariable() {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&function.front());
  Value variable = LLVM::AllocaOp::create(
      *this, getType<LLVM::LLVMPointerType>(), getI32Type(), i32(1));
  LLVM::StoreOp::create(*this, i32(0), variable);
  return variable;
}

void KernelLowering::keepRolled(Operation *loop) {
  auto never = LLVM::LoopUnrollAttr::get(getContext(), getBoolAttr(true), {},
                                         {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       getContext(), {}, {}, {}, never, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}, {}));
}

void KernelLowering::forRangeOnFailure(Int begin, Int end, int64_t step,
                                       function_ref<void(Int)> body) {
  Value first = i64(begin), last = i64(end), stride = i64(step);
  auto loop = scf::ForOp::create(*this, first, last, stride);
  keepRolled(loop);
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  body(wrap(loop.getInductionVar()));
}

Int KernelLowering::getBlock() {
  return wrap(NVVM::BlockIdXOp::create(*this, getI32Type()));
}

Int KernelLowering::getBlocks() {
  return wrap(NVVM::GridDimXOp::create(*this, getI32Type()));
}

Int KernelLowering::getHiddenZero() {
  // Grids have one row. LLVM knows the upper bits of a row's number, but not of
  // its negative.
  return 0 - wrap(NVVM::BlockIdYOp::create(*this, getI32Type()));
}

Int KernelLowering::keepInLoop(Operation *op) {
  while (op && !isa<scf::ForOp, WorkOp>(op))
    op = op->getParentOp();
  if (!op || !op->walk([](MmaSumOp) {
                  return WalkResult::interrupt();
                }).wasInterrupted())
    return 0;
  return getInt(op->getRegion(0).getArgument(0)) * getHiddenZero();
}

Int KernelLowering::getTime() {
  return wrap(NVVM::GlobalTimerOp::create(*this, getI64Type()));
}

//===----------------------------------------------------------------------===//
// Addresses
//===----------------------------------------------------------------------===//

Value KernelLowering::advance(Value pointer, Type element, Int elements) {
  if (elements.getConstant() == 0)
    return pointer;
  return LLVM::GEPOp::create(*this, pointer.getType(), element, pointer,
                             ValueRange{i64(elements)});
}

Value KernelLowering::getShared(Int bytes) {
  Value first = LLVM::AddressOfOp::create(*this, globals.getSharedMemory());
  return LLVM::GEPOp::create(*this, first.getType(), getI8Type(), first,
                             ValueRange{i32(bytes)});
}

Int KernelLowering::getHeaderField(size_t offset, Type type) {
  Value field = advance(function.getArgument(0), getI8Type(),
                        static_cast<int64_t>(offset));
  return wrap(LLVM::LoadOp::create(*this, type, field));
}

Int KernelLowering::getRank() {
  return getHeaderField(offsetof(LaunchHeader, rank), getI32Type());
}

Value KernelLowering::toPointer(Int address) {
  auto type = getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVMMemorySpace::Global));
  return LLVM::IntToPtrOp::create(*this, type, i64(address));
}

Value KernelLowering::getPeerPointer(Int rank, size_t offset) {
  Int bytes = rank * sizeof(PeerMemory) +
              static_cast<int64_t>(sizeof(LaunchHeader) + offset);
  Value field = advance(function.getArgument(0), getI8Type(), bytes);
  return toPointer(wrap(LLVM::LoadOp::create(*this, getI64Type(), field)));
}

Value KernelLowering::getStateWord(Int rank, Int word) {
  return advance(getPeerPointer(rank, offsetof(PeerMemory, state)),
                 getI32Type(), word);
}

Value KernelLowering::getCounter(Int index) {
  return getStateWord(getRank(),
                      wrap(getParameter(interface.getCountersIndex())) + index);
}

Int KernelLowering::getSmallConstant(Value parameter) {
  return wrap(LLVM::TruncOp::create(*this, getI32Type(), parameter));
}

//===----------------------------------------------------------------------===//
// State words
//===----------------------------------------------------------------------===//

static StringRef getSyncScope(Scope scope) {
  return scope == Scope::Device ? "device" : "";
}

Int KernelLowering::loadWord(Value pointer, LLVM::AtomicOrdering ordering,
                             Scope scope) {
  auto load =
      LLVM::LoadOp::create(*this, getI32Type(), pointer, sizeof(int32_t));
  load.setOrdering(ordering);
  load.setSyncscope(getSyncScope(scope));
  return wrap(load);
}

void KernelLowering::storeWord(Int word, Value pointer, Scope scope) {
  auto store =
      LLVM::StoreOp::create(*this, i32(word), pointer, sizeof(int32_t));
  store.setOrdering(LLVM::AtomicOrdering::monotonic);
  store.setSyncscope(getSyncScope(scope));
}

Int KernelLowering::update(LLVM::AtomicBinOp op, Value pointer, Value operand) {
  return wrap(LLVM::AtomicRMWOp::create(*this, op, pointer, operand,
                                        LLVM::AtomicOrdering::monotonic,
                                        getSyncScope(Scope::Device)));
}

void KernelLowering::fence(Scope scope, LLVM::AtomicOrdering ordering) {
  LLVM::FenceOp::create(*this, ordering, getSyncScope(scope));
}

Value KernelLowering::assemble(Type result, ValueRange operands,
                               const Twine &text,
                               ArrayRef<std::string> constraints) {
  return LLVM::InlineAsmOp::create(
             *this, result, operands, text.str(), llvm::join(constraints, ","),
             /*has_side_effects=*/true, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}
