// RUN: pkb-opt %s --pkb-share-exchanges --pkb-simplify-layouts --cse | FileCheck %s

!small = tensor<8xf32>
!large = tensor<40000xf32>

module attributes {pkb.world_size = 2 : i32} {

// The second input is computed after the first result's use, and moves up.
// CHECK-LABEL: @aligned
// CHECK: math.exp %arg1
// CHECK: %[[PACKED:.*]] = tensor.concat
// CHECK-NEXT: %[[SUMS:.*]] = pkb.all_reduce %[[PACKED]] {{.*}} : tensor<16xf32>
// CHECK-NEXT: %[[FIRST:.*]] = pkb.view %[[SUMS]] offsets [0] {{.*}} -> tensor<5xf32>
// CHECK-NEXT: math.sin %[[FIRST]]
// CHECK-NEXT: pkb.view %[[SUMS]] offsets [8]
// CHECK-NOT: pkb.all_reduce
func.func @aligned(%a: tensor<5xf32>, %b: !small) -> (tensor<5xf32>, !small) {
  %first = pkb.all_reduce %a : tensor<5xf32>
  %use = math.sin %first : tensor<5xf32>
  %late = math.exp %b : !small
  %second = pkb.all_reduce %late groups [[0, 1]] : !small
  return %use, %second : tensor<5xf32>, !small
}

// CHECK-LABEL: @row_for_each_member
// CHECK: tensor.concat dim(1) {{.*}} -> tensor<2x4x4xf32>
// CHECK-NEXT: pkb.reduce_scatter %{{.*}} axis 0
// CHECK-NOT: pkb.reduce_scatter
func.func @row_for_each_member(%a: !small, %b: tensor<3x8xf32>) -> (tensor<4xf32>, tensor<3x4xf32>) {
  %0 = pkb.reduce_scatter %a axis 0 : !small -> tensor<4xf32>
  %1 = pkb.reduce_scatter %b axis 1 : tensor<3x8xf32> -> tensor<3x4xf32>
  return %0, %1 : tensor<4xf32>, tensor<3x4xf32>
}

// CHECK-LABEL: @after_a_reduction
// CHECK-NOT: tensor.concat
func.func @after_a_reduction(%x: !small, %y: !large) -> (!small, tensor<1xf32>) {
  %total = pkb.reduce_axis sum %y axis 0 : !large -> tensor<1xf32>
  %0 = pkb.all_reduce %x : !small
  %1 = pkb.all_reduce %total : tensor<1xf32>
  return %0, %1 : !small, tensor<1xf32>
}

// CHECK-LABEL: @apart
// CHECK-NOT: tensor.concat
func.func @apart(%x: !small, %integers: tensor<8xi32>, %a: !large, %b: !large)
    -> (!small, !small, !small, tensor<8xi32>, !small, !small, !large, !large) {
  %sum = pkb.all_reduce %x : !small
  %depends = pkb.all_reduce %sum : !small
  %reduction = pkb.all_reduce %x by max : !small
  %order = pkb.all_reduce %x groups [[1, 0]] : !small
  %type = pkb.all_reduce %integers : tensor<8xi32>
  %root0 = pkb.broadcast %x root 0 : !small
  %root1 = pkb.broadcast %x root 1 : !small
  // Together they are too large for one exchange.
  %large0 = pkb.all_reduce %a by min : !large
  %large1 = pkb.all_reduce %b by min : !large
  return %depends, %reduction, %order, %type, %root0, %root1, %large0, %large1
      : !small, !small, !small, tensor<8xi32>, !small, !small, !large, !large
}

}
