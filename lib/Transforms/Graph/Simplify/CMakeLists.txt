pkb_sources(
  CheckSupport.cpp
  ChoosePrecision.cpp
  LowerToCore.cpp
  ShardRowWork.cpp
  ShareExchanges.cpp
  Simplify.cpp
  SimplifyLayouts.cpp)
