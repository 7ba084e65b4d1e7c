// RUN: pkb-opt %s --pkb-decompose-attention | FileCheck %s

!q = tensor<2x4x16x64xbf16>
!k = tensor<2x2x32x64xbf16>
!lse = tensor<2x4x16xf32>

// CHECK-LABEL: @forward
// CHECK: %[[R:.*]]:2 = pkb.attend output %arg0, %arg1, %arg1 scale {{.*}} causal 16
// CHECK: %[[LSE:.*]] = pkb.view %[[R]]#1 {{.*}} tensor<2x4x16x1xf32> -> tensor<2x4x16xf32>
// CHECK: return %[[R]]#0, %[[LSE]]
func.func @forward(%q: !q, %k: !k) -> (!q, !lse) {
  %y, %lse = pkb.attention %q, %k, %k scale 0.125 causal 16 : !q, !k
  return %y, %lse : !q, !lse
}

// CHECK-LABEL: @backward
// CHECK: %[[SUMS:.*]] = pkb.reduce_axis sum {{.*}} -> tensor<2x4x16x1xf32>
// CHECK: %[[LSE:.*]] = pkb.view %arg4
// CHECK: %[[DQ:.*]] = pkb.attend query_grad %arg1, %arg2, %arg2 given(%arg0, %[[LSE]], %[[SUMS]] :
// CHECK: %[[D:.*]]:2 = pkb.attend key_grads %arg1, %arg2, %arg2 given(%arg0, %[[LSE]], %[[SUMS]] :
// CHECK: return %[[DQ]], %[[D]]#0, %[[D]]#1
func.func @backward(%dy: !q, %q: !q, %k: !k, %y: !q, %lse: !lse) -> (!q, !k, !k) {
  %d:3 = pkb.attention_backward %dy, %q, %k, %k gave %y, %lse scale 0.125 : !q, !k
  return %d#0, %d#1, %d#2 : !q, !k, !k
}
