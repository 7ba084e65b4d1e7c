// Every op survives its custom syntax, the generic syntax and bytecode.
// RUN: pkb-opt %s | pkb-opt | FileCheck %s
// RUN: pkb-opt %s --mlir-print-op-generic | pkb-opt | FileCheck %s
// RUN: pkb-opt %s --emit-bytecode | pkb-opt | FileCheck %s

// CHECK: module attributes {pkb.ir_version = 1 : i32, pkb.world_size = 4 : i32}
module attributes {pkb.ir_version = 1 : i32, pkb.world_size = 4 : i32} {

// CHECK-LABEL: @names
// CHECK-SAME: {pkb.name = "x"}) -> (tensor<2xf32> {pkb.name = "x"})
func.func @names(%x: tensor<2xf32> {pkb.name = "x"}) -> (tensor<2xf32> {pkb.name = "x"}) {
  return %x : tensor<2xf32>
}

// CHECK-LABEL: @collectives
// CHECK-SAME: (%[[X:.*]]: tensor<8x6xbf16>, %[[S:.*]]: tensor<f32>)
func.func @collectives(%x: tensor<8x6xbf16>, %scalar: tensor<f32>) {
  // CHECK: pkb.all_gather %[[X]] axis 0 : tensor<8x6xbf16> -> tensor<32x6xbf16>
  %0 = pkb.all_gather %x axis 0 : tensor<8x6xbf16> -> tensor<32x6xbf16>
  // CHECK: pkb.all_gather %[[X]] axis 1 groups {{\[}}[0, 1], [3, 2]] : tensor<8x6xbf16> -> tensor<8x12xbf16>
  %1 = pkb.all_gather %x axis 1 groups [[0, 1], [3, 2]] : tensor<8x6xbf16> -> tensor<8x12xbf16>
  // CHECK: pkb.reduce_scatter %[[X]] axis 0 : tensor<8x6xbf16> -> tensor<2x6xbf16>
  %2 = pkb.reduce_scatter %x axis 0 : tensor<8x6xbf16> -> tensor<2x6xbf16>
  // CHECK: pkb.reduce_scatter %[[X]] axis 1 groups {{\[}}[0, 2], [1, 3]] : tensor<8x6xbf16> -> tensor<8x3xbf16>
  %3 = pkb.reduce_scatter %x axis 1 groups [[0, 2], [1, 3]] : tensor<8x6xbf16> -> tensor<8x3xbf16>
  // CHECK: pkb.all_reduce %[[X]] : tensor<8x6xbf16>
  %4 = pkb.all_reduce %x : tensor<8x6xbf16>
  // CHECK: pkb.all_reduce %[[S]] groups {{\[}}[0], [1], [2], [3]] : tensor<f32>
  %5 = pkb.all_reduce %scalar groups [[0], [1], [2], [3]] : tensor<f32>
  // CHECK: pkb.rank : i32
  %6 = pkb.rank : i32
  return
}

// CHECK-LABEL: @gemm
// CHECK-SAME: (%[[A:.*]]: tensor<2x3xf16>, %[[B:.*]]: tensor<3x5xf16>)
func.func @gemm(%a: tensor<2x3xf16>, %b: tensor<3x5xf16>) {
  // CHECK: pkb.gemm %[[A]], %[[B]] : tensor<2x3xf16>, tensor<3x5xf16> -> tensor<2x5xf16>
  %0 = pkb.gemm %a, %b : tensor<2x3xf16>, tensor<3x5xf16> -> tensor<2x5xf16>
  // CHECK: pkb.gemm %[[A]] transposed, %[[A]] : {{.*}} -> tensor<3x3xf16>
  %1 = pkb.gemm %a transposed, %a : tensor<2x3xf16>, tensor<2x3xf16> -> tensor<3x3xf16>
  // CHECK: pkb.gemm %[[A]], %[[A]] transposed : {{.*}} -> tensor<2x2xf16>
  %2 = pkb.gemm %a, %a transposed : tensor<2x3xf16>, tensor<2x3xf16> -> tensor<2x2xf16>
  // CHECK: pkb.gemm %[[B]] transposed, %[[A]] transposed : {{.*}} -> tensor<5x2xf16>
  %3 = pkb.gemm %b transposed, %a transposed : tensor<3x5xf16>, tensor<2x3xf16> -> tensor<5x2xf16>
  return
}

// CHECK-LABEL: @norms
// CHECK-SAME: (%[[X:.*]]: tensor<2x4x8xbf16>, %[[W:.*]]: tensor<8xbf16>, %[[B:.*]]: tensor<8xbf16>)
func.func @norms(%x: tensor<2x4x8xbf16>, %w: tensor<8xbf16>, %b: tensor<8xbf16>) {
  // CHECK: pkb.rms_norm %[[X]] epsilon 5.000000e-01 : tensor<2x4x8xbf16>
  %0 = pkb.rms_norm %x epsilon 0.5 : tensor<2x4x8xbf16>
  // CHECK: pkb.rms_norm %[[X]] weight %[[W]] epsilon 9.99999974E-6 : tensor<2x4x8xbf16>
  %1 = pkb.rms_norm %x weight %w epsilon 1.0e-5 : tensor<2x4x8xbf16>
  // CHECK: pkb.layer_norm %[[X]] epsilon 0.000000e+00 : tensor<2x4x8xbf16>
  %2 = pkb.layer_norm %x epsilon 0.0 : tensor<2x4x8xbf16>
  // CHECK: pkb.layer_norm %[[X]] bias %[[B]] epsilon
  %3 = pkb.layer_norm %x bias %b epsilon 0.5 : tensor<2x4x8xbf16>
  // CHECK: pkb.layer_norm %[[X]] weight %[[W]] bias %[[B]] epsilon
  %4 = pkb.layer_norm %x weight %w bias %b epsilon 0.5 : tensor<2x4x8xbf16>
  return
}

// CHECK-LABEL: @more_collectives
// CHECK-SAME: {pkb.replicated}) attributes {pkb.ranks = [0, 2]}
func.func @more_collectives(%short: tensor<3x6xbf16>, %x: tensor<8x6xbf16> {pkb.replicated})
    attributes {pkb.ranks = [0, 2]} {
  // CHECK: pkb.all_reduce %{{.*}} by max groups {{\[}}[0, 2]] : tensor<8x6xbf16>
  %0 = pkb.all_reduce %x by max groups [[0, 2]] : tensor<8x6xbf16>
  // CHECK: pkb.reduce_scatter %{{.*}} axis 0 by mean : tensor<8x6xbf16> -> tensor<2x6xbf16>
  %1 = pkb.reduce_scatter %x axis 0 by mean : tensor<8x6xbf16> -> tensor<2x6xbf16>
  // CHECK: pkb.all_to_all %{{.*}} split 0 concat 1 : tensor<8x6xbf16> -> tensor<2x24xbf16>
  %2 = pkb.all_to_all %x split 0 concat 1 : tensor<8x6xbf16> -> tensor<2x24xbf16>
  // CHECK: pkb.all_to_all %{{.*}} split 0 concat 0 sizes {{\[}}[1, 9], [2, 0]] groups {{\[}}[1, 2]] : tensor<8x6xbf16> -> tensor<9x6xbf16>
  %3 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 9], [2, 0]] groups [[1, 2]] : tensor<8x6xbf16> -> tensor<9x6xbf16>
  // CHECK: pkb.broadcast %{{.*}} root 3 : tensor<8x6xbf16>
  %4 = pkb.broadcast %x root 3 : tensor<8x6xbf16>
  // CHECK: pkb.reduce %{{.*}} root 0 by product : tensor<8x6xbf16>
  %5 = pkb.reduce %x root 0 by product : tensor<8x6xbf16>
  // CHECK: pkb.scatter %{{.*}} axis 0 root 1 : tensor<8x6xbf16> -> tensor<2x6xbf16>
  %6 = pkb.scatter %x axis 0 root 1 : tensor<8x6xbf16> -> tensor<2x6xbf16>
  // CHECK: pkb.gather %{{.*}} axis 1 root 1 : tensor<8x6xbf16> -> tensor<8x24xbf16>
  %7 = pkb.gather %x axis 1 root 1 : tensor<8x6xbf16> -> tensor<8x24xbf16>
  // CHECK: pkb.permute %{{.*}} pairs {{\[}}[0, 1], [2, 2]] : tensor<8x6xbf16>
  %8 = pkb.permute %x pairs [[0, 1], [2, 2]] : tensor<8x6xbf16>
  // CHECK: pkb.send_to %{{.*}} pairs {{\[}}[0, 1]] : tensor<8x6xbf16>
  pkb.send_to %x pairs [[0, 1]] : tensor<8x6xbf16>
  // CHECK: pkb.receive_from pairs {{\[}}[3, 2]] : tensor<8x6xbf16>
  %9 = pkb.receive_from pairs [[3, 2]] : tensor<8x6xbf16>
  // CHECK: pkb.barrier groups {{\[}}[0, 1]]
  pkb.barrier groups [[0, 1]]
  // CHECK: pkb.merge %{{.*}}, %{{.*}} ranks {{\[}}[0], [1, 2]] : tensor<8x6xbf16>
  %10 = pkb.merge %x, %x ranks [[0], [1, 2]] : tensor<8x6xbf16>
  // CHECK: pkb.merge %{{.*}}, %{{.*}} ranks {{\[}}[0], [1, 2]] : tensor<8x6xbf16>, tensor<3x6xbf16> -> tensor<8x6xbf16>
  %11 = pkb.merge %x, %short ranks [[0], [1, 2]] : tensor<8x6xbf16>, tensor<3x6xbf16> -> tensor<8x6xbf16>
  // CHECK: pkb.merge %{{.*}} ranks {{\[}}[1]] : tensor<3x6xbf16> -> tensor<8x6xbf16>
  %12 = pkb.merge %short ranks [[1]] : tensor<3x6xbf16> -> tensor<8x6xbf16>
  return
}

// CHECK-LABEL: @maths
func.func @maths(%x: tensor<8x6xf32>, %w: tensor<6xf32>, %batch: tensor<2x6x3xf32>) {
  // CHECK: pkb.iota axis 1 : tensor<8x6xi64>
  %i = pkb.iota axis 1 : tensor<8x6xi64>
  // CHECK: pkb.take %{{.*}}[%{{.*}}] axis 0 : tensor<8x6xf32>, tensor<8x6xi64> -> tensor<8x6xf32>
  %0 = pkb.take %x[%i] axis 0 : tensor<8x6xf32>, tensor<8x6xi64> -> tensor<8x6xf32>
  // CHECK: pkb.put %{{.*}} into %{{.*}}[%{{.*}}] axis 1 by sum : tensor<8x6xf32>, tensor<8x6xf32>, tensor<8x6xi64>
  %1 = pkb.put %x into %x[%i] axis 1 by sum : tensor<8x6xf32>, tensor<8x6xf32>, tensor<8x6xi64>
  // CHECK: pkb.cumsum %{{.*}} axis 1 : tensor<8x6xf32>
  %2 = pkb.cumsum %x axis 1 : tensor<8x6xf32>
  // CHECK: pkb.sort %{{.*}} axis 1 descending : tensor<8x6xf32>, tensor<8x6xi32>
  %3:2 = pkb.sort %x axis 1 descending : tensor<8x6xf32>, tensor<8x6xi32>
  // CHECK: pkb.top_k %{{.*}} axis 0 : tensor<8x6xf32> -> tensor<2x6xf32>, tensor<2x6xi32>
  %4:2 = pkb.top_k %x axis 0 : tensor<8x6xf32> -> tensor<2x6xf32>, tensor<2x6xi32>
  // CHECK: pkb.gemm %{{.*}}, %{{.*}} : tensor<8x6xf32>, tensor<2x6x3xf32> -> tensor<2x8x3xf32>
  %5 = pkb.gemm %x, %batch : tensor<8x6xf32>, tensor<2x6x3xf32> -> tensor<2x8x3xf32>
  // CHECK: pkb.gemm %{{.*}}, %{{.*}} plus %{{.*}} : tensor<8x6xf32>, tensor<2x6x3xf32> -> tensor<2x8x3xf32>
  %6 = pkb.gemm %x, %batch plus %5 : tensor<8x6xf32>, tensor<2x6x3xf32> -> tensor<2x8x3xf32>
  // CHECK: pkb.layer_norm %{{.*}} weight %{{.*}} bias %{{.*}} epsilon 5.000000e-01 axes 2 : tensor<8x6xf32>
  %7 = pkb.layer_norm %x weight %x bias %x epsilon 0.5 axes 2 : tensor<8x6xf32>
  // CHECK: pkb.layer_norm_backward %{{.*}}, %{{.*}} weight %{{.*}} epsilon 5.000000e-01 : tensor<8x6xf32>
  %8:3 = pkb.layer_norm_backward %x, %x weight %w epsilon 0.5 : tensor<8x6xf32>
  // CHECK: pkb.rms_norm_backward %{{.*}}, %{{.*}} epsilon 5.000000e-01 axes 2 : tensor<8x6xf32>
  %9:2 = pkb.rms_norm_backward %x, %x epsilon 0.5 axes 2 : tensor<8x6xf32>
  return
}

}
