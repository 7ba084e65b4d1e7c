pkb_sources(
  AddStamps.cpp
  Budget.cpp
  PlanWorkspace.cpp
  SetTarget.cpp)
