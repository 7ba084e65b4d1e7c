# libFuzzer targets for the readers of users' files. Every build compiles them,
# and one with fuzzer-no-link among its sanitizers links them.

foreach(reader Artifact Graph Tensors)
  string(TOLOWER pkb-fuzz-${reader} target)
  if(PKB_SANITIZE MATCHES fuzzer-no-link)
    add_executable(${target} ${reader}Fuzzer.cpp)
    pkb_link_objects(${target})
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${target} OBJECT ${reader}Fuzzer.cpp)
    pkb_link_objects(${target})
  endif()
endforeach()
