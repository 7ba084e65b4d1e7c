//===- Bytecode.cpp - The properties of ops that have gained some ---------===//
//
// MLIR writes an op's properties one after another, without their names, so a
// new one would make stored graphs unreadable. An op that gains one is moved
// here, and writes a dictionary from then on.
//
//===----------------------------------------------------------------------===//

#include "Graph/GraphOps.h"

#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;
using namespace mlir::pkb;

namespace {
struct Field {
  StringRef name;
  bool isOptional = true;
};
} // namespace

static bool isUnversioned(DialectBytecodeReader &reader) {
  return failed(reader.getDialectVersion<GraphDialect>());
}

/// `unversioned` lists the properties that the first encoding has.
template <typename Op>
static LogicalResult read(DialectBytecodeReader &reader, OperationState &state,
                          ArrayRef<Field> unversioned) {
  NamedAttrList fields;
  if (isUnversioned(reader)) {
    for (auto [name, isOptional] : unversioned) {
      Attribute value;
      if (failed(isOptional ? reader.readOptionalAttribute(value)
                            : reader.readAttribute(value)))
        return failure();
      if (value)
        fields.append(name, value);
    }
  } else {
    DictionaryAttr dictionary;
    if (failed(reader.readOptionalAttribute(dictionary)))
      return failure();
    fields = dictionary;
  }
  return Op::setPropertiesFromAttr(
      state.getOrAddProperties<typename Op::Properties>(),
      fields.getDictionary(reader.getContext()),
      [&] { return reader.emitError(); });
}

template <typename Op>
static void write(DialectBytecodeWriter &writer, Op op) {
  writer.writeOptionalAttribute(op->getPropertiesAsAttribute());
}

LogicalResult AllReduceOp::readProperties(DialectBytecodeReader &reader,
                                          OperationState &state) {
  return read<AllReduceOp>(reader, state, {{"groups"}});
}

void AllReduceOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}

LogicalResult ReduceScatterOp::readProperties(DialectBytecodeReader &reader,
                                              OperationState &state) {
  return read<ReduceScatterOp>(reader, state, {{"axis", false}, {"groups"}});
}

void ReduceScatterOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}

LogicalResult GemmOp::readProperties(DialectBytecodeReader &reader,
                                     OperationState &state) {
  return read<GemmOp>(reader, state, {{"transpose_lhs"}, {"transpose_rhs"}});
}

void GemmOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}

LogicalResult RmsNormOp::readProperties(DialectBytecodeReader &reader,
                                        OperationState &state) {
  return read<RmsNormOp>(reader, state, {{"epsilon", false}});
}

void RmsNormOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}

LogicalResult LayerNormOp::readProperties(DialectBytecodeReader &reader,
                                          OperationState &state) {
  if (failed(read<LayerNormOp>(reader, state, {{"epsilon", false}})))
    return failure();
  if (!isUnversioned(reader))
    return success();
  return reader.readSparseArray(MutableArrayRef(
      state.getOrAddProperties<Properties>().operandSegmentSizes));
}

void LayerNormOp::writeProperties(DialectBytecodeWriter &writer) {
  write(writer, *this);
}
