find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(pkb-simulator-test
  CountsTest.cpp
  DataTest.cpp
  InnerLoopTest.cpp
  ItemReaderTest.cpp
  Mutants.cpp
  MutantsTest.cpp
  PlanTest.cpp
  Plans.cpp
  RacesTest.cpp
  RegisterTest.cpp
  RingsTest.cpp
  Schedules.cpp
  Search.cpp
  SimulatorTest.cpp
  StopsTest.cpp
  Support.cpp)
pkb_link_objects(pkb-simulator-test)
target_compile_definitions(pkb-simulator-test PRIVATE
  PKB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(pkb-simulator-test PRIVATE GTest::gmock GTest::gtest_main)
set(seconds 120)
if(PKB_SANITIZE)
  set(seconds 900)
endif()
gtest_discover_tests(pkb-simulator-test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT ${seconds})
