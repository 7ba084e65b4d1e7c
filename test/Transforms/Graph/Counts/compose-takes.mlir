// RUN: pkb-opt %s --pkb-compose-takes | FileCheck %s

!m = tensor<32x64xbf16>
!list = tensor<32xi32>
!wide = tensor<32x64xi32>

// CHECK-LABEL: @twice
// CHECK: %[[GOOD:.*]] = pkb.require %arg1 if %{{.*}} "index out of range"
// CHECK: %[[BOTH:.*]] = pkb.take %[[GOOD]][%arg2]
// CHECK: %[[WIDE:.*]] = pkb.view %[[BOTH]]
// CHECK: %[[Y:.*]] = pkb.take %arg0[%[[WIDE]]]
// CHECK-NEXT: return %[[Y]]
func.func @twice(%x: !m, %i: !list, %j: !list) -> !m {
  %0 = pkb.view %i offsets [0] axes [0, -1] steps [1, 0] : !list -> !wide
  %1 = pkb.view %j offsets [0] axes [0, -1] steps [1, 0] : !list -> !wide
  %t = pkb.take %x[%0] axis 0 : !m, !wide -> !m
  %y = pkb.take %t[%1] axis 0 : !m, !wide -> !m
  return %y : !m
}

// CHECK-LABEL: @groups
// CHECK: %[[SUMS:.*]] = pkb.gemm
// CHECK: %[[USED:.*]] = pkb.limit %[[SUMS]]
// CHECK: %[[ROWS:.*]] = pkb.take %[[USED]]
// CHECK: arith.select %{{.*}}, %[[ROWS]], %cst
func.func @groups(%x: !m, %w: tensor<3x64x64xbf16>, %ends: tensor<3xi32>, %i: !list) -> !m {
  %t = pkb.gemm %x, %w ends(%ends : tensor<3xi32>) : !m, tensor<3x64x64xbf16> -> !m
  %0 = pkb.view %i offsets [0] axes [0, -1] steps [1, 0] : !list -> !wide
  %y = pkb.take %t[%0] axis 0 : !m, !wide -> !m
  return %y : !m
}

// The first has another reader, and the second takes single elements.
// CHECK-LABEL: @kept
// CHECK-NOT: pkb.require
func.func @kept(%x: !m, %i: !list, %each: !wide) -> (!m, !m, !m) {
  %0 = pkb.view %i offsets [0] axes [0, -1] steps [1, 0] : !list -> !wide
  %shared = pkb.take %x[%0] axis 0 : !m, !wide -> !m
  %other = math.exp %shared : !m
  %1 = pkb.take %shared[%0] axis 0 : !m, !wide -> !m
  %mixed = pkb.take %x[%each] axis 0 : !m, !wide -> !m
  %2 = pkb.take %mixed[%0] axis 0 : !m, !wide -> !m
  return %other, %1, %2 : !m, !m, !m
}
