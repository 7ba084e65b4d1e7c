pkb_sources(
  KeepOwnParts.cpp
  ListCollectives.cpp
  OrderTiles.cpp
  PullGathers.cpp
  RelayGathers.cpp
  SplitCollectives.cpp
  SumEarly.cpp)
