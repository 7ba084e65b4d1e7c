// RUN: pkb-opt %s --pkb-form-phases | FileCheck %s

!t = tensor<8x8xbf16>

// CHECK-LABEL: @anchors
// CHECK-SAME: (%[[X:.*]]: tensor<8x8xbf16>)
// CHECK-NEXT: %[[CHANNEL:.*]] = pkb.phase gemm -> !pkb.channel<tensor<8x8xbf16>> {
// CHECK-NEXT:   %[[H:.*]] = pkb.gemm %[[X]], %[[X]]
// CHECK-NEXT:   %[[ACTIVE:.*]] = math.tanh %[[H]]
// CHECK-NEXT:   %[[SENT:.*]] = pkb.send %[[ACTIVE]] local
// CHECK-NEXT:   pkb.yield %[[SENT]]
// CHECK-NEXT: }
// CHECK-NEXT: %[[Y:.*]] = pkb.phase rows -> tensor<8x8xbf16> {
// CHECK-NEXT:   %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
// CHECK-NEXT:   %[[NORM:.*]] = pkb.rms_norm %[[STORED]]
// CHECK-NEXT:   pkb.yield %[[NORM]]
// CHECK-NEXT: }
// CHECK-NEXT: return %[[Y]]
func.func @anchors(%x: !t) -> !t {
  %h = pkb.gemm %x, %x : !t, !t -> !t
  %active = math.tanh %h : !t
  %channel = pkb.send %active local : !t -> <!t>
  %stored = pkb.receive %channel : !t
  %y = pkb.rms_norm %stored epsilon 1.0e-5 : !t
  return %y : !t
}

// Phases keep the order of their roots, and each has its own copy of `exp`.
// CHECK-LABEL: @shared_ops
// CHECK-NEXT: %[[A:.*]] = pkb.phase map
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   math.sin
// CHECK:      %[[B:.*]] = pkb.phase map
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   math.cos
// CHECK:      return %[[B]], %[[A]]
func.func @shared_ops(%x: !t) -> (!t, !t) {
  %shared = math.exp %x : !t
  %a = math.sin %shared : !t
  %b = math.cos %shared : !t
  return %b, %a : !t, !t
}

// CHECK-LABEL: @one_root_with_three_sinks
// CHECK-NEXT: %[[PHASE:.*]]:3 = pkb.phase gemm
// CHECK-NEXT:   %[[H:.*]] = pkb.gemm
// CHECK-NEXT:   %[[SENT:.*]] = pkb.send %[[H]] local
// CHECK-NEXT:   pkb.yield %[[SENT]], %[[H]], %[[H]]
// CHECK:        pkb.receive %[[PHASE]]#0
// CHECK:      return %[[PHASE]]#1, %[[PHASE]]#2,
func.func @one_root_with_three_sinks(%x: !t) -> (!t, !t, !t) {
  %h = pkb.gemm %x, %x : !t, !t -> !t
  %channel = pkb.send %h local : !t -> <!t>
  %stored = pkb.receive %channel : !t
  return %h, %h, %stored : !t, !t, !t
}

// An argument is copied where it is first needed.
// CHECK-LABEL: @returned_argument
// CHECK-SAME: (%[[X:.*]]: tensor<8x8xbf16>)
// CHECK:        math.exp
// CHECK:      %[[COPY:.*]] = pkb.phase map
// CHECK-NEXT:   pkb.yield %[[X]]
// CHECK:      return %[[COPY]],
func.func @returned_argument(%x: !t) -> (!t, !t) {
  %y = math.exp %x : !t
  return %x, %y : !t, !t
}
