pkb_sources(
  LimitRows.cpp
  LowerCounts.cpp

  LINK
  MLIRTransformUtils)
