//===- TileToNVVM.cpp - Kernels into functions, and roles into branches ---===//

#include "KernelLowering.h"

#include "pkb/Passes.h"
#include "pkb/kernel_abi.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_TILETONVVMPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;
using ::pkb::abi::LaunchHeader;

KernelLowering::KernelLowering(tile::KernelOp kernel,
                               const ProgramInterface &members,
                               Globals &globals)
    : Emitter(kernel.getLoc(), kernel.getContext()), kernel(kernel),
      program(kernel.getParentOp()), target(Architecture::of(kernel)),
      members(members), interface(kernel, members), globals(globals),
      roles(kernel.getOps<RoleOp>()), freeBarrier(1 + std::ssize(roles)) {}

LLVM::LLVMFuncOp KernelLowering::run() {
  createFunction();
  Int thread = wrap(NVVM::ThreadIdXOp::create(*this, getI32Type()));
  lane = thread % kWarpSize;
  warp = thread / kWarpSize;
  // ptxas keeps the scalars of a role in uniform registers only if it knows
  // that whole warps take the branch to it.
  if (roles.size() > 1)
    warp = getUniform(i32(warp));
  mapping.map(kernel.getBody()->getArgument(0),
              i32(getHeaderField(offsetof(LaunchHeader, begin), getI32Type())));
  mapping.map(kernel.getBody()->getArgument(1),
              i32(getHeaderField(offsetof(LaunchHeader, end), getI32Type())));
  lowerOps(*kernel.getBody());
  initializeBlock();
  dispatchRoles();
  syncPair();
  LLVM::ReturnOp::create(*this, ValueRange());
  return function;
}

void KernelLowering::createFunction() {
  SmallVector<Type> types;
  SmallVector<DictionaryAttr> attributes;
  auto addByValue = [&](size_t bytes, int64_t alignment) {
    types.push_back(getType<LLVM::LLVMPointerType>());
    attributes.push_back(getDictionaryAttr(
        {{LLVM::LLVMDialect::getByValAttrName(),
          TypeAttr::get(LLVM::LLVMArrayType::get(getI8Type(), bytes))},
         {LLVM::LLVMDialect::getAlignAttrName(), getI64IntegerAttr(alignment)},
         {NVVM::NVVMDialect::getGridConstantAttrName(), getUnitAttr()}}));
  };
  addByValue(::pkb::abi::getContextBytes(program.getWorldSize()),
             alignof(LaunchHeader));
  Type pointer = getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVM::NVVMMemorySpace::Global));
  for (const KernelParameter &parameter : interface.getParameters()) {
    if (parameter.matrix) {
      addByValue(::pkb::abi::kTensorMapBytes, ::pkb::abi::kTensorMapAlignment);
    } else {
      types.push_back(parameter.buffer ? pointer : getI64Type());
      attributes.push_back(getDictionaryAttr({}));
    }
  }

  // Without both bounds, ptxas ignores setmaxnreg.
  auto threads = static_cast<int32_t>(*kernel.getThreads());
  NamedAttribute bounds[] = {
      {NVVM::NVVMDialect::getKernelFuncAttrName(), getUnitAttr()},
      {NVVM::NVVMDialect::getReqntidAttrName(),
       getDenseI32ArrayAttr({threads, 1, 1})},
      {NVVM::NVVMDialect::getMinctasmAttrName(),
       getI32IntegerAttr(static_cast<int32_t>(kernel.getBlocks()))}};
  setInsertionPoint(program);
  function = LLVM::LLVMFuncOp::create(
      *this, kernel.getSymName(),
      LLVM::LLVMFunctionType::get(getType<LLVM::LLVMVoidType>(), types),
      LLVM::Linkage::External, /*dsoLocal=*/false, LLVM::CConv::C,
      /*comdat=*/nullptr, bounds, attributes);
  setInsertionPointToStart(function.addEntryBlock(*this));
}

/// Whether a kernel ends so soon that the next launch should start beside it,
/// and not only as its blocks leave. Blocks that wait beside a long kernel hold
/// SMs that a rank on the same GPU could use.
static bool isBrief(ArrayRef<KernelParameter> parameters) {
  constexpr int64_t kLargeBytes = int64_t{8} << 20;
  return llvm::none_of(parameters, [](KernelParameter parameter) {
    return parameter.matrix ||
           (parameter.buffer && parameter.buffer.getBytes() > kLargeBytes);
  });
}

void KernelLowering::initializeBlock() {
  if (interface.isLight() || interface.startsEarly()) {
    NVVM::GriddepcontrolOp::create(*this, NVVM::GridDepActionKind::wait);
    if (interface.isLight() || isBrief(interface.getParameters()))
      NVVM::GriddepcontrolOp::create(
          *this, NVVM::GridDepActionKind::launch_dependents);
  }
  bool hasBarriers = !kernel.getOps<BarriersOp>().empty() ||
                     llvm::any_of(kernel.getOps<QueueOp>(), isHandedOn);
  if (hasBarriers)
    when(equal(warp, 0), [&] { onOneLane([&] { initializeBarriers(); }); });
  if (interface.hasState())
    when(equal(warp, hasBarriers && kernel.getThreads() > kWarpSize ? 1 : 0),
         [&] { onOneLane([&] { readState(); }); });
  if (hasBarriers || interface.hasState())
    NVVM::BarrierOp::create(*this, Type(), Value(), Value(), nullptr, Value());
  syncPair();
}

/// The warps of a warpgroup must change their registers at one instruction, so
/// the branch on the warpgroup comes before those on the roles.
void KernelLowering::dispatchRoles() {
  if (roles.size() == 1 &&
      kernel.getThreads() == roles.front().getWarps() * kWarpSize)
    return lowerRole(roles.front());

  auto dispatch = [&](ArrayRef<RoleOp> group,
                      NVVM::SetMaxRegisterAction change) {
    if (auto registers = RoleOp(group.front()).getRegisters())
      NVVM::SetMaxRegisterOp::create(*this, *registers, change);
    for (RoleOp op : group) {
      int64_t first = op.getFirstWarpAttr().getInt();
      int64_t end = first + op.getWarpsAttr().getInt();
      when(both(less(first - 1, warp), less(warp, end)),
           [&] { lowerRole(op); });
    }
  };
  SmallVector<RoleOp> helpers, computers;
  for (RoleOp op : roles)
    (op.getKind() == RoleKind::Compute ? computers : helpers).push_back(op);
  auto help = [&] { dispatch(helpers, NVVM::SetMaxRegisterAction::decrease); };
  auto compute = [&] {
    dispatch(computers, NVVM::SetMaxRegisterAction::increase);
  };
  if (!helpers.empty() && !computers.empty())
    when(less(warp, hopper::kWarpgroupWarps), help, compute);
  else if (!helpers.empty())
    help();
  else if (!computers.empty())
    compute();
}

void KernelLowering::lowerRole(RoleOp op) {
  role = op;
  warpInRole = op.getWarps() == 1 ? 0 : warp - op.getFirstWarpAttr().getInt();
  claims.reset();
  multiplier = chooseMultiplier(op);
  if (multiplier == Multiplier::TensorMemory)
    enterTensorMemory();
  if (target.isAmpere())
    missingBytes = createVariable();
  formTeams();
  lowerOps(*op.getBody());
  finishRound();
  if (multiplier == Multiplier::TensorMemory)
    leaveTensorMemory();
  if (interface.hasState())
    exitRole();
}

void KernelLowering::lowerOps(Block &block) {
  LongRuns runs(block);
  std::optional<Sweep> sweep;
  if (runs.members.empty() && isShortOfRegisters(block))
    sweep.emplace();
  for (Operation &op : block) {
    if (runs.members.contains(&op))
      continue;
    Location outer = getLoc();
    for (const LongRun &run : runs.before.lookup(&op))
      lower(run);
    setLoc(op.getLoc());
    // A tile without a value is the result of the round under way.
    auto isPending = [&](Value operand) {
      return isRegisterTile(operand.getType()) && !mapping.contains(operand);
    };
    if (op.getNumRegions() > 0 || op.hasTrait<OpTrait::IsTerminator>() ||
        llvm::any_of(op.getOperands(), isPending))
      finishRound();
    // A role holds no ticket across what it does between its loops.
    if (isa<RoleOp>(block.getParentOp()) && !isa<WorkOp>(op) && !isPure(&op))
      claims.reset();
    if (sweep)
      advanceSweep(*sweep, op);
    if (repeatedWaits.contains(&op))
      when(equal(itemsSoFar, 0), [&] { lowerOp(op); });
    else
      lowerOp(op);
    setLoc(outer);
  }
}

void KernelLowering::lowerOp(Operation &op) {
  llvm::TypeSwitch<Operation *>(&op)
      .Case<ArgsortOp, ArriveOp, AwaitOp, BroadcastOp, CheckOp, CloseOp,
            CopyAsyncOp, ExtractOp, FenceOp, GatherOp, IotaOp, LoadOp, MmaOp,
            MmaResultOp, MmaSumOp, MmaWaitOp, PaceOp, ReadNoteOp, ReduceOp,
            RelayoutOp, ScanOp, ScatterOp, SignalOp, SliceOp, StampOp, StoreOp,
            WaitOp, WorkOp, WriteNoteOp>([&](auto op) { lower(op); })
      // Their users read these ops' attributes.
      .Case<BarriersOp, NotesOp, QueueOp, RoleOp, SharedOp, tile::YieldOp>(
          [](auto) {})
      .Case([&](tile::RankOp rank) {
        mapping.map(rank.getResult(), i32(getRank()));
      })
      .Case([&](LookupOp lookup) {
        mapping.map(lookup.getResult(),
                    i32(lookUp(lookup.getTable(), getInt(lookup.getIndex()))));
      })
      .Default([&](Operation *op) {
        if (isa<arith::ArithDialect, math::MathDialect>(op->getDialect()))
          lowerPointwise(*op);
        else if (claims && op == claims->lastLoads)
          lowerLastLoads(*op);
        else
          lowerUpstream(*op);
      });
}

Operation *KernelLowering::lowerUpstream(Operation &op) {
  Operation *clone = cloneWithoutRegions(op, mapping);
  for (Value result : clone->getResults())
    result.setType(convertType(result.getType()));

  InsertionGuard guard(*this);
  for (auto [from, to] :
       llvm::zip_equal(op.getRegions(), clone->getRegions())) {
    for (Block &block : from) {
      Block *lowered = createBlock(&to, to.end());
      for (BlockArgument argument : block.getArguments())
        mapping.map(argument, lowered->addArgument(
                                  convertType(argument.getType()), getLoc()));
      lowerOps(block);
    }
  }
  return clone;
}

Type KernelLowering::convertType(Type type) {
  // Sums are an address in tensor memory, or else each warp holds 16 rows.
  if (isa<AccumulatorType>(type) && multiplier == Multiplier::TensorMemory)
    return getI32Type();
  if (auto sum = dyn_cast<AccumulatorType>(type))
    return LLVM::LLVMStructType::getLiteral(
        getContext(), SmallVector<Type>(sum.getColumns() / 2, getF32Type()));
  if (type.isFloat(8))
    return getI8Type();
  if (!isRegisterTile(type))
    return type;
  auto tile = cast<RankedTensorType>(type);
  return VectorType::get(pieceElements.value_or(ThreadElements(tile).count),
                         convertType(tile.getElementType()));
}

static WalkResult checkScales(MmaOp op) {
  if (!op.isScaled() ||
      KernelLowering::chooseMultiplier(op->getParentOfType<RoleOp>()) ==
          Multiplier::TensorMemory)
    return WalkResult::advance();
  return op.emitOpError("expected scales only on sm_100, in a role whose sums "
                        "stay in tensor memory");
}

namespace {
/// Keeps one of each set of functions that differ only in name.
class DistinctFunctions {
public:
  /// Returns an equal function that came earlier, or else keeps `function`.
  LLVM::LLVMFuncOp insert(LLVM::LLVMFuncOp function) {
    constexpr auto kFlags = OperationEquivalence::IgnoreLocations;
    llvm::hash_code hash{0};
    function.getBody().walk([&](Operation *op) {
      hash = llvm::hash_combine(
          hash, OperationEquivalence::computeHash(
                    op, OperationEquivalence::ignoreHashValue,
                    OperationEquivalence::ignoreHashValue, kFlags));
    });
    NamedAttrList attributes(function->getAttrDictionary());
    attributes.erase(function.getSymNameAttrName());
    auto &alike =
        functions[{attributes.getDictionary(function.getContext()), hash}];
    for (LLVM::LLVMFuncOp other : alike)
      if (OperationEquivalence::isRegionEquivalentTo(
              &other.getBody(), &function.getBody(), kFlags))
        return other;
    alike.push_back(function);
    return function;
  }

private:
  DenseMap<std::pair<Attribute, llvm::hash_code>,
           SmallVector<LLVM::LLVMFuncOp, 1>>
      functions;
};

struct TileToNVVM : mlir::pkb::impl::TileToNVVMPassBase<TileToNVVM> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, LLVM::LLVMDialect, math::MathDialect,
                    NVVM::NVVMDialect, scf::SCFDialect>();
  }

  void runOnOperation() override {
    auto programs = getOperation().getOps<ProgramOp>();
    if (!llvm::hasSingleElement(programs)) {
      getOperation().emitError("expected one pkb_tile.program");
      return signalPassFailure();
    }
    ProgramOp program = *programs.begin();
    for (auto kernel : program.getOps<tile::KernelOp>()) {
      if (!kernel.getThreads()) {
        kernel.emitOpError("expected a budget; run --pkb-budget first");
        return signalPassFailure();
      }
      if (kernel.hasPairs() && Architecture::of(kernel).isAmpere()) {
        kernel.emitOpError("has pairs of blocks, which sm_80 lacks");
        return signalPassFailure();
      }
    }
    if (program.walk(checkScales).wasInterrupted())
      return signalPassFailure();

    Globals globals(getOperation());
    ProgramInterface members(program);
    DistinctFunctions functions;
    SmallVector<NamedAttribute> shared;
    for (auto kernel : program.getOps<tile::KernelOp>()) {
      LLVM::LLVMFuncOp own = KernelLowering(kernel, members, globals).run();
      if (LLVM::LLVMFuncOp first = functions.insert(own); first != own) {
        shared.emplace_back(kernel.getSymNameAttr(), first.getSymNameAttr());
        own.erase();
      }
    }
    if (!shared.empty())
      getOperation()->setAttr(kSharedFunctionsAttrName,
                              DictionaryAttr::get(&getContext(), shared));
    program.erase();
  }
};
} // namespace
