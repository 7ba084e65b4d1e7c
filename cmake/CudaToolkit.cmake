# Finds cuda.h, in a toolkit or in NVIDIA's Python packages. The build needs no
# more of CUDA, but notes where the compiler may later find ptxas and libdevice.

function(pkb_is_cuda_13 result folder)
  file(STRINGS ${folder}/cuda.h version REGEX "^#define CUDA_VERSION 1[3-9]")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# pip's packages for the build are on CMAKE_PREFIX_PATH, and those of `make` here.
file(GLOB venv_packages ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages)
find_path(PKB_CUDA_INCLUDE cuda.h
  PATHS ENV CUDA_HOME /usr/local/cuda ${CMAKE_PREFIX_PATH} ${venv_packages} /usr
  PATH_SUFFIXES include nvidia/cu13/include
  VALIDATOR pkb_is_cuda_13
  NO_DEFAULT_PATH)
if(NOT PKB_CUDA_INCLUDE)
  message(FATAL_ERROR "Building pkb needs the cuda.h of CUDA 13 or newer. Set CUDA_HOME "
                      "to a toolkit, or build through `make` or pip, which fetch the header.")
endif()

# A wheel must not run programs from the temporary folders that it was built in.
if(NOT SKBUILD)
  find_path(PKB_CUDA_HOME bin/ptxas
    PATHS ENV CUDA_HOME /usr/local/cuda
    NO_DEFAULT_PATH
    DOC "The CUDA toolkit")
  if(PKB_CUDA_HOME)
    set(PKB_CONFIGURED_CUDA_HOME ${PKB_CUDA_HOME})
  endif()
  list(POP_BACK venv_packages PKB_CONFIGURED_PYTHON_PACKAGES)
endif()
