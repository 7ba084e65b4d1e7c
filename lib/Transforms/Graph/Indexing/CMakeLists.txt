pkb_sources(
  DecomposeIndexing.cpp
  ResolveIndices.cpp
  TakeEarlier.cpp)
