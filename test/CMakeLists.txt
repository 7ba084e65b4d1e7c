configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
# The compiler library hides its C++ symbols, so a test of them links its objects.
function(pkb_link_objects target)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:pkb-compiler>)
  foreach(property INCLUDE_DIRECTORIES COMPILE_OPTIONS LINK_LIBRARIES)
    set_property(TARGET ${target} PROPERTY ${property}
                 $<TARGET_PROPERTY:pkb-compiler,${property}>)
  endforeach()
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_include_directories(${target} SYSTEM PRIVATE
    ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/dialects ${PROJECT_BINARY_DIR}/include)
  target_precompile_headers(${target} REUSE_FROM pkb-compiler)
  target_link_options(${target} PRIVATE LINKER:--gc-sections LINKER:--as-needed)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  # The precompiled header is that of a shared library.
  target_compile_options(${target} PRIVATE -fPIC)
endfunction()

pkb_add_subdirectories()
