// RUN: pkb-opt %s --split-input-file --pkb-fuse --pkb-convert-graph-to-tile | FileCheck %s

// One step holds the row, so it is loaded once, and the weight before the first reduction.
// CHECK-LABEL: pkb_tile.program @short_rows
// CHECK: pkb_tile.load @argument0
// CHECK-NOT: pkb_tile.reduce
// CHECK: pkb_tile.load @argument1
// CHECK-NOT: {{pkb_tile.load|arith.select}}
// CHECK: pkb_tile.reduce sum along rows
// CHECK: %[[CENTRED:.*]] = arith.subf
// CHECK: %[[SQUARES:.*]] = arith.mulf %[[CENTRED]], %[[CENTRED]]
// CHECK: pkb_tile.reduce sum along rows %[[SQUARES]]
// CHECK-NOT: pkb_tile.load
// CHECK: pkb_tile.store
func.func @short_rows(%x: tensor<8x64xf32>, %w: tensor<64xf32>) -> tensor<8x64xf32> {
  %y = pkb.layer_norm %x weight %w epsilon 1.0e-5 : tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}

// -----

// All rows fit in registers at once if the weight takes none until the end.
// CHECK-LABEL: pkb_tile.program @late_weight
// CHECK: pkb_tile.load @argument0
// CHECK: pkb_tile.reduce
// CHECK: pkb_tile.load @argument1
func.func @late_weight(%x: tensor<5000x640xf32>, %w: tensor<640xf32>) -> tensor<5000x640xf32> {
  %y = pkb.rms_norm %x weight %w epsilon 1.0e-5 : tensor<5000x640xf32>
  return %y : tensor<5000x640xf32>
}

// -----

// Steps accumulate pointwise, and threads meet once.
// CHECK-LABEL: pkb_tile.program @long_rows
// CHECK: %[[SUMS:[0-9]+]]{{.*}} = scf.for {{.*}} iter_args
// CHECK:   pkb_tile.load @argument0
// CHECK-NOT: pkb_tile.reduce
// CHECK:   scf.yield
// CHECK: pkb_tile.reduce sum along rows %[[SUMS]]
// CHECK: scf.for
// CHECK:   pkb_tile.load @argument0
// CHECK:   pkb_tile.store
func.func @long_rows(%x: tensor<8x32768xf32>) -> tensor<8x32768xf32> {
  %y = pkb.rms_norm %x epsilon 1.0e-5 : tensor<8x32768xf32>
  return %y : tensor<8x32768xf32>
}

// -----

// CHECK-LABEL: pkb_tile.program @ragged_rows
// CHECK: arith.constant 0xFF800000 : f32
// CHECK: pkb_tile.iota columns
// CHECK: %[[MASKED:.*]] = arith.select
// CHECK: pkb_tile.reduce max along rows %[[MASKED]]
func.func @ragged_rows(%x: tensor<8x111xf32>) -> tensor<8xf32> {
  %init = arith.constant dense<0.0> : tensor<8xf32>
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<8x111xf32>) outs(%init : tensor<8xf32>)
      dimensions = [1]
  return %y : tensor<8xf32>
}

// -----

!rows = tensor<8448x1024xf16>

// Each turn loads the next rows of x and dy, and four sums take two sweeps. The columns' sums
// cross threads once, after the loop.
// CHECK-LABEL: pkb_tile.program @gradients
// CHECK-COUNT-2: pkb_tile.load @argument
// CHECK: scf.for
// CHECK-COUNT-2: pkb_tile.load @argument
// CHECK-NOT: pkb_tile.load
// CHECK:   pkb_tile.reduce sum along rows
// CHECK-NEXT: pkb_tile.reduce sum along rows
// CHECK:   pkb_tile.reduce sum along rows
// CHECK-NEXT: pkb_tile.reduce sum along rows
// CHECK:   pkb_tile.store {{.*}} @result0
// CHECK:   scf.yield
// CHECK-COUNT-2: pkb_tile.reduce sum along columns
// CHECK: pkb_tile.kernel
// CHECK-NOT: @argument
func.func @gradients(%dy: !rows, %x: !rows) -> (!rows, tensor<1024xf16>, tensor<1024xf16>) {
  %dx, %dw, %db = pkb.layer_norm_backward %dy, %x epsilon 1.0e-5 : !rows
  return %dx, %dw, %db : !rows, tensor<1024xf16>, tensor<1024xf16>
}

// -----

// CHECK-LABEL: pkb_tile.program @sums_so_far
// CHECK: scf.for {{.*}} iter_args(%[[CARRY:[a-z0-9]+]] =
// CHECK:   pkb_tile.scan %[[TERMS:.*]] :
// CHECK:   %[[TOTAL:.*]] = pkb_tile.reduce sum along rows %[[TERMS]]
// CHECK:   %[[NEXT:.*]] = arith.addi %[[CARRY]], %[[TOTAL]]
// CHECK:   scf.yield %[[NEXT]]
func.func @sums_so_far(%x: tensor<80x65536xi32>) -> tensor<80x65536xi32> {
  %y = pkb.cumsum %x axis 1 : tensor<80x65536xi32>
  return %y : tensor<80x65536xi32>
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: pkb_tile.program @relay
  // CHECK: pkb_tile.role communicate
  // An item of one step loads it while the announcement is on its way.
  // CHECK:   %[[TILE:.*]] = pkb_tile.load @argument0
  // CHECK:   pkb_tile.wait @gather_ready
  // CHECK:   pkb_tile.store %[[TILE]], @gather[{{.*}} on %[[PEER:[0-9]+]] :
  // CHECK:   pkb_tile.fence release_system
  // CHECK:   pkb_tile.signal @gather_arrived[%{{.*}}] on %[[PEER]]
  func.func @relay(%x: tensor<4x8xf16>, %w: tensor<8x8xf16>) -> tensor<8x8xf16> {
    %whole = pkb.all_gather %x axis 0 : tensor<4x8xf16> -> tensor<8x8xf16>
    %y = pkb.gemm %whole, %w : tensor<8x8xf16>, tensor<8x8xf16> -> tensor<8x8xf16>
    return %y : tensor<8x8xf16>
  }
}
