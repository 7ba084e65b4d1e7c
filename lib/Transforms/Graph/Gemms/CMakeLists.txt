pkb_sources(
  ChooseGemmTiles.cpp
  LowerScaledGemms.cpp
  ShapeGemms.cpp
  SplitGemms.cpp
  StageOperands.cpp)
