//===- Describe.h - Writes a tile program in the artifact's terms ---------===//

#ifndef PKB_LIB_DRIVER_DESCRIBE_H
#define PKB_LIB_DRIVER_DESCRIBE_H

#include "pkb/Compiler.h"

namespace mlir::pkb {

/// Returns what all variants share: the signature, options and source. `graph`
/// has been `lowered`, so its arguments and results are static tensors.
::pkb::artifact::ProgramT describeProgram(ModuleOp graph,
                                          tile::ProgramOp lowered,
                                          const CompileOptions &options);

/// Returns all of a variant but its PTX and cubin.
::pkb::artifact::VariantT describeVariant(tile::ProgramOp program,
                                          ArtifactTransport transport);

} // namespace mlir::pkb

#endif // PKB_LIB_DRIVER_DESCRIBE_H
