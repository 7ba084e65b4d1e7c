pkb_sources(
  Calls.cpp
  CudaDevice.cpp
  Program.cpp
  RandomInputs.cpp
  Recording.cpp
  RunMain.cpp
  Safetensors.cpp

  LINK
  pkb_runtime)
