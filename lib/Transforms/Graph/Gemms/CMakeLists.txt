pkb_sources(
  ChooseGemmTiles.cpp
  ShapeGemms.cpp
  StageOperands.cpp)
