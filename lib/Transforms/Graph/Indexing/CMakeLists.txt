pkb_sources(
  DecomposeIndexing.cpp)
