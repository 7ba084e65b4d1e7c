// DEFINE: %{phases} = pkb-opt %s --pkb-decompose-norms --pkb-split-collectives --pkb-stage-operands
// DEFINE: %{only} = --implicit-check-not=pkb.kernel --implicit-check-not=pkb.phase
// RUN: %{phases} --pkb-form-phases --pkb-form-kernels \
// RUN:   | FileCheck %s %{only} --check-prefixes=CHECK,FUSED
// RUN: %{phases} --pkb-form-phases=fuse=false --pkb-form-kernels=fuse=false \
// RUN:   | FileCheck %s %{only} --check-prefixes=CHECK,APART

!t = tensor<8x8xbf16>
!part = tensor<4x8xbf16>
!long = tensor<8x2048xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // Only what leaves a kernel is among its results.
  // CHECK-LABEL: @phases_round_a_gemm
  // FUSED: %[[Y:.*]] = pkb.kernel -> tensor<8x8xbf16> {
  // APART: pkb.kernel -> !pkb.channel
  // CHECK:   pkb.phase rows
  // APART: pkb.kernel -> !pkb.channel
  // CHECK:   pkb.phase gemm
  // APART: %[[Y:.*]] = pkb.kernel -> tensor<8x8xbf16> {
  // CHECK:   pkb.phase rows
  // CHECK: return %[[Y]]
  func.func @phases_round_a_gemm(%x: !t) -> !t {
    %before = pkb.rms_norm %x epsilon 1.0e-5 : !t
    %h = pkb.gemm %before, %x : !t, !t -> !t
    %y = pkb.rms_norm %h epsilon 1.0e-5 : !t
    return %y : !t
  }

  // CHECK-LABEL: @two_gemms
  // CHECK: %[[CHANNEL:.*]] = pkb.kernel -> !pkb.channel<tensor<8x8xbf16>> {
  // CHECK:   pkb.phase gemm
  // CHECK: pkb.kernel
  // CHECK:   pkb.phase gemm
  // CHECK:     pkb.receive %[[CHANNEL]]
  func.func @two_gemms(%x: !t, %long: !long) -> !t {
    %h = pkb.gemm %long, %long transposed : !long, !long -> !t
    %y = pkb.gemm %h, %x : !t, !t -> !t
    return %y : !t
  }

  // CHECK-LABEL: @small_gemms
  // CHECK: pkb.kernel
  // CHECK:   pkb.phase gemm
  // APART: pkb.kernel
  // CHECK:   pkb.phase gemm
  func.func @small_gemms(%x: !t) -> !t {
    %h = pkb.gemm %x, %x : !t, !t -> !t
    %y = pkb.gemm %h, %x : !t, !t -> !t
    return %y : !t
  }

  // The gather goes with the GEMM that receives it.
  // CHECK-LABEL: @gather_between_gemms
  // CHECK: pkb.kernel
  // CHECK:   pkb.phase gemm
  // APART: pkb.kernel
  // APART:   pkb.phase map
  // CHECK:     pkb.send %{{.*}} split
  // APART:   pkb.phase map
  // CHECK: pkb.kernel
  // CHECK:   pkb.phase rows
  // APART: pkb.kernel
  // APART:   pkb.phase map
  // CHECK:     pkb.send %{{.*}} concat
  // APART:   pkb.phase map
  // APART: pkb.kernel
  // CHECK:   pkb.phase gemm
  func.func @gather_between_gemms(%x: !t, %long: !long) -> !t {
    %h = pkb.gemm %long, %long transposed : !long, !long -> !t
    %part = pkb.reduce_scatter %h axis 0 : !t -> !part
    %normed = pkb.rms_norm %part epsilon 1.0e-5 : !part
    %whole = pkb.all_gather %normed axis 0 : !part -> !t
    %y = pkb.gemm %whole, %x : !t, !t -> !t
    return %y : !t
  }

  // Even without fusion, both halves of a collective are one kernel.
  // CHECK-LABEL: @collective
  // CHECK: pkb.kernel
  // CHECK-COUNT-2: pkb.phase map
  func.func @collective(%x: !t) -> !t {
    %sum = pkb.all_reduce %x : !t
    return %sum : !t
  }

  // Neither kernel needs a flag.
  // CHECK-LABEL: @two_stages
  // CHECK: pkb.kernel
  // CHECK:   pkb.phase map
  // CHECK: pkb.kernel
  // CHECK:   pkb.phase columns
  func.func @two_stages(%x: tensor<262144x8xf32>) -> tensor<1x8xf32> {
    %parts = pkb.reduce_axis sum %x axis 0 chunk 65536
        : tensor<262144x8xf32> -> tensor<4x8xf32>
    %sum = pkb.reduce_axis sum %parts axis 0 : tensor<4x8xf32> -> tensor<1x8xf32>
    return %sum : tensor<1x8xf32>
  }
}
