pkb_sources(
  CompileMain.cpp
  OptMain.cpp
  Registration.cpp

  LINK
  MLIRArithDialect
  MLIRBytecodeWriter
  MLIRFuncDialect
  MLIRLinalgDialect
  MLIRMathDialect
  MLIROptLib
  MLIRSCFDialect
  MLIRTensorDialect
  MLIRTransforms)
