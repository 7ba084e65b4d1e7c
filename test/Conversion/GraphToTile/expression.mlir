// RUN: pkb-opt %s --split-input-file --pkb-fuse --pkb-convert-graph-to-tile \
// RUN:   | FileCheck %s --implicit-check-not=pkb_tile.load --implicit-check-not=fastmath

!t = tensor<8x16xf32>

// Each value is computed once, and fast maths is dropped.
// CHECK-LABEL: pkb_tile.program @shared
// CHECK: %[[X:.*]] = pkb_tile.load @argument0
// CHECK: %[[EXP:.*]] = math.exp %[[X]]
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf %[[EXP]], %[[EXP]]
// CHECK-NEXT: arith.addf %[[PRODUCT]], %[[X]]
func.func @shared(%x: !t) -> !t {
  %exp = math.exp %x fastmath<fast> : !t
  %product = arith.mulf %exp, %exp fastmath<contract> : !t
  %shape = tensor.empty() : !t
  %same = linalg.broadcast ins(%x : !t) outs(%shape : !t) dimensions = []
  %y = arith.addf %product, %same fastmath<contract> : !t
  return %y : !t
}

// -----

!t = tensor<8x16xf32>

// A broadcast loads a compact tile.
// CHECK-LABEL: pkb_tile.program @broadcasts
// CHECK: pkb_tile.load @argument0[%{{.*}}] strides 0, 1 {{.*}} : tensor<1x{{[0-9]+}}xf32
// CHECK: pkb_tile.load @argument1[%{{.*}}] strides 1, 0 {{.*}} : tensor<{{[0-9]+}}x1xf32
func.func @broadcasts(%row: tensor<16xf32>, %column: tensor<8xf32>) -> !t {
  %shape = tensor.empty() : !t
  %a = linalg.broadcast ins(%row : tensor<16xf32>) outs(%shape : !t) dimensions = [0]
  %b = linalg.broadcast ins(%column : tensor<8xf32>) outs(%shape : !t) dimensions = [1]
  %y = arith.addf %a, %b : !t
  return %y : !t
}

// -----

!t = tensor<8x16xf32>

// Scalars stay scalars until they meet a tensor.
// CHECK-LABEL: pkb_tile.program @scalars
// CHECK: %[[RANK:.*]] = pkb_tile.rank
// CHECK: %[[NUMBER:.*]] = arith.sitofp %[[RANK]] : i32 to f32
// CHECK: %[[ONE:.*]] = pkb_tile.broadcast %[[NUMBER]] : f32 -> tensor<1x1xf32
// CHECK: %[[TILE:.*]] = pkb_tile.broadcast %[[ONE]]
// CHECK: pkb_tile.store %[[TILE]]
func.func @scalars() -> !t {
  %rank = pkb.rank : i32
  %number = arith.sitofp %rank : i32 to f32
  %y = tensor.splat %number : !t
  return %y : !t
}

// -----

// A chain of layout ops is one load, with other strides.
// CHECK-LABEL: pkb_tile.program @layouts
// CHECK: pkb_tile.load @argument0[%{{.*}}] strides 2, 16 vector 1
func.func @layouts(%x: tensor<8x16xf32>) -> tensor<7x8xf32> {
  %odd = tensor.extract_slice %x[0, 1] [8, 7] [1, 2] : tensor<8x16xf32> to tensor<8x7xf32>
  %shape = tensor.empty() : tensor<7x8xf32>
  %y = linalg.transpose ins(%odd : tensor<8x7xf32>) outs(%shape : tensor<7x8xf32>)
      permutation = [1, 0]
  return %y : tensor<7x8xf32>
}

// -----

// A tile reads only the parts that it overlaps.
// CHECK-LABEL: pkb_tile.program @concat
// CHECK: scf.if
// CHECK:   pkb_tile.load @argument0
// CHECK: scf.if
// CHECK:   pkb_tile.load @argument1
// CHECK:   arith.select
func.func @concat(%x: tensor<9000xf32>, %y: tensor<7001xf32>) -> tensor<16001xf32> {
  %z = tensor.concat dim(0) %x, %y : (tensor<9000xf32>, tensor<7001xf32>) -> tensor<16001xf32>
  return %z : tensor<16001xf32>
}
