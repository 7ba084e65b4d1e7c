pkb_sources(
  KeepOwnParts.cpp
  ListCollectives.cpp
  OrderTiles.cpp
  RelayGathers.cpp
  SplitCollectives.cpp
  SumEarly.cpp)
