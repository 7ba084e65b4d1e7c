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

  // CHECK-LABEL: @rounded_on_the_way
  func.func @rounded_on_the_way(%x: !f32) -> (!bf16, !f32) {
    %exp = math.exp %x : !f32
    %narrow = arith.truncf %exp : !f32 to !bf16
    %sine = math.sin %narrow : !bf16
    %wide = arith.extf %sine : !bf16 to !f32
    return %narrow, %wide : !bf16, !f32
  }
}
