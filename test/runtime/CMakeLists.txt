find_package(GTest REQUIRED)
include(GoogleTest)

set(runtime_sources ${CMAKE_CURRENT_SOURCE_DIR}/../../runtime/src)

# The mocks have the real libraries' names, so they stay out of build/lib.
function(pkb_mock target source name version)
  add_library(${target} SHARED ${source})
  target_include_directories(${target} PUBLIC ${runtime_sources} ${runtime_sources}/../include)
  target_include_directories(${target} SYSTEM PUBLIC ${PKB_CUDA_INCLUDE})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mocks)
endfunction()
pkb_mock(pkb-mock-cuda MockCuda.cpp cuda 1)
pkb_mock(pkb-mock-nccl MockNccl.cpp nccl 2)
target_link_libraries(pkb-mock-nccl PRIVATE pkb-mock-cuda)

add_executable(pkb-runtime-test
  ArtifactTest.cpp
  JoinedGroupTest.cpp
  LauncherTest.cpp
  LocalGroupTest.cpp
  ${runtime_sources}/Launcher.cpp
  ${runtime_sources}/Rendezvous.cpp)
target_compile_options(pkb-runtime-test PRIVATE -O0)
target_compile_definitions(pkb-runtime-test PRIVATE
  PKB_OLD_ARTIFACT="${CMAKE_CURRENT_SOURCE_DIR}/../compatibility/version1.pkb")
target_link_libraries(pkb-runtime-test PRIVATE
  pkb_runtime pkb_artifact pkb-mock-cuda pkb-mock-nccl GTest::gmock GTest::gtest_main)
# Unlike the default run path, this kind wins over LD_LIBRARY_PATH, which may
# lead to the real libraries.
target_link_options(pkb-runtime-test PRIVATE LINKER:--disable-new-dtags LINKER:--no-as-needed)
gtest_discover_tests(pkb-runtime-test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 60)

# Empty files hide the real libraries, on a machine that has them.
set(hidden ${CMAKE_CURRENT_BINARY_DIR}/no-driver)
file(WRITE ${hidden}/libcuda.so.1 "")
file(WRITE ${hidden}/libnccl.so.2 "")
add_executable(pkb-no-driver-test NoDriverTest.c)
target_compile_options(pkb-no-driver-test PRIVATE -std=c99 -pedantic-errors)
target_link_libraries(pkb-no-driver-test PRIVATE pkb_runtime)
add_test(NAME NoDriver.SaysWhatIsMissing COMMAND pkb-no-driver-test)
set_tests_properties(NoDriver.SaysWhatIsMissing PROPERTIES
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${hidden})

set(stored ${CMAKE_CURRENT_SOURCE_DIR}/../compatibility)
add_executable(pkb-earlier-program ${stored}/program.c)
target_link_libraries(pkb-earlier-program PRIVATE pkb_runtime pkb-mock-cuda pkb-mock-nccl)
target_link_options(pkb-earlier-program PRIVATE LINKER:--disable-new-dtags LINKER:--no-as-needed)
set_target_properties(pkb-earlier-program PROPERTIES LINKER_LANGUAGE CXX)
add_test(NAME Compatibility.CProgram COMMAND pkb-earlier-program ${stored}/version3.pkb)

set_target_properties(pkb-runtime-test pkb-no-driver-test pkb-earlier-program PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
