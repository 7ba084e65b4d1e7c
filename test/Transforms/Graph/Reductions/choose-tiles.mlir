// DEFINE: %{kernels} = pkb-opt %s --pkb-split-collectives --pkb-cut-values --pkb-form-phases \
// DEFINE:   --pkb-form-kernels --pkb-relay-gathers
// RUN: %{kernels} --pkb-choose-tiles | FileCheck %s --check-prefixes=CHECK,WHOLE
// RUN: %{kernels} --pkb-choose-tiles=machine=h100-shared | FileCheck %s --check-prefixes=CHECK,SHARED
// RUN: not pkb-opt %s --pkb-choose-tiles=machine=abacus 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: unknown machine 'abacus'; expected 'h100-nvlink' or 'h100-shared'

!large = tensor<4096x4096xbf16>
!small = tensor<704x704xbf16>

module attributes {pkb.world_size = 8 : i32} {
  // The largest tile, and as many stages of 48 KiB as fit.
  // CHECK-LABEL: @large_gemm
  // CHECK: pkb.phase gemm {{.*}} {stages = 4 : i64, tile = array<i64: 128, 256>}
  func.func @large_gemm(%x: !large, %w: !large) -> !large {
    %y = pkb.gemm %x, %w : !large, !large -> !large
    return %y : !large
  }

  // Two products share the accumulators.
  // CHECK-LABEL: @two_products
  // CHECK: pkb.phase gemm {{.*}} tile = array<i64: 128, 128>
  func.func @two_products(%x: !large, %gate: !large, %up: !large) -> !large {
    %a = pkb.gemm %x, %gate : !large, !large -> !large
    %b = pkb.gemm %x, %up : !large, !large -> !large
    %y = arith.mulf %a, %b : !large
    return %y : !large
  }

  // Small tiles keep 132 SMs busy. With an eighth of them there is no need.
  // CHECK-LABEL: @small_gemm
  // WHOLE: pkb.phase gemm {{.*}} tile = array<i64: 64, 64>
  // SHARED: pkb.phase gemm {{.*}} tile = array<i64: 128,
  func.func @small_gemm(%x: !small, %w: !small) -> !small {
    %y = pkb.gemm %x, %w : !small, !small -> !small
    return %y : !small
  }

  // A norm runs on the GEMM's eight warps. No row is split between warps or items.
  // CHECK-LABEL: @norm_beside_gemm
  // CHECK: pkb.phase rows {{.*}} tile = array<i64: {{[0-9]+}}, 4096>, warps = array<i64: 8, 1>
  func.func @norm_beside_gemm(%x: !large, %w: !large) -> !large {
    %norm = pkb.rms_norm %x epsilon 1.0e-5 : !large
    %y = pkb.gemm %norm, %w : !large, !large -> !large
    return %y : !large
  }

  // The order of a row's sum follows its lanes and step, so only its length may decide those.
  // CHECK-LABEL: @rows_of_one_length
  // CHECK: pkb.phase rows {{.*}} {lanes = array<i64: 1, 32>, step = array<i64: {{[0-9]+}}, [[#STEP:]]>
  // CHECK: pkb.phase rows {{.*}} {lanes = array<i64: 1, 32>, step = array<i64: {{[0-9]+}}, [[#STEP]]>
  func.func @rows_of_one_length(%x: !large, %row: tensor<4096xbf16>) -> (!large, tensor<4096xbf16>) {
    %sum = pkb.all_reduce %row : tensor<4096xbf16>
    %a = pkb.rms_norm %x epsilon 1.0e-5 : !large
    %b = pkb.rms_norm %sum epsilon 1.0e-5 : tensor<4096xbf16>
    return %a, %b : !large, tensor<4096xbf16>
  }

  // Threads spread along whichever axis has the elements.
  // CHECK-LABEL: @wide_and_narrow
  // CHECK: pkb.phase map {{.*}} {lanes = array<i64: 1, 32>, {{.*}} warps = array<i64: 1, {{[0-9]+}}>
  // CHECK: pkb.phase map {{.*}} {lanes = array<i64: 32, 1>, {{.*}} warps = array<i64: {{[0-9]+}}, 1>
  func.func @wide_and_narrow(%wide: tensor<65536xf32>, %narrow: tensor<8192x8xf32>)
      -> (tensor<65536xf32>, tensor<8192x8xf32>) {
    return %wide, %narrow : tensor<65536xf32>, tensor<8192x8xf32>
  }
}
