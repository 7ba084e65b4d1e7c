pkb_sources(
  ComposeTakes.cpp
  LimitRows.cpp
  LowerCounts.cpp
  Rows.cpp
  Runs.cpp

  LINK
  MLIRTransformUtils)
