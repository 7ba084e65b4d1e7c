cmake_minimum_required(VERSION 3.25)

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR}/cmake)
include(Missing)

# The default toolchain. CC and CXX override it.
if(NOT DEFINED ENV{CXX} AND NOT CMAKE_CXX_COMPILER)
  find_program(PKB_CLANG clang++-22)
  if(NOT PKB_CLANG)
    pkb_missing("clang++-22" "set CC and CXX to another Clang")
  endif()
  set(CMAKE_C_COMPILER clang-22)
  set(CMAKE_CXX_COMPILER clang++-22)
endif()

project(pkb VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

option(BUILD_TESTING "Build the tests, which need GoogleTest" ON)

# Without a build type: light optimisation, assertions, no debug information.
# The time of a compile is spent in LLVM, which comes optimised.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers)
add_link_options(-fuse-ld=lld)

include(Ccache)
include(Sanitizers)
include(StaticMLIR)
include(CudaToolkit)
include(AddPkb)
include(CompilerLibrary)

add_subdirectory(runtime)
add_subdirectory(dialects)
add_subdirectory(include)
add_subdirectory(lib)
add_subdirectory(tools)
include(Package)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(test)
endif()
