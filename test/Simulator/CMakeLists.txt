find_package(GTest REQUIRED)
include(GoogleTest)

# The compiler library hides its C++ symbols, so these tests link its objects.
add_executable(pkb-simulator-test
  CountsTest.cpp
  DataTest.cpp
  InnerLoopTest.cpp
  ItemReaderTest.cpp
  PlanTest.cpp
  RacesTest.cpp
  RegisterTest.cpp
  SimulatorTest.cpp
  Support.cpp
  $<TARGET_OBJECTS:pkb-compiler>)
foreach(property INCLUDE_DIRECTORIES COMPILE_OPTIONS LINK_LIBRARIES)
  set_property(TARGET pkb-simulator-test PROPERTY ${property}
               $<TARGET_PROPERTY:pkb-compiler,${property}>)
endforeach()
target_include_directories(pkb-simulator-test PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(pkb-simulator-test SYSTEM PRIVATE
  ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/dialects ${PROJECT_BINARY_DIR}/include)
target_compile_definitions(pkb-simulator-test PRIVATE
  PKB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_precompile_headers(pkb-simulator-test REUSE_FROM pkb-compiler)
target_link_libraries(pkb-simulator-test PRIVATE GTest::gmock GTest::gtest_main)
target_link_options(pkb-simulator-test PRIVATE LINKER:--gc-sections LINKER:--as-needed)
set_target_properties(pkb-simulator-test PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# The precompiled header is that of a shared library.
target_compile_options(pkb-simulator-test PRIVATE -fPIC)
gtest_discover_tests(pkb-simulator-test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
