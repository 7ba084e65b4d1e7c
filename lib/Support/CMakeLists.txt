pkb_sources(Files.cpp)
