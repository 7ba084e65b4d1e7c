file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pkb_sources(
  ${sources})
