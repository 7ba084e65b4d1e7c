pkb_sources(
  ChooseTiles.cpp
  DecomposeNorms.cpp
  SplitReductions.cpp)
