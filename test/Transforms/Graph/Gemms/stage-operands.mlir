// RUN: pkb-opt %s --split-input-file --pkb-stage-operands | FileCheck %s

!wide = tensor<32x96xbf16>
!m = tensor<32x32xbf16>

// Only the slice that starts off 16 bytes is copied.
// CHECK-LABEL: @slices
// CHECK: %[[ALIGNED:.*]] = pkb.view %arg0 offsets [0, 8]
// CHECK: %[[ODD:.*]] = pkb.view %arg0 offsets [0, 3]
// CHECK: %[[CHANNEL:.*]] = pkb.send %[[ODD]] local
// CHECK: %[[COPY:.*]] = pkb.receive %[[CHANNEL]]
// CHECK: pkb.gemm %[[ALIGNED]], %[[COPY]]
func.func @slices(%x: !wide) -> !m {
  %a = pkb.view %x offsets [0, 8] axes [0, 1] steps [1, 1] : !wide -> !m
  %b = pkb.view %x offsets [0, 3] axes [0, 1] steps [1, 1] : !wide -> !m
  %y = pkb.gemm %a, %b : !m, !m -> !m
  return %y : !m
}

// -----

!wide = tensor<32x96xbf16>
!m = tensor<32x32xbf16>

// CHECK-LABEL: @one_copy_under_all_views
// CHECK: %[[H:.*]] = math.exp
// CHECK: %[[CHANNEL:.*]] = pkb.send %[[H]] local
// CHECK: %[[COPY:.*]] = pkb.receive %[[CHANNEL]]
// CHECK-NEXT: %[[A:.*]] = pkb.view %[[COPY]] offsets [0, 0]
// CHECK-NEXT: %[[B:.*]] = pkb.view %[[COPY]] offsets [0, 32]
// CHECK-NEXT: pkb.gemm %[[A]], %[[B]]
// CHECK-NEXT: pkb.take %[[COPY]][%arg1]
func.func @one_copy_under_all_views(%x: !wide, %i: tensor<32x32xi32>) -> (!m, !m) {
  %h = math.exp %x : !wide
  %a = pkb.view %h offsets [0, 0] axes [0, 1] steps [1, 1] : !wide -> !m
  %b = pkb.view %h offsets [0, 32] axes [0, 1] steps [1, 1] : !wide -> !m
  %y = pkb.gemm %a, %b : !m, !m -> !m
  %t = pkb.take %h[%i] axis 1 : !wide, tensor<32x32xi32> -> !m
  return %y, %t : !m, !m
}

// -----

!m = tensor<32x32xbf16>

// Heads are merged as they are read, from a copy in that order.
// CHECK-LABEL: @merged_heads
// CHECK: %[[ROWS:.*]] = pkb.view %arg0
// CHECK: %[[CHANNEL:.*]] = pkb.send %[[ROWS]] local
// CHECK: %[[COPY:.*]] = pkb.receive %[[CHANNEL]]
// CHECK-NEXT: %[[MERGED:.*]] = pkb.reshape %[[COPY]]
// CHECK-NEXT: pkb.gemm %[[MERGED]], %arg1
func.func @merged_heads(%heads: tensor<4x32x8xbf16>, %w: !m) -> !m {
  %rows = pkb.view %heads offsets [0, 0, 0] axes [1, 0, 2] steps [1, 1, 1]
      : tensor<4x32x8xbf16> -> tensor<32x4x8xbf16>
  %x = pkb.reshape %rows : tensor<32x4x8xbf16> -> !m
  %y = pkb.gemm %x, %w : !m, !m -> !m
  return %y : !m
}

// -----

// Without TMA any strides will do.
// CHECK-LABEL: @f32
// CHECK-NOT: pkb.send
func.func @f32(%x: tensor<9x21xf32>) -> tensor<7x7xf32> {
  %a = pkb.view %x offsets [1, 1] axes [0, 1] steps [1, 3] : tensor<9x21xf32> -> tensor<7x7xf32>
  %y = pkb.gemm %a, %a : tensor<7x7xf32>, tensor<7x7xf32> -> tensor<7x7xf32>
  return %y : tensor<7x7xf32>
}

// -----

!m = tensor<512x512xf32>

// CHECK-LABEL: @large_f32
// CHECK: %[[TURNED:.*]] = pkb.view %arg0 offsets [0, 0] axes [1, 0]
// CHECK: %[[CHANNEL:.*]] = pkb.send %[[TURNED]] local
// CHECK: %[[COPY:.*]] = pkb.receive %[[CHANNEL]]
// CHECK: pkb.gemm %[[COPY]] transposed, %arg1 :
// CHECK: pkb.gemm %[[COPY]] transposed, %[[COPY]] :
func.func @large_f32(%a: !m, %b: !m) -> (!m, !m) {
  %y = pkb.gemm %a, %b : !m, !m -> !m
  %z = pkb.gemm %a, %a transposed : !m, !m -> !m
  return %y, %z : !m, !m
}

// -----

!m = tensor<10x10xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @padded_and_reshaped
  // CHECK: %[[FIRST:.*]] = pkb.receive
  // CHECK: %[[SECOND:.*]] = pkb.receive
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[SECOND]] local
  // CHECK: %[[COPY:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: pkb.gemm %[[FIRST]], %[[COPY]]
  // CHECK: arith.negf %[[SECOND]]
  func.func @padded_and_reshaped(%x: tensor<5x10xbf16>) -> (!m, tensor<100xbf16>) {
    %c = pkb.send %x concat 0 via peer {id = 0, kind = "all_gather"} : tensor<5x10xbf16> -> <!m>
    %a = pkb.receive %c : !m
    %d = pkb.send %x concat 0 via peer {id = 1, kind = "all_gather"} : tensor<5x10xbf16> -> <!m>
    %b = pkb.receive %d : !m
    %y = pkb.gemm %a, %b : !m, !m -> !m
    %n = arith.negf %b : !m
    %flat = pkb.reshape %n : !m -> tensor<100xbf16>
    return %y, %flat : !m, tensor<100xbf16>
  }
}

// -----

!m = tensor<8x8xbf16>

// CHECK-LABEL: @shared_term
// CHECK: %[[P:.*]] = pkb.gemm %arg0, %arg0 :
// CHECK: %[[TWIN:.*]] = pkb.gemm %arg0, %arg0 :
// CHECK: %[[Y:.*]] = pkb.gemm %arg0, %arg1 plus %[[TWIN]]
// CHECK: return %[[P]], %[[Y]]
func.func @shared_term(%a: !m, %b: !m) -> (!m, !m) {
  %p = pkb.gemm %a, %a : !m, !m -> !m
  %y = pkb.gemm %a, %b plus %p : !m, !m -> !m
  return %p, %y : !m, !m
}
