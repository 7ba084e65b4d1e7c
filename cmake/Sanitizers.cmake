# PKB_SANITIZE instruments all of the project, but not LLVM, which comes built.

set(PKB_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as address,undefined")
if(PKB_SANITIZE)
  # LLVM's classes have no instrumented type information to check against.
  add_compile_options(-fsanitize=${PKB_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -gline-tables-only)
  add_link_options(-fsanitize=${PKB_SANITIZE})
endif()
