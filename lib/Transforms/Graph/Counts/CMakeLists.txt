pkb_sources(
  ComposeTakes.cpp
  LimitRows.cpp
  LowerCounts.cpp
  Runs.cpp

  LINK
  MLIRTransformUtils)
