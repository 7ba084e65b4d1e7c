configure_file(ToolkitPath.h.in ${PROJECT_BINARY_DIR}/include/ToolkitPath.h @ONLY)

pkb_sources(
  CodeGeneration.cpp
  Toolkit.cpp

  LINK
  MLIRBuiltinToLLVMIRTranslation
  MLIRLLVMIRTransforms
  MLIRLLVMToLLVMIRTranslation
  MLIRNVVMToLLVMIRTranslation
  MLIRTargetLLVMIRExport
  LLVMipo
  LLVMIRReader
  LLVMLinker
  LLVMNVPTXCodeGen
  LLVMNVPTXDesc
  LLVMNVPTXInfo
  LLVMPasses)
