// RUN: pkb-opt %s --pkb-unroll-puts | FileCheck %s

// CHECK-LABEL: @few_updates
// CHECK-COUNT-2: arith.select {{.*}} tensor<6x8xf32>
// CHECK-NOT: pkb.put
func.func @few_updates(%new: tensor<2x8xf32>, %x: tensor<6x8xf32>, %i: tensor<2x8xi32>)
    -> tensor<6x8xf32> {
  %y = pkb.put %new into %x[%i] axis 0 : tensor<2x8xf32>, tensor<6x8xf32>, tensor<2x8xi32>
  return %y : tensor<6x8xf32>
}

// CHECK-LABEL: @many_updates
// CHECK: pkb.put
func.func @many_updates(%new: tensor<5x8xf32>, %x: tensor<6x8xf32>, %i: tensor<5x8xi32>)
    -> tensor<6x8xf32> {
  %y = pkb.put %new into %x[%i] axis 0 : tensor<5x8xf32>, tensor<6x8xf32>, tensor<5x8xi32>
  return %y : tensor<6x8xf32>
}
