//===- JoinRanks.cpp - Makes one function of those of all ranks -----------===//

#include "Schedule.h"

#include "pkb/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_JOINRANKSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The type that is as long as any of `types` along each axis.
static RankedTensorType getLargest(TypeRange types) {
  auto first = cast<RankedTensorType>(types.front());
  SmallVector<int64_t> shape(first.getShape());
  for (Type type : types)
    for (auto [most, size] :
         llvm::zip(shape, cast<ShapedType>(type).getShape()))
      most = std::max(most, size);
  return first.clone(shape);
}

namespace {

/// Builds the joined function, step by step.
class Joiner {
public:
  Joiner(ModuleOp module, const Schedule &schedule)
      : builder(module.getBodyRegion()), schedule(schedule),
        functions(module.getOps<func::FuncOp>()),
        mappings(schedule.getParts().size()) {}

  void run() {
    func::FuncOp joined = createFunction();
    for (const Schedule::Step &step : schedule.getSteps())
      add(step);
    SmallVector<Value> results;
    for (func::FuncOp function : functions)
      for (Value result : function.front().getTerminator()->getOperands())
        results.push_back(getResult(function, result));
    func::ReturnOp::create(builder, joined.getLoc(), results);
    for (func::FuncOp function : functions)
      function.erase();
  }

private:
  /// The ranks that give each value to a collective.
  using Sources = llvm::MapVector<Value, SmallVector<int64_t>>;

  ArrayAttr getAttr(ArrayRef<SmallVector<int64_t>> lists) {
    return builder.getArrayAttr(
        llvm::map_to_vector(lists, [&](ArrayRef<int64_t> list) -> Attribute {
          return builder.getI64ArrayAttr(list);
        }));
  }

  /// A default name counts within its own function, so it is spelled out.
  DictionaryAttr describe(DictionaryAttr own, StringRef name,
                          ArrayRef<int64_t> ranks) {
    NamedAttrList attributes(own);
    if (functions.size() > 1) {
      attributes.set(kNameAttrName, builder.getStringAttr(name));
      attributes.set(kRanksAttrName, builder.getI64ArrayAttr(ranks));
    }
    return attributes.getDictionary(builder.getContext());
  }

  func::FuncOp createFunction() {
    SmallVector<Type> inputs, results;
    SmallVector<DictionaryAttr> inputAttrs, resultAttrs;
    for (func::FuncOp function : functions) {
      llvm::append_range(inputs, function.getArgumentTypes());
      llvm::append_range(results, function.getResultTypes());
      for (unsigned i : llvm::seq(function.getNumArguments()))
        inputAttrs.push_back(describe(function.getArgAttrDict(i),
                                      getArgumentName(function, i),
                                      getArgumentRanks(function, i)));
      for (unsigned i : llvm::seq(function.getNumResults()))
        resultAttrs.push_back(describe(function.getResultAttrDict(i),
                                       getResultName(function, i),
                                       getResultRanks(function, i)));
    }
    auto joined = func::FuncOp::create(
        builder, functions.front().getLoc(), functions.front().getName(),
        builder.getFunctionType(inputs, results));
    joined.setAllArgAttrs(inputAttrs);
    joined.setAllResultAttrs(resultAttrs);

    Block *body = builder.createBlock(&joined.getBody());
    IRMapping arguments;
    for (func::FuncOp function : functions)
      for (BlockArgument own : function.getArguments())
        arguments.map(own, body->addArgument(own.getType(), own.getLoc()));
    for (auto [part, mapping] : llvm::zip(schedule.getParts(), mappings))
      for (Value own : func::FuncOp(part.function).getArguments())
        mapping.map(own, arguments.lookup(own));
    return joined;
  }

  Value merge(Location loc, const Sources &sources) {
    auto values = llvm::to_vector(llvm::make_first_range(sources));
    if (values.size() == 1 && mappings.size() == 1)
      return values.front();
    RankLists ranks(llvm::make_second_range(sources));
    llvm::for_each(ranks, [](SmallVector<int64_t> &own) { llvm::sort(own); });
    return MergeOp::create(builder, loc, getLargest(ValueRange(values)), values,
                           getAttr(ranks));
  }

  Value permute(Location loc, const Sources &sources, const RankLists &pairs) {
    return PermuteOp::create(builder, loc, merge(loc, sources), getAttr(pairs));
  }

  void add(const Schedule::Step &step) {
    auto [part, op] = step.members.front();
    if (!isCollective(op) && !isa<SendToOp, ReceiveFromOp>(op)) {
      builder.clone(*op, mappings[part]);
    } else if (step.lists.empty()) {
      // The part's ranks receive nothing here.
      for (Value result : op->getResults())
        mappings[part].map(result, arith::ConstantOp::create(
                                       builder, op->getLoc(),
                                       builder.getZeroAttr(result.getType()))
                                       .getResult());
    } else if (isa<ReceiveFromOp>(op)) {
      Sources sources;
      for (auto [pair, send] : llvm::zip(step.lists, step.sends))
        sources[mappings[send.part].lookup(send.op->getOperand(0))].push_back(
            pair.front());
      mappings[part].map(op->getResult(0),
                         permute(op->getLoc(), sources, step.lists));
    } else {
      addCollective(step);
    }
  }

  void addCollective(const Schedule::Step &step) {
    Operation *first = step.members.front().op;
    Operation *joined = first->clone();
    if (std::ssize(step.lists.front()) < getWorldSize(first) ||
        isa<PermuteOp>(first))
      joined->setAttr(isa<PermuteOp>(first) ? "pairs" : "groups",
                      getAttr(step.lists));
    if (isa<BarrierOp>(first)) {
      builder.insert(joined);
      return;
    }

    Sources sources;
    SmallVector<Type> types;
    for (auto [part, op] : step.members) {
      llvm::append_range(sources[mappings[part].lookup(op->getOperand(0))],
                         schedule.getParts()[part].ranks);
      types.push_back(op->getResult(0).getType());
    }
    joined->setOperand(0, merge(first->getLoc(), sources));
    Value result = builder.insert(joined)->getResult(0);
    result.setType(getLargest(types));
    for (auto [part, op] : step.members)
      mappings[part].map(op->getResult(0), shorten(result, op));
  }

  /// The start of an uneven all-to-all's result, as much as `own` has room for.
  Value shorten(Value result, Operation *own) {
    auto type = cast<RankedTensorType>(own->getResult(0).getType());
    if (type == result.getType())
      return result;
    SmallVector<OpFoldResult> zeros(type.getRank(), builder.getIndexAttr(0));
    SmallVector<OpFoldResult> ones(type.getRank(), builder.getIndexAttr(1));
    return tensor::ExtractSliceOp::create(
        builder, own->getLoc(), type, result, zeros,
        getAsIndexOpFoldResult(builder.getContext(), type.getShape()), ones);
  }

  /// Where each part of a function has its own value, every rank sends its
  /// value to itself.
  Value getResult(func::FuncOp function, Value own) {
    Sources sources;
    RankLists pairs;
    for (int64_t rank : getFunctionRanks(function)) {
      sources[mappings[schedule.getPartOf(rank)].lookup(own)].push_back(rank);
      pairs.push_back({rank, rank});
    }
    if (sources.size() == 1)
      return sources.front().first;
    return permute(function.front().getTerminator()->getLoc(), sources, pairs);
  }

  OpBuilder builder;
  const Schedule &schedule;
  SmallVector<func::FuncOp> functions;
  /// For each part, the values that stand for its function's.
  std::vector<IRMapping> mappings;
};

struct JoinRanks : pkb::impl::JoinRanksPassBase<JoinRanks> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto functions = module.getOps<func::FuncOp>();
    if (functions.empty())
      return;
    FailureOr<Matches> matches = Matches::find(module);
    if (failed(matches))
      return signalPassFailure();
    if (llvm::hasSingleElement(functions) && matches->sends.empty())
      return markAllAnalysesPreserved();
    FailureOr<Schedule> schedule = Schedule::create(module, *matches);
    if (failed(schedule))
      return signalPassFailure();
    Joiner(module, *schedule).run();
  }
};

} // namespace
