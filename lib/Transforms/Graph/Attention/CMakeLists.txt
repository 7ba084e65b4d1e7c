pkb_sources(
  ChooseAttentionTiles.cpp
  DecomposeAttention.cpp
  Masks.cpp
  RecognizeAttention.cpp
  SpreadAttention.cpp)
