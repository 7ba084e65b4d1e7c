pkb_dialect(Tile pkb_tile)
pkb_sources(
  BlockOps.cpp
  DataOps.cpp
  LineOps.cpp
  ProgramOps.cpp
  TileDialect.cpp

  LINK
  MLIRInferTypeOpInterface
  MLIRIR
  MLIRSideEffectInterfaces)
