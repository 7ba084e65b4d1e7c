pkb_sources(
  ComposeTakes.cpp
  LimitRows.cpp
  LowerCounts.cpp
  Padding.cpp
  Rows.cpp
  Runs.cpp
  SkipPadding.cpp

  LINK
  MLIRTransformUtils)
