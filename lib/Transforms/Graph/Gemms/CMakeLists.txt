pkb_sources(
  ChooseGemmTiles.cpp
  ShapeGemms.cpp
  SplitGemms.cpp
  StageOperands.cpp)
