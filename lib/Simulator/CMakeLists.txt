pkb_sources(
  CallHistory.cpp
  Code.cpp
  Flattener.cpp
  ItemReader.cpp
  Lines.cpp
  Matrix.cpp
  OpError.cpp
  Ordering.cpp
  Outline.cpp
  Paths.cpp
  Pointwise.cpp
  Program.cpp
  Protocol.cpp
  Races.cpp
  Rectangle.cpp
  Rendezvous.cpp
  Rings.cpp
  Role.cpp
  RoleTiles.cpp
  Simulator.cpp
  Tasks.cpp
  ThreadBlock.cpp
  Tile.cpp
  TimeModel.cpp
  Turns.cpp)

# The inner loops. The precompiled header does not serve other flags.
set_source_files_properties(
  CallHistory.cpp ItemReader.cpp Lines.cpp Matrix.cpp Ordering.cpp Pointwise.cpp
  Program.cpp Races.cpp Rectangle.cpp Tile.cpp
  TARGET_DIRECTORY pkb-compiler
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
