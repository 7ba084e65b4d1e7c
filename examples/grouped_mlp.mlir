// A SwiGLU MLP for each of 8 experts, on tokens that are sorted by expert. How
// many each expert has is data. The first kernel runs both of the first GEMMs,
// with the activation and the router's scores in their epilogue.

!tokens = tensor<512x256xbf16>
!inner = tensor<512x128xbf16>
!wide = tensor<512x128xf32>
!w_in = tensor<8x128x256xbf16>
!w_out = tensor<8x256x128xbf16>
!sizes = tensor<8xi32>

func.func @grouped_mlp(%x: !tokens {pkb.name = "x"},
                       %sizes: !sizes {pkb.name = "sizes"},
                       %scores: tensor<512xf32> {pkb.name = "scores"},
                       %w_gate: !w_in {pkb.name = "w_gate"},
                       %w_up: !w_in {pkb.name = "w_up"},
                       %w_down: !w_out {pkb.name = "w_down"})
    -> (!tokens {pkb.name = "y"}) {
  %gate = pkb.grouped_gemm %x, %w_gate transposed sizes %sizes
      : !tokens, !w_in, !sizes -> !inner
  %up = pkb.grouped_gemm %x, %w_up transposed sizes %sizes
      : !tokens, !w_in, !sizes -> !inner

  %g = arith.extf %gate : !inner to !wide
  %one = arith.constant dense<1.0> : !wide
  %negated = arith.negf %g : !wide
  %exp = math.exp %negated : !wide
  %denominator = arith.addf %one, %exp : !wide
  %silu = arith.divf %g, %denominator : !wide
  %u = arith.extf %up : !inner to !wide
  %gated = arith.mulf %silu, %u : !wide
  %empty = tensor.empty() : !wide
  %by_row = linalg.broadcast ins(%scores : tensor<512xf32>) outs(%empty : !wide)
      dimensions = [1]
  %scaled = arith.mulf %gated, %by_row : !wide
  %h = arith.truncf %scaled : !wide to !inner

  %y = pkb.grouped_gemm %h, %w_down transposed sizes %sizes
      : !inner, !w_out, !sizes -> !tokens
  return %y : !tokens
}
