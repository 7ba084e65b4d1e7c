//===- Report.h - Tells what a graph was compiled to ----------------------===//

#ifndef PKB_REPORT_H
#define PKB_REPORT_H

#include "pkb/Compiler.h"

namespace mlir::pkb {

/// Prints the JSON of --report, which docs/tools.md describes.
void printReport(const TileModule &tile, raw_ostream &os);

/// Prints JSON for the Python package: that report, the plans, and the kernels,
/// arguments and results of each rank of `graph`, which `tile` was lowered
/// from.
void printManifest(ModuleOp graph, const TileModule &tile,
                   ArrayRef<RankedPlan> ranking, raw_ostream &os);

/// What --explain prints: the facts of the report, the decisions, and estimates
/// for `tile` and for the other plans of `graph`.
FailureOr<std::string> explain(ModuleOp graph, const CompileOptions &options,
                               TileModule &tile);

/// The JSON of --trace: the time model's timeline of one call.
FailureOr<std::string> trace(const CompileOptions &options,
                             const TileModule &tile);

} // namespace mlir::pkb

#endif // PKB_REPORT_H
