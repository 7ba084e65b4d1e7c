pkb_sources(
  JoinRanks.cpp
  Matches.cpp
  Schedule.cpp)
