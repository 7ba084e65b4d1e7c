# pkb_missing(<what> <alternative>)
# Stops with the command that installs all that a build needs, since pip, unlike
# `make`, installs none of it.
function(pkb_missing what alternative)
  message(FATAL_ERROR
    "Building pkb needs ${what}. On Debian or Ubuntu, this installs all that it needs:\n"
    "  apt install clang-22 lld-22 llvm-22-dev libmlir-22-dev mlir-22-tools "
    "flatbuffers-compiler libflatbuffers-dev libxxhash-dev zlib1g-dev libzstd-dev libz3-dev\n"
    "Releases without LLVM 22 get it from https://apt.llvm.org. Or ${alternative}, "
    "or install a built wheel, which needs none of this.")
endfunction()
