//===- Plans.h - A small plan of each collective ----------------*- C++ -*-===//

#ifndef PKB_TEST_SIMULATOR_PLANS_H
#define PKB_TEST_SIMULATOR_PLANS_H

#include "Support.h"

#include "pkb/Compiler.h"

namespace mlir::pkb {

struct SmallGraph {
  const char *name;
  int ranks;
  /// Takes `%x: !x` to `%y: !y`.
  const char *x, *y, *body;
};

using Plan = std::tuple<SmallGraph, ArtifactTransport>;

/// A test of this suite runs on each graph, for each transport.
class SmallPlans : public IRTest, public testing::WithParamInterface<Plan> {
protected:
  ModuleOp lower();
};

} // namespace mlir::pkb

#endif // PKB_TEST_SIMULATOR_PLANS_H
