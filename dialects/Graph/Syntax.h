//===- Syntax.h - The custom parts of the ops' formats ----------*- C++ -*-===//

#ifndef PKB_GRAPH_SYNTAX_H
#define PKB_GRAPH_SYNTAX_H

#include "mlir/IR/OpImplementation.h"

namespace mlir::pkb {

/// A gemm's `plus %c scales(%a : type, %b : type) ends(%e : type)`. The type of
/// `%c` is left null.
ParseResult
parseExtras(OpAsmParser &parser,
            SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands,
            SmallVectorImpl<Type> &types);
void printExtras(OpAsmPrinter &printer, Operation *op, OperandRange operands,
                 TypeRange types);

/// Fills that type in once the result's is known. It has no text.
ParseResult parsePlusType(OpAsmParser &parser, SmallVectorImpl<Type> &types,
                          Type result);
inline void printPlusType(OpAsmPrinter & /*printer*/, Operation * /*op*/,
                          TypeRange /*types*/, Type /*result*/) {}

} // namespace mlir::pkb

#endif // PKB_GRAPH_SYNTAX_H
