// RUN: pkb-opt %s --pkb-choose-precision | FileCheck %s --implicit-check-not=precise

!f32 = tensor<8xf32>
!bf16 = tensor<8xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // A square root is already rounded correctly.
  // CHECK-LABEL: @reaches_a_result
  // CHECK: math.exp %{{.*}} {precise}
  // CHECK: math.tanh %{{.*}} {precise}
  func.func @reaches_a_result(%x: !f32) -> !f32 {
    %exp = math.exp %x : !f32
    %sum = pkb.all_reduce %exp : !f32
    %root = math.sqrt %sum : !f32
    %y = math.tanh %root : !f32
    return %y : !f32
  }

  // An f64 function needs no mark, and rounding to a whole number is exact.
  // CHECK-LABEL: @through_core_ops
  // CHECK: math.log1p %{{.*}} {precise}
  func.func @through_core_ops(%x: !f32) -> tensor<1xf64> {
    %whole = math.floor %x : !f32
    %log = math.log1p %whole : !f32
    %half = pkb.view %log offsets [0] axes [0] steps [2] : !f32 -> tensor<4xf32>
    %sum = pkb.reduce_axis sum %half axis 0 : tensor<4xf32> -> tensor<1xf32>
    %sent = pkb.broadcast %sum root 0 : tensor<1xf32>
    %wide = arith.extf %sent : tensor<1xf32> to tensor<1xf64>
    %y = math.exp %wide : tensor<1xf64>
    return %y : tensor<1xf64>
  }

  // CHECK-LABEL: @rounded_on_the_way
  func.func @rounded_on_the_way(%x: !f32) -> (!bf16, !f32) {
    %exp = math.exp %x : !f32
    %narrow = arith.truncf %exp : !f32 to !bf16
    %sine = math.sin %narrow : !bf16
    %wide = arith.extf %sine : !bf16 to !f32
    return %narrow, %wide : !bf16, !f32
  }
}
