pkb_dialect(Graph pkb)
pkb_tablegen(GraphInterfaces.td GraphInterfaces.h.inc -gen-op-interface-decls)
pkb_tablegen(GraphInterfaces.td GraphInterfaces.cpp.inc -gen-op-interface-defs)
pkb_sources(
  AttentionOps.cpp
  AxisOps.cpp
  Bytecode.cpp
  ChannelOps.cpp
  CollectiveOps.cpp
  CoreOps.cpp
  CountOps.cpp
  FusedOps.cpp
  GemmOps.cpp
  GraphDialect.cpp
  GraphOps.cpp
  IndexingOps.cpp
  NormOps.cpp
  RecurrenceOps.cpp

  LINK
  MLIRFunctionInterfaces
  MLIRInferTypeOpInterface
  MLIRIR
  MLIRSideEffectInterfaces)
