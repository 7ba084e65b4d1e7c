pkb_sources(
  Demand.cpp
  FormKernels.cpp
  FormPhases.cpp
  Grouping.cpp
  InterleavePhases.cpp
  Loop.cpp
  Recipe.cpp
  Results.cpp

  LINK
  MLIRAnalysis
  MLIRPass)
