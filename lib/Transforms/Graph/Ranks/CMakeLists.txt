pkb_sources(
  JoinRanks.cpp)
