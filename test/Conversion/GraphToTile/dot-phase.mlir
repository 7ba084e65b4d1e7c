// RUN: pkb-opt %s --pkb-to-tile | FileCheck %s

!m = tensor<4096x4096xf32>

// CHECK-LABEL: pkb_tile.program @outer_products
// CHECK-NOT: pkb_tile.role load
// CHECK: pkb_tile.role compute warps 8
// CHECK: scf.for %{{.*}} to %c64_i32{{.*}} iter_args(%[[TOTALS:.*]] =
// CHECK:   %[[SUMS:.*]] = scf.for %{{.*}} to %c16_i32
// CHECK:     pkb_tile.load @argument0{{.*}} : tensor<128x1xf32
// CHECK:     pkb_tile.load @argument1{{.*}} vector 4 {{.*}} : tensor<1x128xf32
// CHECK-COUNT-4: math.fma {{.*}} : tensor<128x128xf32
// CHECK:   arith.addf %[[TOTALS]], %[[SUMS]]
// CHECK: pkb_tile.store %{{.*}}, @result0{{.*}} vector 4
func.func @outer_products(%a: !m, %b: !m) -> !m {
  %y = pkb.gemm %a transposed, %b : !m, !m -> !m
  return %y : !m
}
