// RUN: pkb-opt %s --pkb-lower-to-core --pkb-recognize-attention | FileCheck %s

!heads = tensor<2x128x64xbf16>
!scores = tensor<2x128x128xbf16>

// CHECK-LABEL: @plain
// CHECK-NOT: pkb.gemm
// CHECK: %[[Y:.*]], %{{.*}} = pkb.attention {{.*}} scale 1.250000e-01 : tensor<1x2x128x64xbf16>
// CHECK: %[[R:.*]] = pkb.view %[[Y]]
// CHECK: return %[[R]]
func.func @plain(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %s = pkb.gemm %q, %k transposed : !heads, !heads -> !scores
  %scale = arith.constant dense<0.125> : !scores
  %t = arith.mulf %scale, %s : !scores
  %empty = tensor.empty() : !scores
  %p = linalg.softmax dimension(2) ins(%t : !scores) outs(%empty : !scores) -> !scores
  %y = pkb.gemm %p, %v : !scores, !heads -> !heads
  return %y : !heads
}

// A factor after the mask scales that too.
// CHECK-LABEL: @scaled_bias
// CHECK: %[[WIDE:.*]] = arith.extf %arg3
// CHECK: arith.mulf %[[WIDE]]
// CHECK: pkb.attention {{.*}} scale 2.500000e-01 mask(
// CHECK: arith.select
func.func @scaled_bias(%q: !heads, %k: !heads, %v: !heads, %bias: !scores) -> !heads {
  %s = pkb.gemm %q, %k transposed : !heads, !heads -> !scores
  %biased = arith.addf %s, %bias : !scores
  %root = arith.constant dense<4.0> : !scores
  %t = arith.divf %biased, %root : !scores
  %empty = tensor.empty() : !scores
  %p = linalg.softmax dimension(2) ins(%t : !scores) outs(%empty : !scores) -> !scores
  %y = pkb.gemm %p, %v : !scores, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: @over_queries
// CHECK-NOT: pkb.attention
func.func @over_queries(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %s = pkb.gemm %q, %k transposed : !heads, !heads -> !scores
  %empty = tensor.empty() : !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%empty : !scores) -> !scores
  %y = pkb.gemm %p, %v : !scores, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: @negative_factor
// CHECK-NOT: pkb.attention
func.func @negative_factor(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %s = pkb.gemm %q, %k transposed : !heads, !heads -> !scores
  %scale = arith.constant dense<-0.125> : !scores
  %t = arith.mulf %s, %scale : !scores
  %empty = tensor.empty() : !scores
  %p = linalg.softmax dimension(2) ins(%t : !scores) outs(%empty : !scores) -> !scores
  %y = pkb.gemm %p, %v : !scores, !heads -> !heads
  return %y : !heads
}
