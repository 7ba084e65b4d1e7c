pkb_dialect(Graph pkb)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pkb_sources(
  ${sources}

  LINK
  MLIRFunctionInterfaces
  MLIRInferTypeOpInterface
  MLIRIR
  MLIRSideEffectInterfaces)
