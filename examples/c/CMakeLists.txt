# cmake -S examples/c -B build-example -DCMAKE_PREFIX_PATH=<where pkb is installed>
# cmake --build build-example
# build-example/sum build-example/sum.pkb

cmake_minimum_required(VERSION 3.25)
project(sum LANGUAGES C)

find_package(pkb 0.1 REQUIRED)

add_executable(sum sum.c)
target_link_libraries(sum PRIVATE pkb::runtime)

# The graph is compiled with the program, which then needs only the runtime.
add_custom_command(
  OUTPUT sum.pkb
  COMMAND pkb::pkb-compile ${CMAKE_CURRENT_SOURCE_DIR}/sum.mlir -o sum.pkb
  DEPENDS sum.mlir
  VERBATIM)
add_custom_target(artifact ALL DEPENDS sum.pkb)
