pkb_sources(
  CutValues.cpp
  FormKernels.cpp
  FormPhases.cpp

  LINK
  MLIRPass)
