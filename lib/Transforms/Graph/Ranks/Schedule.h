//===- Schedule.h - One order for the ops of all ranks ----------*- C++ -*-===//
//
// Orders the ops of several functions so that each follows what it reads, on
// its own ranks or from others.
//
// A function may be cyclic only because several ranks run it. If ranks 1 and 2
// of a pipeline both run `send(f(receive()))`, the receive waits for the send.
// So a function can be cut into *parts*, each a copy for some of its ranks.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TRANSFORMS_GRAPH_RANKS_SCHEDULE_H
#define PKB_TRANSFORMS_GRAPH_RANKS_SCHEDULE_H

#include "Matches.h"

namespace mlir::pkb {

class Schedule {
public:
  struct Part {
    func::FuncOp function;
    SmallVector<int64_t> ranks;
  };

  /// An op, as one part runs it.
  struct Instance {
    unsigned part;
    Operation *op;
  };

  /// What becomes one op.
  struct Step {
    /// Several, if they meet in a collective.
    SmallVector<Instance, 1> members;
    /// The groups or pairs that the members' ranks are in.
    RankLists lists;
    /// For each pair of a receive, its send.
    SmallVector<Instance, 0> sends;
    SmallVector<unsigned, 2> inputs, users;
    /// The most messages in a chain that ends here, once it is in the order.
    std::optional<int64_t> depth;
  };

  /// Cuts functions only if that breaks a cycle. Reports one that remains.
  static FailureOr<Schedule> create(ModuleOp module, const Matches &matches);

  ArrayRef<Part> getParts() const { return parts; }
  unsigned getPartOf(int64_t rank) const { return partOfRank[rank]; }
  auto getSteps() const {
    return llvm::map_range(
        order, [&](unsigned step) -> const Step & { return steps[step]; });
  }

private:
  Schedule(std::vector<Part> parts, const Matches &matches);

  unsigned addStep(Step step);
  void addCollective(const Matches::Collective &collective);
  void addOwnOp(Instance instance, const Matches &matches);
  void addInputs(unsigned step);
  void findOrder();
  bool isComplete() const { return order.size() == steps.size(); }

  /// Gives each rank its own part, if its part could not finish.
  std::vector<Part> splitUnfinished() const;
  /// Joins the parts of a function that send and receive at equal depths.
  std::vector<Part> joinAlike() const;
  LogicalResult reportCycle() const;

  std::vector<Part> parts;
  std::vector<unsigned> partOfRank;
  std::vector<Step> steps;
  DenseMap<std::pair<unsigned, Operation *>, unsigned> stepOf;
  /// The steps of each part, in its function's order.
  std::vector<std::vector<unsigned>> stepsOfPart;
  /// It lacks the steps that a cycle holds up.
  std::vector<unsigned> order;
};

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_RANKS_SCHEDULE_H
