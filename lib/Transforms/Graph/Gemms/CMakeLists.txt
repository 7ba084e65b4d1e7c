pkb_sources(
  ChooseGemmTiles.cpp
  DecomposeConvolutions.cpp
  LowerScaledGemms.cpp
  ShapeGemms.cpp
  SplitGemms.cpp
  StageOperands.cpp)
