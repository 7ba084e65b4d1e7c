pkb_sources(
  KeepOwnParts.cpp
  OrderTiles.cpp
  RelayGathers.cpp
  SplitCollectives.cpp
  SumEarly.cpp)
