// RUN: pkb-opt %s --pkb-to-tile | FileCheck %s

!h = tensor<2x16x8192x128xbf16>

// CHECK-LABEL: pkb_tile.program @overlapped
// CHECK: %[[Q:.*]] = pkb_tile.shared {{.*}} memref<1x128x128xbf16>
// CHECK: %[[K:.*]] = pkb_tile.shared
// CHECK: %[[V:.*]] = pkb_tile.shared
// CHECK: pkb_tile.role compute warps 8

// The values of one step are multiplied while the next step's weights are made.
// CHECK: scf.for
// CHECK:   %[[SCORES:.*]] = pkb_tile.mma %[[Q]], %[[K]] transposed
// CHECK:   %[[SUMS:.*]] = pkb_tile.mma %{{.*}}, %[[V]] {{.*}} : tensor<128x128xbf16
// CHECK:   pkb_tile.mma_result %[[SCORES]] pending 1
// CHECK:   math.exp2 %{{.*}} fastmath<afn> : tensor<128x128xf32
// CHECK:   pkb_tile.mma_result %[[SUMS]] :
// CHECK:   scf.yield
func.func @overlapped(%q: !h, %k: !h, %v: !h) -> !h {
  %y, %lse = pkb.attention %q, %k, %v scale 0.125 : !h, !h
  return %y : !h
}
