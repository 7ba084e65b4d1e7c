//===- GraphOps.h - The pkb dialect: what is computed, on which ranks -----===//

#ifndef PKB_GRAPH_GRAPHOPS_H
#define PKB_GRAPH_GRAPHOPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <string>

namespace mlir::pkb {

constexpr StringLiteral kWorldSizeAttrName = "pkb.world_size";
constexpr StringLiteral kIRVersionAttrName = "pkb.ir_version";
constexpr StringLiteral kNameAttrName = "pkb.name";

constexpr StringLiteral kRanksAttrName = "pkb.ranks";
constexpr StringLiteral kReplicatedAttrName = "pkb.replicated";

constexpr StringLiteral kCapacityAttrName = "pkb.capacity";
constexpr StringLiteral kPaddedAttrName = "pkb.padded";

/// The newest version of the dialect that this compiler reads.
constexpr int64_t kIRVersion = 1;

/// Returns the number of ranks of the module that is or contains `op`.
int64_t getWorldSize(Operation *op);

/// Return the key of a function's argument or result in tensor files.
std::string getArgumentName(FunctionOpInterface function, unsigned index);
std::string getResultName(FunctionOpInterface function, unsigned index);

/// Returns the ranks that run `function`, in ascending order.
SmallVector<int64_t> getFunctionRanks(FunctionOpInterface function);

/// Return the ranks that have an argument or result, in ascending order.
SmallVector<int64_t> getArgumentRanks(FunctionOpInterface function,
                                      unsigned index);
SmallVector<int64_t> getResultRanks(FunctionOpInterface function,
                                    unsigned index);

/// Whether an argument is promised the same bits on all ranks that have it.
bool isReplicated(FunctionOpInterface function, unsigned index);

/// The argument that has `pkb.capacity`, if there is one and all ranks have it.
BlockArgument findCount(FunctionOpInterface function);
int64_t getCapacity(BlockArgument count);

/// Returns the ranks of each group in a collective's `groups` attribute. A null
/// attribute stands for one group of all ranks in the world of `op`.
SmallVector<SmallVector<int64_t>> resolveGroups(Operation *op,
                                                ArrayAttr groups);

/// Verifies that groups are disjoint and of one size, which it returns.
FailureOr<int64_t> verifyGroups(Operation *op, ArrayAttr attribute);

/// Follows a result of a phase or kernel to the value that it yields.
Value getYieldedValue(Value value);

/// Returns the type of a slice of a tensor along its last `axes`. Other types,
/// which only invalid IR passes, are returned unchanged.
Type getRowType(Type type, int64_t axes = 1);

/// Returns the type of an f32 for each row of attention's `query`.
Type getStatisticsType(Type query);

} // namespace mlir::pkb

#include "Graph/GraphDialect.h.inc"
#include "Graph/GraphEnums.h.inc"
#include "Graph/GraphInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Graph/GraphTypes.h.inc"

#define GET_OP_CLASSES
#include "Graph/GraphOps.h.inc"

#endif // PKB_GRAPH_GRAPHOPS_H
