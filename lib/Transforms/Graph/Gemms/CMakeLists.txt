pkb_sources(
  ChooseGemmTiles.cpp
  DecomposeConvolutions.cpp
  LowerScaledGemms.cpp
  Room.cpp
  ShapeGemms.cpp
  SplitGemms.cpp
  StageOperands.cpp)
