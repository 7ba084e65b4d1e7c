// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s

!h = tensor<2x16x8192x128xbf16>

// CHECK-LABEL: @long
// CHECK: pkb.phase attention {{.*}} step = array<i64: 128, 128>, tile = array<i64: 128, 128>
// CHECK: pkb.phase attention {{.*}} step = array<i64: 128, 128>, tile = array<i64: 128, 128>
func.func @long(%h: !h) -> !h {
  %y, %lse = pkb.attention %h, %h, %h scale 0.125 : !h, !h
  %d:3 = pkb.attention_backward %h, %h, %h, %h gave %y, %lse scale 0.125 : !h, !h
  return %d#0 : !h
}

// -----

!h = tensor<2x16x8192x256xbf16>

// Two sums as wide as the head would take all of a thread's registers.
// CHECK-LABEL: @wide
// CHECK: pkb.phase attention {{.*}} stages = 2 : i64, step = array<i64: 64, 64>, tile = array<i64: 64, 128>
func.func @wide(%h: !h, %lse: tensor<2x16x8192xf32>) -> !h {
  %d:3 = pkb.attention_backward %h, %h, %h, %h gave %h, %lse scale 0.125 : !h, !h
  return %d#1 : !h
}

// -----

!h = tensor<1x8x1024x80xf16>

// Tall tiles would leave half the SMs idle.
// CHECK-LABEL: @few
// CHECK: pkb.phase attention {{.*}} tile = array<i64: 64, 128>
func.func @few(%h: !h) -> !h {
  %y, %lse = pkb.attention %h, %h, %h scale 0.125 : !h, !h
  return %y : !h
}
