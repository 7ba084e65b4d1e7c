// One step of Adam whose state is split over 4 ranks, as in ZeRO:
//
//   g = the mean of the ranks' gradients
//   m = 0.9 m + 0.1 g
//   v = 0.999 v + 0.001 g^2
//   master = master - step_size * m / (sqrt(v) + 1e-8)
//
// Each rank updates a quarter of the parameters in f32, and every rank gets all
// of them back in bf16.

!all = tensor<262144xbf16>
!shard = tensor<65536xbf16>
!state = tensor<65536xf32>

module attributes {pkb.world_size = 4 : i32} {
  func.func @sharded_adam(
      %gradient: !all {pkb.name = "gradient"},
      %master: !state {pkb.name = "master"},
      %m: !state {pkb.name = "m"},
      %v: !state {pkb.name = "v"},
      // The learning rate with the bias corrections, which change at every step.
      %step_size: tensor<f32> {pkb.name = "step_size", pkb.replicated})
      -> (!all {pkb.name = "parameters"}, !state {pkb.name = "new_master"},
          !state {pkb.name = "new_m"}, !state {pkb.name = "new_v"}) {
    %mean = pkb.reduce_scatter %gradient axis 0 by mean : !all -> !shard
    %g = arith.extf %mean : !shard to !state

    %beta1 = arith.constant dense<0.9> : !state
    %rest1 = arith.constant dense<0.1> : !state
    %m_kept = arith.mulf %beta1, %m : !state
    %m_added = arith.mulf %rest1, %g : !state
    %new_m = arith.addf %m_kept, %m_added : !state

    // In training v is never negative, but a check fills it with random values.
    %v_size = math.absf %v : !state
    %beta2 = arith.constant dense<0.999> : !state
    %rest2 = arith.constant dense<0.001> : !state
    %g_squared = arith.mulf %g, %g : !state
    %v_kept = arith.mulf %beta2, %v_size : !state
    %v_added = arith.mulf %rest2, %g_squared : !state
    %new_v = arith.addf %v_kept, %v_added : !state

    %epsilon = arith.constant dense<1.0e-8> : !state
    %root = math.sqrt %new_v : !state
    %denominator = arith.addf %root, %epsilon : !state
    %direction = arith.divf %new_m, %denominator : !state
    %empty = tensor.empty() : !state
    %step_sizes = linalg.broadcast ins(%step_size : tensor<f32>)
        outs(%empty : !state) dimensions = [0]
    %step = arith.mulf %step_sizes, %direction : !state
    %new_master = arith.subf %master, %step : !state

    %updated = arith.truncf %new_master : !state to !shard
    %parameters = pkb.all_gather %updated axis 0 : !shard -> !all
    return %parameters, %new_master, %new_m, %new_v : !all, !state, !state, !state
  }
}
