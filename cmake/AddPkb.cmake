# The functions that each folder's CMakeLists.txt is written in.

# The reference pages, which `make docs` copies to docs/reference/.
set(PKB_REFERENCE_DIR ${PROJECT_BINARY_DIR}/docs/reference)

# pkb_sources(<source>... [LINK <library>...] [DEPENDS <target>...])
# Adds sources to the compiler library.
function(pkb_sources)
  cmake_parse_arguments(ARG "" "" "LINK;DEPENDS" ${ARGN})
  target_sources(pkb-compiler PRIVATE ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(pkb-compiler PRIVATE ${ARG_LINK})
  if(ARG_DEPENDS)
    add_dependencies(pkb-compiler ${ARG_DEPENDS})
  endif()
endfunction()

# pkb_tablegen(<input.td> <output> <flag>...)
# Runs mlir-tblgen before the compiler library is built. A relative <output>
# is in the current binary folder.
function(pkb_tablegen input output)
  cmake_path(ABSOLUTE_PATH output BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
             OUTPUT_VARIABLE path)
  cmake_path(GET path FILENAME name)
  set(depfile ${CMAKE_CURRENT_BINARY_DIR}/${name}.d)
  set(includes ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/dialects
      ${PROJECT_SOURCE_DIR}/include ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
  list(TRANSFORM includes PREPEND -I)
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${path}
    COMMAND ${MLIR_TABLEGEN_EXE} ${ARGN} ${includes} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${input} -o ${path} -d ${depfile}
    DEPENDS ${input}
    DEPFILE ${depfile}
    COMMENT "Generating ${name}")
  add_custom_target(pkb-generate-${name} DEPENDS ${path})
  add_dependencies(pkb-compiler pkb-generate-${name})
endfunction()

# pkb_dialect(<Name> <dialect>)
# Generates <Name>{Dialect,Ops,Types,Attrs,Enums}.{h,cpp}.inc from <Name>Ops.td,
# and the dialect's reference page.
function(pkb_dialect name dialect)
  macro(generate part generator)
    pkb_tablegen(${name}Ops.td ${name}${part}.h.inc
                 -gen-${generator}-decls ${ARGV2})
    pkb_tablegen(${name}Ops.td ${name}${part}.cpp.inc
                 -gen-${generator}-defs ${ARGV2})
  endmacro()
  generate(Dialect dialect -dialect=${dialect})
  generate(Ops op "")
  generate(Types typedef -typedefs-dialect=${dialect})
  generate(Attrs attrdef -attrdefs-dialect=${dialect})
  generate(Enums enum "")
  pkb_tablegen(${name}Ops.td ${PKB_REFERENCE_DIR}/${dialect}.md
               -gen-dialect-doc -dialect=${dialect})
endfunction()

# pkb_run_path(<target> <path>)
# The build folder is laid out as an installation is, so one run path serves both.
function(pkb_run_path target path)
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH ${path}
    INSTALL_RPATH_USE_LINK_PATH ON
    BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# pkb_tool(<name>)
# Builds and installs <name>.cpp, a main that calls into the compiler library.
function(pkb_tool name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE pkb-compiler)
  pkb_run_path(${name} $ORIGIN/../lib)
  install(TARGETS ${name} EXPORT pkb RUNTIME DESTINATION bin)
endfunction()

# Adds every subfolder that has a CMakeLists.txt.
function(pkb_add_subdirectories)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
