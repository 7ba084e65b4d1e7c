// RUN: pkb-opt %s --split-input-file --pkb-shape-gemms | FileCheck %s

!m = tensor<64x64xbf16>

// CHECK-LABEL: @transposes
// CHECK: pkb.gemm %arg0 transposed, %arg1 :
func.func @transposes(%a: !m, %b: !m) -> !m {
  %at = pkb.view %a offsets [0, 0] axes [1, 0] steps [1, 1] : !m -> !m
  %bt = pkb.view %b offsets [0, 0] axes [1, 0] steps [1, 1] : !m -> !m
  %y = pkb.gemm %at, %bt transposed : !m, !m -> !m
  return %y : !m
}

// -----

!m = tensor<64x64xbf16>

// The last product has another use, which needs it rounded.
// CHECK-LABEL: @sums
// CHECK: %[[P:.*]] = pkb.gemm %arg0, %arg0 :
// CHECK: %[[Q:.*]] = pkb.gemm %arg0, %arg1 plus %[[P]] :
// CHECK: %[[R:.*]] = pkb.gemm %arg1, %arg0 plus %[[Q]] :
// CHECK: %[[S:.*]] = pkb.gemm %arg1, %arg1 :
// CHECK: arith.addf %[[R]], %[[S]]
func.func @sums(%a: !m, %b: !m) -> (!m, !m) {
  %q = pkb.gemm %a, %b : !m, !m -> !m
  %r = pkb.gemm %b, %a : !m, !m -> !m
  %qr = arith.addf %q, %r : !m
  %p = pkb.gemm %a, %a : !m, !m -> !m
  %pqr = arith.addf %p, %qr : !m
  %s = pkb.gemm %b, %b : !m, !m -> !m
  %y = arith.addf %pqr, %s : !m
  return %y, %s : !m, !m
}

// -----

!w = tensor<64x64xbf16>
!short = tensor<8x4x64xbf16>
!full = tensor<8x128x64xbf16>

// CHECK-LABEL: @batches
// CHECK: %[[ROWS:.*]] = pkb.reshape %arg0
// CHECK: %[[Y:.*]] = pkb.gemm %[[ROWS]], %arg2 {{.*}} -> tensor<32x64xbf16>
// CHECK: pkb.view %[[Y]] {{.*}} -> tensor<8x4x64xbf16>
// CHECK: pkb.gemm %arg1, %arg2 {{.*}} -> tensor<8x128x64xbf16>
func.func @batches(%short: !short, %full: !full, %w: !w) -> (!short, !full) {
  %a = pkb.gemm %short, %w : !short, !w -> !short
  %b = pkb.gemm %full, %w : !full, !w -> !full
  return %a, %b : !short, !full
}

// -----

!part = tensor<64x96xbf16>
!whole = tensor<64x288xbf16>
!y = tensor<64x64xbf16>

module attributes {pkb.world_size = 3 : i32} {
  // CHECK-LABEL: @starts
  // CHECK: pkb.gemm %{{.*}}, %arg1 transposed {starts = array<i32: 128, 192, 0>}
  // CHECK: pkb.gemm %{{.*}}, %arg2 transposed :
  func.func @starts(%x: !part, %own: !whole, %shared: !whole {pkb.replicated}) -> (!y, !y) {
    %all = pkb.all_gather %x axis 1 groups [[2, 0, 1]] : !part -> !whole
    %a = pkb.gemm %all, %own transposed : !whole, !whole -> !y
    %b = pkb.gemm %all, %shared transposed : !whole, !whole -> !y
    return %a, %b : !y, !y
  }
}

// -----

!m = tensor<64x64xbf16>
!half = tensor<64x32xbf16>

// CHECK-LABEL: @halves
// CHECK-DAG: %[[GATE:.*]] = pkb.view %arg1 offsets [0, 0, 0] {{.*}} -> tensor<3x32x64xbf16>
// CHECK-DAG: %[[UP:.*]] = pkb.view %arg1 offsets [0, 32, 0] {{.*}} -> tensor<3x32x64xbf16>
// CHECK-DAG: %[[G:.*]] = pkb.gemm %arg0, %[[GATE]] transposed ends
// CHECK-DAG: %[[U:.*]] = pkb.gemm %arg0, %[[UP]] transposed ends
// CHECK: return %[[G]], %[[U]]
func.func @halves(%x: !m, %w: tensor<3x64x64xbf16>, %ends: tensor<3xi32>) -> (!half, !half) {
  %y = pkb.gemm %x, %w transposed ends(%ends : tensor<3xi32>) : !m, tensor<3x64x64xbf16> -> !m
  %gate = pkb.view %y offsets [0, 0] axes [0, 1] steps [1, 1] : !m -> !half
  %up = pkb.view %y offsets [0, 32] axes [0, 1] steps [1, 1] : !m -> !half
  return %gate, %up : !half, !half
}

// CHECK-LABEL: @groups_of_k
// CHECK: pkb.gemm %{{.*}} transposed, %{{.*}} ends({{.*}}) : tensor<128x64xbf16>, tensor<128x64xbf16>
func.func @groups_of_k(%x: !half, %ends: tensor<3xi32>) -> tensor<3x64x64xbf16> {
  %y = pkb.gemm %x, %x transposed ends(%ends : tensor<3xi32>) : !half, !half -> tensor<3x64x64xbf16>
  return %y : tensor<3x64x64xbf16>
}
