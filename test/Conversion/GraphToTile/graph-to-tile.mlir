// RUN: pkb-opt %s --split-input-file --pkb-fuse --mlir-print-debuginfo \
// RUN:   | pkb-opt --split-input-file --pkb-convert-graph-to-tile | FileCheck %s

!t = tensor<8x8xbf16>
!long = tensor<8x2048xbf16>

// A graph without collectives needs no world size, though it has channels.
// CHECK-LABEL: pkb_tile.program @two_kernels world 1 transport peer
// CHECK-SAME: (tensor<8x2048xbf16>, tensor<3xf32>) -> (tensor<8x8xbf16>, tensor<8x8xbf16>)
// CHECK-NEXT: pkb_tile.buffer @argument0 argument at 0 : memref<16384xbf16>
// CHECK-NEXT: pkb_tile.buffer @argument1 argument at 1 : memref<3xf32>
// CHECK-NEXT: pkb_tile.buffer @result0 result at 0
// CHECK-NEXT: pkb_tile.buffer @result1 result at 1
// CHECK-NEXT: pkb_tile.buffer @[[LOCAL:.*]] workspace

// The end of a kernel orders its writes, so there are no flags and nothing waits.
// CHECK-NEXT: pkb_tile.kernel @[[FIRST:pkb_gemm]] ops ["gemm"]
// CHECK:   pkb_tile.queue strided
// CHECK:   pkb_tile.store %{{.*}}, @[[LOCAL]][
// CHECK: pkb_tile.kernel @[[SECOND:pkb_gemm_[0-9]+]] ops ["gemm"]
// CHECK-NOT: pkb_tile.wait
// CHECK:   pkb_tile.copy_async @[[LOCAL]][
// CHECK:   pkb_tile.store %[[Y:.*]], @result0[
// CHECK:   pkb_tile.store %[[Y]], @result1[

// CHECK: pkb_tile.plan ranks [0] {
// CHECK-NEXT: pkb_tile.launch @[[FIRST]] items 0 to 1
// CHECK-NEXT: pkb_tile.launch @[[SECOND]] items 0 to 1
func.func @two_kernels(%x: !long, %unused: tensor<3xf32>) -> (!t, !t) {
  %h = pkb.gemm %x, %x transposed : !long, !long -> !t
  %y = pkb.gemm %h, %h : !t, !t -> !t
  return %y, %y : !t, !t
}

// -----

!t = tensor<8x8xbf16>

// The second GEMM goes on in the ring of stages where the first has ended.
// CHECK-LABEL: pkb_tile.program @small_gemms
// CHECK-COUNT-3: pkb_tile.shared
// CHECK-NOT: pkb_tile.shared
// CHECK: pkb_tile.role load
// CHECK: %[[TURN:.*]] = pkb_tile.work
// CHECK: pkb_tile.work %{{.*}} carry(%[[TURN]] : i32)
func.func @small_gemms(%x: !t) -> !t {
  %h = pkb.gemm %x, %x : !t, !t -> !t
  %y = pkb.gemm %h, %x : !t, !t -> !t
  return %y : !t
}

// -----

!t = tensor<8x8xbf16>

// A kernel that waits takes items in order, so its queues are claimed.
// CHECK-LABEL: pkb_tile.program @waits
// CHECK: pkb_tile.kernel @pkb_rms_norm_gemm ops ["rms_norm", "gemm"]
// CHECK-COUNT-2: pkb_tile.queue claimed
func.func @waits(%x: !t) -> !t {
  %h = pkb.rms_norm %x epsilon 1.0e-5 : !t
  %y = pkb.gemm %h, %x : !t, !t -> !t
  return %y : !t
}

// -----

!t = tensor<8x8xbf16>

// CHECK-LABEL: pkb_tile.program @identity
// CHECK: pkb_tile.kernel @pkb_copy ops []
func.func @identity(%x: !t) -> !t {
  return %x : !t
}
