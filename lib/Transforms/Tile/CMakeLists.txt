pkb_sources(
  Budget.cpp
  PlanWorkspace.cpp
  SetTarget.cpp)
