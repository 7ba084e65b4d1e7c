# libpkb-compiler.so: all of the compiler, with LLVM and MLIR linked in and
# hidden, so that it can share a process with another LLVM.

add_library(pkb-compiler SHARED)
set_target_properties(pkb-compiler PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
pkb_run_path(pkb-compiler $ORIGIN)
install(TARGETS pkb-compiler LIBRARY DESTINATION lib)
target_include_directories(pkb-compiler
  PUBLIC ${PROJECT_SOURCE_DIR}/include
  PRIVATE ${PROJECT_SOURCE_DIR}/dialects)
target_include_directories(pkb-compiler SYSTEM PRIVATE
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS}
  ${PROJECT_BINARY_DIR}/dialects ${PROJECT_BINARY_DIR}/include)
target_link_libraries(pkb-compiler PRIVATE pkb_artifact ${PKB_LLVM_LIBRARIES})
target_compile_options(pkb-compiler PRIVATE -fno-exceptions -ffp-contract=off)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(pkb-compiler PRIVATE -fno-rtti)
endif()
target_link_options(pkb-compiler PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map
  LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed)
# A sanitizer's functions come with the executable.
if(NOT PKB_SANITIZE)
  target_link_options(pkb-compiler PRIVATE LINKER:--no-undefined)
endif()

# Upstream headers that most sources need. None is ours, so that editing the
# project never rebuilds the precompiled header.
set(precompiled
  llvm/ADT/MapVector.h
  llvm/ADT/SetVector.h
  llvm/ADT/StringExtras.h
  llvm/ADT/StringSet.h
  llvm/ADT/TypeSwitch.h
  llvm/Support/CommandLine.h
  llvm/Support/Error.h
  llvm/Support/FileSystem.h
  llvm/Support/FormatVariadic.h
  llvm/Support/JSON.h
  llvm/Support/MemoryBuffer.h
  llvm/Support/Path.h
  llvm/Support/SourceMgr.h
  mlir/Bytecode/BytecodeOpInterface.h
  mlir/Dialect/Arith/IR/Arith.h
  mlir/Dialect/Func/IR/FuncOps.h
  mlir/Dialect/Math/IR/Math.h
  mlir/Dialect/SCF/IR/SCF.h
  mlir/Dialect/Tensor/IR/Tensor.h
  mlir/IR/Builders.h
  mlir/IR/BuiltinOps.h
  mlir/IR/DialectImplementation.h
  mlir/IR/IRMapping.h
  mlir/IR/Matchers.h
  mlir/IR/OpImplementation.h
  mlir/IR/TypeUtilities.h
  mlir/Pass/Pass.h
  mlir/Pass/PassManager.h
  mlir/Transforms/DialectConversion.h)
list(TRANSFORM precompiled REPLACE ".+" "<\\0>")
target_precompile_headers(pkb-compiler PRIVATE ${precompiled})

# A precompiled header holds the checkout's path. ccache hashes this file in its
# place, which is the same in every checkout.
file(CONFIGURE
  OUTPUT ${PROJECT_BINARY_DIR}/CMakeFiles/pkb-compiler.dir/cmake_pch.hxx.pch.sum
  CONTENT "${MLIR_DIR} ${LLVM_VERSION} ${precompiled}\n")
