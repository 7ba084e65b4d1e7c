// The exchanges of Ulysses sequence parallelism, on 4 ranks.
//
// There are 8 heads of 64 features, and 512 tokens. A rank starts and ends with
// all heads of its own tokens. Attention mixes the tokens of a head, so in
// between it has all tokens of its own heads. Here the mixing is attention's
// last product, of the probabilities and the values.

!own_tokens = tensor<8x128x64xbf16>  // [heads, tokens, features]
!own_heads = tensor<2x512x64xbf16>
!mixing = tensor<2x512x512xbf16>     // [heads, queries, keys]

module attributes {pkb.world_size = 4 : i32} {
  func.func @ulysses(
      %values: !own_tokens {pkb.name = "values"},
      %probabilities: !mixing {pkb.name = "probabilities"})
      -> (!own_tokens {pkb.name = "y"}) {
    %by_head = pkb.all_to_all %values split 0 concat 1 : !own_tokens -> !own_heads
    %mixed = pkb.gemm %probabilities, %by_head : !mixing, !own_heads -> !own_heads
    %y = pkb.all_to_all %mixed split 1 concat 0 : !own_heads -> !own_tokens
    return %y : !own_tokens
  }
}
