pkb_sources(CAPI.cpp LINK MLIRParser)
