// RUN: pkb-opt %s --split-input-file --pkb-form-phases | FileCheck %s
// RUN: pkb-opt %s --split-input-file --pkb-form-phases=fuse=false \
// RUN:   | FileCheck %s --check-prefix=APART

!half = tensor<64x64xbf16>

// CHECK-LABEL: @epilogue_with_two_roots
// CHECK-NEXT: %[[P:.+]]:2 = pkb.phase gemm
// CHECK-COUNT-2: pkb.gemm
// CHECK-NOT: pkb.phase
// CHECK: return %[[P]]#0, %[[P]]#1

// APART-LABEL: @epilogue_with_two_roots
// APART-COUNT-2: pkb.phase gemm
// APART: pkb.phase map
func.func @epilogue_with_two_roots(%x: !half, %u: !half, %v: !half)
    -> (!half, !half) {
  %a = pkb.gemm %x, %u : !half, !half -> !half
  %b = pkb.gemm %x, %v : !half, !half -> !half
  %y = arith.mulf %a, %b : !half
  return %y, %a : !half, !half
}

// -----

!half = tensor<64x64xbf16>
!wide = tensor<64x64xf32>
!column = tensor<64x1xf32>

// The product is stored once, in 16 bits, and the row's result stays in registers.
// CHECK-LABEL: @norm_after_gemm
// CHECK-NEXT: %[[H:.+]] = pkb.phase gemm -> !pkb.channel<tensor<64x64xbf16>> {
// CHECK: pkb.phase rows -> tensor<64x64xf32>, tensor<64xf32>
// CHECK-SAME: frames = [array<i64: 0, 1>, array<i64: 0, -1>]
// CHECK-NEXT: pkb.receive %[[H]]
// CHECK-NOT: pkb.phase
// CHECK: return
func.func @norm_after_gemm(%x: !half, %w: !half) -> (!wide, tensor<64xf32>) {
  %h = pkb.gemm %x, %w : !half, !half -> !half
  %f = arith.extf %h : !half to !wide
  %squares = arith.mulf %f, %f : !wide
  %sum = pkb.reduce_axis sum %squares axis 1 : !wide -> !column
  %back = pkb.view %sum offsets [0, 0] axes [0, -1] steps [1, 0] : !column -> !wide
  %y = arith.divf %f, %back : !wide
  %flat = pkb.view %sum offsets [0, 0] axes [0] steps [1] : !column -> tensor<64xf32>
  return %y, %flat : !wide, tensor<64xf32>
}

// -----

!wide = tensor<64x64xf32>

// A row's result that is read along the columns is in another item's tile.
// CHECK-LABEL: @sliced_anchor
// CHECK-NEXT: %[[SUMS:.+]] = pkb.phase rows -> !pkb.channel<tensor<64x1xf32>>
// CHECK: pkb.phase map -> tensor<32xf32>
// CHECK-NEXT: pkb.receive %[[SUMS]]
// CHECK-NEXT: pkb.view
func.func @sliced_anchor(%x: !wide) -> tensor<32xf32> {
  %sum = pkb.reduce_axis sum %x axis 1 : !wide -> tensor<64x1xf32>
  %odd = pkb.view %sum offsets [1, 0] axes [0] steps [2]
      : tensor<64x1xf32> -> tensor<32xf32>
  return %odd : tensor<32xf32>
}

// -----

!wide = tensor<256x64xf32>
!parts = tensor<4x64xf32>
!row = tensor<1x64xf32>

// Reductions both ways read their input once, and the second stages share too.
// CHECK-LABEL: @both_ways
// CHECK-NEXT: pkb.phase rows
// CHECK-COUNT-3: pkb.reduce_axis
// CHECK: pkb.phase columns
// CHECK-COUNT-2: pkb.reduce_axis
// CHECK-NOT: pkb.phase
// CHECK: return
func.func @both_ways(%x: !wide) -> (tensor<256x1xf32>, !row, !row) {
  %rows = pkb.reduce_axis sum %x axis 1 : !wide -> tensor<256x1xf32>
  %a = pkb.reduce_axis sum %x axis 0 chunk 64 : !wide -> !parts
  %b = pkb.reduce_axis max %x axis 0 chunk 64 : !wide -> !parts
  %sum = pkb.reduce_axis sum %a axis 0 : !parts -> !row
  %max = pkb.reduce_axis max %b axis 0 : !parts -> !row
  return %rows, %sum, %max : tensor<256x1xf32>, !row, !row
}

// -----

!t = tensor<64x64xf32>

// CHECK-LABEL: @cheap_value_is_computed_again
// CHECK-NEXT: pkb.phase map
// CHECK-NOT: pkb.send
// CHECK: return
func.func @cheap_value_is_computed_again(%x: !t, %y: !t) -> !t {
  %sum = arith.addf %x, %y : !t
  %turned = pkb.view %sum offsets [0, 0] axes [1, 0] steps [1, 1] : !t -> !t
  %z = arith.mulf %sum, %turned : !t
  return %z : !t
}

// CHECK-LABEL: @costly_value_is_stored
// CHECK-NEXT: %[[SUM:.+]] = pkb.phase map -> !pkb.channel
// CHECK-COUNT-3: arith.addf
// CHECK: pkb.phase map
// CHECK-NEXT: pkb.receive %[[SUM]]
// CHECK-NOT: arith.addf
// CHECK: return
func.func @costly_value_is_stored(%a: !t, %b: !t, %c: !t, %d: !t) -> !t {
  %0 = arith.addf %a, %b : !t
  %1 = arith.addf %0, %c : !t
  %sum = arith.addf %1, %d : !t
  %turned = pkb.view %sum offsets [0, 0] axes [1, 0] steps [1, 1] : !t -> !t
  %z = arith.mulf %sum, %turned : !t
  return %z : !t
}

// CHECK-LABEL: @reshape_of_a_transpose
// CHECK-NEXT: %[[TURNED:.+]] = pkb.phase map -> !pkb.channel<tensor<64x64xf32>>
// CHECK: pkb.receive %[[TURNED]]
// CHECK-NEXT: pkb.reshape
func.func @reshape_of_a_transpose(%x: !t) -> tensor<4096xf32> {
  %turned = pkb.view %x offsets [0, 0] axes [1, 0] steps [1, 1] : !t -> !t
  %flat = pkb.reshape %turned : !t -> tensor<4096xf32>
  %y = arith.negf %flat : tensor<4096xf32>
  return %y : tensor<4096xf32>
}

// -----

!t = tensor<8x8xf32>

module attributes {pkb.world_size = 2 : i32} {
  // Both phases load %x, but one waits for what the other sends.
  // CHECK-LABEL: @no_cycle_through_a_channel
  // CHECK-NEXT: %[[SENT:.+]] = pkb.phase map -> !pkb.channel<tensor<8x8xf32>> {
  // CHECK: pkb.phase map -> tensor<8x8xf32> {
  // CHECK-NEXT: pkb.receive %[[SENT]]
  func.func @no_cycle_through_a_channel(%x: !t) -> !t {
    %sent = pkb.send %x by sum via peer {id = 0, kind = "all_reduce"} : !t -> <!t>
    %sum = pkb.receive %sent : !t
    %y = arith.addf %sum, %x : !t
    return %y : !t
  }
}
