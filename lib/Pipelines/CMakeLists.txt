pkb_sources(Pipelines.cpp Plans.cpp LINK MLIRTransforms)
