// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s

!m = tensor<256x256xbf16>
!batch = tensor<512x256x256xbf16>

// Small tiles keep the SMs busy, unless the batches do.
// CHECK-LABEL: @batches
// CHECK: pkb.phase gemm {{.*}} tile = array<i64: 64, 64>
// CHECK: pkb.phase gemm {{.*}} stages = 4 : i64, tile = array<i64: 128, 256>
func.func @batches(%one: !m, %many: !batch) -> (!m, !batch) {
  %a = pkb.gemm %one, %one : !m, !m -> !m
  %b = pkb.gemm %many, %many : !batch, !batch -> !batch
  return %a, %b : !m, !batch
}

// -----

!m = tensor<8192x8192xbf16>

// The terms of a sum share the accumulators and the stages.
// CHECK-LABEL: @sum
// CHECK: pkb.phase gemm {{.*}} stages = 4 : i64, tile = array<i64: 128, 256>
func.func @sum(%a: !m, %b: !m, %c: !m, %d: !m) -> !m {
  %p = pkb.gemm %a, %b : !m, !m -> !m
  %q = pkb.gemm %c, %d : !m, !m -> !m
  %y = arith.addf %p, %q : !m
  return %y : !m
}

// -----

!m = tensor<8192x8192xbf16>

// Operands that lie the other way round need stages of their own.
// CHECK-LABEL: @mixed_sum
// CHECK: pkb.phase gemm {{.*}} stages = 3 : i64, tile = array<i64: 128, 128>
func.func @mixed_sum(%a: !m, %b: !m, %c: !m, %d: !m) -> !m {
  %p = pkb.gemm %a, %b : !m, !m -> !m
  %q = pkb.gemm %c transposed, %d transposed : !m, !m -> !m
  %y = arith.addf %p, %q : !m
  return %y : !m
}

// -----

!single = tensor<4096x4096xf32>
!double = tensor<4096x4096xf64>

// CHECK-LABEL: @dots
// CHECK: pkb.phase dot {{.*}} step = array<i64: 128, 128>, tile = array<i64: 128, 128>, vector = 4 : i64, warps = array<i64: 4, 2>
// CHECK: pkb.phase dot {{.*}} tile = array<i64: 128, 64>, vector = 2
func.func @dots(%x: !single, %y: !double) -> (!single, !double) {
  %a = pkb.gemm %x, %x : !single, !single -> !single
  %b = pkb.gemm %y, %y : !double, !double -> !double
  return %a, %b : !single, !double
}
