// The backward pass of a LayerNorm whose tokens are split over 4 ranks.
//
// One pass over x and dy gives dx and this rank's share of the weight's and the
// bias's gradients. Those sum over all tokens, so they end in an all-reduce. The
// two are small and ready together, and share one exchange.

!tokens = tensor<512x768xbf16>  // this rank's tokens
!features = tensor<768xbf16>

module attributes {pkb.world_size = 4 : i32} {
  func.func @layer_norm_backward(
      %dy: !tokens {pkb.name = "dy"},
      %x: !tokens {pkb.name = "x"},
      %weight: !features {pkb.name = "weight", pkb.replicated})
      -> (!tokens {pkb.name = "dx"},
          !features {pkb.name = "dweight"},
          !features {pkb.name = "dbias"}) {
    // The forward pass saves nothing: the mean and variance are recomputed.
    %dx, %own_dweight, %own_dbias = pkb.layer_norm_backward %dy, %x
        weight %weight epsilon 1.0e-5 : !tokens
    %dweight = pkb.all_reduce %own_dweight : !features
    %dbias = pkb.all_reduce %own_dbias : !features
    return %dx, %dweight, %dbias : !tokens, !features, !features
  }
}
