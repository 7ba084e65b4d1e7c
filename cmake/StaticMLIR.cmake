# Finds MLIR 22, and makes its libraries link LLVM and each other statically.

find_package(MLIR QUIET CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
set(own_mlir "set MLIR_DIR to the lib/cmake/mlir folder of your own MLIR 22")
if(NOT MLIR_FOUND)
  pkb_missing("MLIR 22" "${own_mlir}")
elseif(NOT LLVM_VERSION_MAJOR EQUAL 22)
  pkb_missing("MLIR 22 (${MLIR_DIR} is ${LLVM_VERSION})" "${own_mlir}")
endif()

# Distributions make every static library depend on libLLVM.so and libMLIR.so.
get_directory_property(libraries IMPORTED_TARGETS)
foreach(library IN LISTS libraries)
  get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
  if(dependencies)
    list(FILTER dependencies EXCLUDE REGEX "^(\\$<LINK_ONLY:)?(LLVM|MLIR)>?$")
    set_target_properties(${library} PROPERTIES
                          INTERFACE_LINK_LIBRARIES "${dependencies}")
  endif()
endforeach()

# LLVM's compression is linked in too, so that only the C and C++ libraries
# must be there at run time.
find_library(PKB_STATIC_ZLIB libz.a)
find_library(PKB_STATIC_ZSTD libzstd.a)
if(PKB_STATIC_ZLIB AND PKB_STATIC_ZSTD)
  get_target_property(dependencies LLVMSupport INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM dependencies REPLACE "^ZLIB::ZLIB$" ${PKB_STATIC_ZLIB})
  list(TRANSFORM dependencies REPLACE "^zstd::libzstd_shared$" ${PKB_STATIC_ZSTD})
  set_target_properties(LLVMSupport PROPERTIES
                        INTERFACE_LINK_LIBRARIES "${dependencies}")
endif()

# With the dependency on libLLVM.so gone, these are the parts of LLVM that MLIR needs.
set(PKB_LLVM_LIBRARIES LLVMCore LLVMPasses LLVMPlugins LLVMRemarks LLVMSupport)

# For the scripts that run FileCheck, clang-format and clang-tidy.
set(PKB_LLVM_TOOLS ${LLVM_TOOLS_BINARY_DIR} CACHE INTERNAL "")
