pkb_sources(
  LimitRows.cpp
  LowerCounts.cpp
  Runs.cpp

  LINK
  MLIRTransformUtils)
