// RUN: pkb-opt %s --split-input-file --pkb-lower-counts | FileCheck %s

// CHECK-LABEL: @grouped
// CHECK: %[[SUMS:.*]] = pkb.cumsum
// CHECK: %[[CLAMPED:.*]] = arith.minsi %[[SUMS]]
// CHECK: %[[NARROW:.*]] = arith.trunci %[[CLAMPED]]
// CHECK: %[[ENDS:.*]] = pkb.require %[[NARROW]] if %{{.*}} "the sizes in argument 'counts' {{.*}} more than 100"
// CHECK: pkb.gemm %arg0, %arg1 transposed ends(%[[ENDS]] : tensor<3xi32>)
func.func @grouped(%x: tensor<100x16xbf16>, %w: tensor<3x8x16xbf16>,
                   %s: tensor<3xi64> {pkb.name = "counts"}) -> tensor<100x8xbf16> {
  %y = pkb.grouped_gemm %x, %w transposed sizes %s
      : tensor<100x16xbf16>, tensor<3x8x16xbf16>, tensor<3xi64> -> tensor<100x8xbf16>
  return %y : tensor<100x8xbf16>
}

// -----

// A region is as long as the shorter side.
// CHECK-LABEL: @ragged
// CHECK: %[[SENT:.*]] = pkb.require {{.*}} more than 50"
// CHECK: pkb.all_to_all %[[SENT]]
// CHECK: pkb.require {{.*}} "more rows arrive than the capacity of 40"
// CHECK: %[[REGIONS:.*]] = pkb.take {{.*}} -> tensor<2x40x6xf32>
// CHECK: %[[USED:.*]] = pkb.limit %[[REGIONS]] to %[[SENT]]
// CHECK: pkb.all_to_all %[[USED]] split 0 concat 0
// CHECK: pkb.take {{.*}} : tensor<80x6xf32>, tensor<40x6xi32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @ragged(%x: tensor<50x2x3xf32>, %s: tensor<2xi32>) -> tensor<40x2x3xf32> {
    %y, %r = pkb.ragged_all_to_all %x sizes %s
        : tensor<50x2x3xf32>, tensor<2xi32> -> tensor<40x2x3xf32>
    return %y : tensor<40x2x3xf32>
  }
}
