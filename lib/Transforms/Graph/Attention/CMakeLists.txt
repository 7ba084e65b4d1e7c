pkb_sources(
  ChooseAttentionTiles.cpp
  DecomposeAttention.cpp
  RecognizeAttention.cpp)
