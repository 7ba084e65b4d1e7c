# Builds alone (cmake -S runtime) or as part of pkb.
cmake_minimum_required(VERSION 3.25)
project(pkb_runtime LANGUAGES C CXX)

find_program(PKB_FLATC flatc REQUIRED)

# The artifact's schema, writer and reader, which the compiler shares.
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/include/pkb/artifact.fbs)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/include)
add_custom_command(
  OUTPUT ${generated}/pkb/artifact_generated.h
  COMMAND ${PKB_FLATC} --cpp --scoped-enums --gen-object-api -o ${generated}/pkb ${schema}
  DEPENDS ${schema}
  VERBATIM)
add_custom_target(pkb_artifact_schema DEPENDS ${generated}/pkb/artifact_generated.h)

add_library(pkb_artifact STATIC src/Artifact.cpp src/ArtifactVerifier.cpp)
add_dependencies(pkb_artifact pkb_artifact_schema)
target_compile_features(pkb_artifact PUBLIC cxx_std_20)
target_include_directories(pkb_artifact PUBLIC include)
target_include_directories(pkb_artifact SYSTEM PUBLIC ${generated})
set_target_properties(pkb_artifact PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden)

# Only the driver's header is needed: CUDA and NCCL are opened at run time.
find_path(PKB_CUDA_INCLUDE cuda.h REQUIRED
  HINTS ENV CUDA_HOME
  PATHS /usr/local/cuda
  PATH_SUFFIXES include)
find_package(Threads REQUIRED)

add_library(pkb_runtime SHARED
  src/Communicator.cpp
  src/Driver.cpp
  src/Executor.cpp
  src/Faults.cpp
  src/Group.cpp
  src/Interface.cpp
  src/Launcher.cpp
  src/Nccl.cpp
  src/Operands.cpp
  src/Program.cpp
  src/Rank.cpp
  src/Rendezvous.cpp
  src/Resources.cpp
  src/Watchdog.cpp)
target_include_directories(pkb_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(pkb_runtime SYSTEM PRIVATE ${PKB_CUDA_INCLUDE})
target_link_libraries(pkb_runtime PRIVATE pkb_artifact Threads::Threads ${CMAKE_DL_LIBS})
# A thread that missed its deadline may outlive dlclose, hence nodelete.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
target_link_options(pkb_runtime PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(pkb_runtime PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib
  LINK_DEPENDS ${exports}
  EXPORT_NAME runtime)

install(TARGETS pkb_runtime EXPORT pkb LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(FILES include/pkb/runtime.h DESTINATION include/pkb)
