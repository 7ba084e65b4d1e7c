// RUN: pkb-opt %s --split-input-file --pkb-sink-transposes | FileCheck %s

!x = tensor<8x64xf32>
!t = tensor<64x8xf32>

// CHECK-LABEL: @there_and_back
// CHECK: %[[SUMS:.*]] = pkb.reduce_axis sum %arg0 axis 0
// CHECK: %[[WIDE:.*]] = pkb.view %[[SUMS]] offsets [0, 0] axes [-1, 1]
// CHECK: %[[Y:.*]] = arith.divf %arg0, %[[WIDE]]
// CHECK: return %[[Y]]
func.func @there_and_back(%x: !x) -> !x {
  %t = pkb.view %x offsets [0, 0] axes [1, 0] steps [1, 1] : !x -> !t
  %sums = pkb.reduce_axis sum %t axis 1 : !t -> tensor<64x1xf32>
  %wide = pkb.view %sums offsets [0, 0] axes [0, -1] steps [1, 0]
      : tensor<64x1xf32> -> !t
  %q = arith.divf %t, %wide : !t
  %y = pkb.view %q offsets [0, 0] axes [1, 0] steps [1, 1] : !t -> !x
  return %y : !x
}

// CHECK-LABEL: @mixed
// CHECK: %[[T:.*]] = pkb.view %arg0
// CHECK: arith.addf %[[T]], %arg1
func.func @mixed(%x: !x, %other: !t) -> !t {
  %t = pkb.view %x offsets [0, 0] axes [1, 0] steps [1, 1] : !x -> !t
  %y = arith.addf %t, %other : !t
  return %y : !t
}

// -----

!x = tensor<8x64xf32>
!t = tensor<64x8xf32>

// CHECK-LABEL: @gather
// CHECK: %[[WHOLE:.*]] = pkb.all_gather %arg0 axis 1
// CHECK: %[[T:.*]] = pkb.view %[[WHOLE]]
// CHECK: pkb.gemm %[[T]], %arg0
module attributes {pkb.world_size = 2 : i32} {
  func.func @gather(%x: !x) -> tensor<128x64xf32> {
    %t = pkb.view %x offsets [0, 0] axes [1, 0] steps [1, 1] : !x -> !t
    %whole = pkb.all_gather %t axis 0 : !t -> tensor<128x8xf32>
    %y = pkb.gemm %whole, %x : tensor<128x8xf32>, !x -> tensor<128x64xf32>
    return %y : tensor<128x64xf32>
  }
}
