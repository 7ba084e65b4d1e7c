// RUN: pkb-opt %s --split-input-file --verify-diagnostics --mlir-print-op-generic \
// RUN:   | pkb-opt --split-input-file | FileCheck %s

!q = tensor<2x4x16x64xbf16>
!k = tensor<2x2x32x64xbf16>
!mask = tensor<2x1x1x32xi1>
func.func @f(%q: !q, %k: !k, %mask: !mask) -> tensor<2x4x16xf32> {
  // CHECK: %[[Y:.*]], %[[LSE:.*]] = pkb.attention %arg0, %arg1, %arg1 scale 1.250000e-01 causal -3 mask(%arg2 :
  %y, %lse = pkb.attention %q, %k, %k scale 0.125 causal -3 mask(%mask : !mask) : !q, !k
  // CHECK: pkb.attention_backward %arg0, %arg0, %arg1, %arg1 gave %[[Y]], %[[LSE]] scale 1.250000e-01 :
  %dq, %dk, %dv = pkb.attention_backward %q, %q, %k, %k gave %y, %lse scale 0.125 : !q, !k
  return %lse : tensor<2x4x16xf32>
}

// -----

!q = tensor<4x16x64xf16>
func.func @f(%q: !q) {
  // expected-error @below {{expected axes for batches, heads, tokens and a head's size}}
  %y:2 = pkb.attention %q, %q, %q scale 1.0 : !q, !q
  return
}

// -----

!q = tensor<1x1x16x64xf16>
!k = tensor<1x1x16x32xf16>
func.func @f(%q: !q, %k: !k) {
  // expected-error @below {{expected a query and a key of the same type, batches and head size}}
  %y:2 = pkb.attention %q, %k, %k scale 1.0 : !q, !k
  return
}

// -----

!q = tensor<1x4x16x64xf16>
!k = tensor<1x3x16x64xf16>
func.func @f(%q: !q, %k: !k) {
  // expected-error @below {{expected the key's 3 heads to divide the query's 4}}
  %y:2 = pkb.attention %q, %k, %k scale 1.0 : !q, !k
  return
}

// -----

!q = tensor<1x1x16x264xf16>
func.func @f(%q: !q) {
  // expected-error @below {{expected a head size that is a multiple of 8 up to 256, but found 264}}
  %y:2 = pkb.attention %q, %q, %q scale 1.0 : !q, !q
  return
}

// -----

!q = tensor<1x1x16x64xf16>
func.func @f(%q: !q) {
  // expected-error @below {{expected a finite scale above 0}}
  %y:2 = pkb.attention %q, %q, %q scale 0.0 : !q, !q
  return
}

// -----

!q = tensor<1x1x16x64xf16>
func.func @f(%q: !q) {
  // expected-error @below {{expected a causal diagonal from -16 to 16, but found 17}}
  %y:2 = pkb.attention %q, %q, %q scale 1.0 causal 17 : !q, !q
  return
}

// -----

!q = tensor<1x1x16x64xf16>
func.func @f(%q: !q, %mask: tensor<16x16xi1>) {
  // expected-error @below {{expected a mask whose sizes are 1 or those of 'tensor<1x1x16x16xi1>'}}
  %y:2 = pkb.attention %q, %q, %q scale 1.0 mask(%mask : tensor<16x16xi1>) : !q, !q
  return
}

// -----

!q = tensor<1x1x16x64xf16>
func.func @f(%q: !q, %n: tensor<2xi32>) {
  // expected-error @below {{expected a length for each of 1 batches}}
  %y:2 = pkb.attention %q, %q, %q scale 1.0 lengths(%n : tensor<2xi32>) : !q, !q
  return
}

// -----

!q = tensor<1x1x16x64xf16>
func.func @f(%q: !q) {
  // expected-error @below {{expected to be given}}
  %dq = pkb.attend query_grad %q, %q, %q scale 1.0 : !q, !q -> !q
  return
}
