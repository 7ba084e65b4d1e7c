//===- Plans.cpp - The names of plans -------------------------------------===//

#include "pkb/Pipelines.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::pkb;

constexpr StringLiteral kNoDeparture = "rules";
/// In the order of `Departure`.
constexpr std::array<StringLiteral, llvm::to_underlying(Departure::Unfused) + 1>
    kNames{"other-tiles",  "fine-chunks",   "puts",
           "late-sums",    "deep-relay",    "no-relay",
           "one-exchange", "two-exchanges", "unfused"};

std::string pkb::printPlan(const Departures &plan) {
  auto getName = [](Departure how) { return kNames[llvm::to_underlying(how)]; };
  return plan.empty() ? kNoDeparture.str()
                      : llvm::join(llvm::map_range(plan, getName), "+");
}

llvm::Expected<Departures> pkb::parsePlan(StringRef text) {
  Departures plan;
  if (text == kNoDeparture)
    return plan;
  for (StringRef name : llvm::split(text, '+')) {
    const auto *found = llvm::find(kNames, name);
    if (found == kNames.end())
      return llvm::createStringError("unknown plan '" + name + "'; expected " +
                                     kNoDeparture + ", or some of " +
                                     llvm::join(kNames, ", ") +
                                     " with '+' between them");
    plan.push_back(static_cast<Departure>(found - kNames.begin()));
  }
  return plan;
}
