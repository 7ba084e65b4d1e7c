pkb_sources(
  DecomposeIndexing.cpp
  Lines.cpp
  OverwriteArguments.cpp
  ResolveIndices.cpp
  TakeEarlier.cpp
  UnrollPuts.cpp)
