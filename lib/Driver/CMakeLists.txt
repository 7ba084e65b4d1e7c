pkb_sources(
  Compile.cpp
  Decisions.cpp
  Describe.cpp
  Limits.cpp
  Options.cpp
  Planning.cpp
  Report.cpp
  ToolContext.cpp

  LINK
  MLIRBytecodeReader
  MLIRParser)
