// What follows a row-parallel layer in tensor-parallel inference, on 4 ranks:
//
//   new_residual = residual + the sum of x over the ranks
//   y = rms_norm(new_residual)
//
// The residual and the weight are the same on all ranks, and say so. That lets
// each rank make a quarter of the new residual and gather the rest, which it
// normalises as it arrives. All of that is one kernel.

!tokens = tensor<256x2048xbf16>

module attributes {pkb.world_size = 4 : i32} {
  func.func @allreduce_rmsnorm(
      %x: !tokens {pkb.name = "x"},
      %residual: !tokens {pkb.name = "residual", pkb.replicated},
      %weight: tensor<2048xbf16> {pkb.name = "weight", pkb.replicated})
      -> (!tokens {pkb.name = "y"}, !tokens {pkb.name = "new_residual"}) {
    %sum = pkb.all_reduce %x : !tokens
    %new_residual = arith.addf %sum, %residual : !tokens
    %y = pkb.rms_norm %new_residual weight %weight epsilon 1.0e-5 : !tokens
    return %y, %new_residual : !tokens, !tokens
  }
}
