pkb_dialect(Graph pkb)
pkb_tablegen(GraphInterfaces.td GraphInterfaces.h.inc -gen-op-interface-decls)
pkb_tablegen(GraphInterfaces.td GraphInterfaces.cpp.inc -gen-op-interface-defs)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pkb_sources(
  ${sources}

  LINK
  MLIRFunctionInterfaces
  MLIRInferTypeOpInterface
  MLIRIR
  MLIRSideEffectInterfaces)
