// RUN: pkb-opt %s --pkb-spread-attention | FileCheck %s

!query = tensor<1x8x1x64xbf16>
!short = tensor<1x2x256x64xbf16>
!long = tensor<1x2x4096x64xbf16>

// CHECK-LABEL: @shared_keys
// CHECK: pkb.attention {{.*}} : tensor<1x2x4x64xbf16>, tensor<1x2x256x64xbf16>
func.func @shared_keys(%q: !query, %k: !short, %v: !short) -> !query {
  %y, %lse = pkb.attention %q, %k, %v scale 0.125 : !query, !short
  return %y : !query
}

// CHECK-LABEL: @many_keys
// CHECK: pkb.attention {{.*}} : tensor<32x1x4x64xbf16>, tensor<32x1x256x64xbf16>
// CHECK: math.exp
func.func @many_keys(%q: !query, %k: !long, %v: !long) -> !query {
  %y, %lse = pkb.attention %q, %k, %v scale 0.125 : !query, !long
  return %y : !query
}

// CHECK-LABEL: @causal
// CHECK: pkb.attention {{.*}} : tensor<1x8x1x64xbf16>, tensor<1x2x4096x64xbf16>
func.func @causal(%q: !query, %k: !long, %v: !long) -> !query {
  %y, %lse = pkb.attention %q, %k, %v scale 0.125 causal 100 : !query, !long
  return %y : !query
}
