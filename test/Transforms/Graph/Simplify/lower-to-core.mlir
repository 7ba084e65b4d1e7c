// RUN: pkb-opt %s --pkb-lower-to-core --cse | FileCheck %s --implicit-check-not=linalg --implicit-check-not=tensor.empty

// CHECK-LABEL: @layouts_are_one_view
// CHECK-NEXT: %[[Y:.*]] = pkb.view %arg0 offsets [1, 4] axes [1, -1, 0] steps [1, 0, 2] : tensor<6x12xf32> -> tensor<4x5x3xf32>
// CHECK-NEXT: return %[[Y]]
func.func @layouts_are_one_view(%x: tensor<6x12xf32>) -> tensor<4x5x3xf32> {
  %heads = tensor.expand_shape %x [[0], [1, 2]] output_shape [6, 3, 4] : tensor<6x12xf32> into tensor<6x3x4xf32>
  %head = tensor.extract_slice %heads[1, 1, 0] [3, 1, 4] [2, 1, 1] : tensor<6x3x4xf32> to tensor<3x4xf32>
  %0 = tensor.empty() : tensor<4x3xf32>
  %turned = linalg.transpose ins(%head : tensor<3x4xf32>) outs(%0 : tensor<4x3xf32>) permutation = [1, 0]
  %1 = tensor.empty() : tensor<4x5x3xf32>
  %y = linalg.broadcast ins(%turned : tensor<4x3xf32>) outs(%1 : tensor<4x5x3xf32>) dimensions = [1]
  return %y : tensor<4x5x3xf32>
}

// CHECK-LABEL: @reshapes
// CHECK-NEXT: pkb.reshape %arg0 : tensor<2x3x4xi8> -> tensor<4x6xi8>
// CHECK-NEXT: return
func.func @reshapes(%x: tensor<2x3x4xi8>) -> tensor<4x6xi8> {
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : tensor<2x3x4xi8> into tensor<6x4xi8>
  %shape = arith.constant dense<[4, 6]> : tensor<2xindex>
  %y = tensor.reshape %rows(%shape) : (tensor<6x4xi8>, tensor<2xindex>) -> tensor<4x6xi8>
  return %y : tensor<4x6xi8>
}

// CHECK-LABEL: @pad
// CHECK: %[[RIGHT:.*]] = arith.constant dense<7.000000e+00> : tensor<2x4xf32>
// CHECK: %[[WIDE:.*]] = tensor.concat dim(1) %arg0, %[[RIGHT]]
// CHECK: %[[TOP:.*]] = arith.constant dense<7.000000e+00> : tensor<1x7xf32>
// CHECK: tensor.concat dim(0) %[[TOP]], %[[WIDE]]
func.func @pad(%x: tensor<2x3xf32>) -> tensor<3x7xf32> {
  %y = tensor.pad %x low[1, 0] high[0, 4] {
  ^bb0(%i: index, %j: index):
    %seven = arith.constant 7.0 : f32
    tensor.yield %seven : f32
  } : tensor<2x3xf32> to tensor<3x7xf32>
  return %y : tensor<3x7xf32>
}

// CHECK-LABEL: @insert
// CHECK-DAG: %[[BEFORE:.*]] = pkb.view %arg1 offsets [0] {{.*}} -> tensor<3xf32>
// CHECK-DAG: %[[AFTER:.*]] = pkb.view %arg1 offsets [5] {{.*}} -> tensor<4xf32>
// CHECK: tensor.concat dim(0) %[[BEFORE]], %arg0, %[[AFTER]]
func.func @insert(%part: tensor<2xf32>, %x: tensor<9xf32>) -> tensor<9xf32> {
  %y = tensor.insert_slice %part into %x[3] [2] [1] : tensor<2xf32> into tensor<9xf32>
  return %y : tensor<9xf32>
}

// The longer run goes first. The init is added before the one rounding.
// CHECK-LABEL: @reduce_apart
// CHECK: %[[MATRIX:.*]] = pkb.reshape %arg0
// CHECK: arith.extf %[[MATRIX]]
// CHECK: pkb.reduce_axis sum %{{.*}} axis 0 : tensor<50x24xf32> -> tensor<1x24xf32>
// CHECK: pkb.reduce_axis sum %{{.*}} axis 2 : tensor<1x3x8xf32> -> tensor<1x3x1xf32>
// CHECK: arith.extf %arg1
// CHECK: arith.addf {{.*}}xf32>
// CHECK: arith.truncf
func.func @reduce_apart(%x: tensor<50x3x2x4xbf16>, %init: tensor<3xbf16>) -> tensor<3xbf16> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<50x3x2x4xbf16>) outs(%init : tensor<3xbf16>) dimensions = [0, 2, 3]
  return %y : tensor<3xbf16>
}

// Computed rows keep their shape. An argument takes any for free.
// CHECK-LABEL: @reduce_all
// CHECK: pkb.reduce_axis sum %{{.*}} axis 1 : tensor<900x512xf32>
// CHECK: pkb.reduce_axis sum %{{.*}} axis 0 : tensor<900xf32>
// CHECK: pkb.reduce_axis sum %{{.*}} axis 0 : tensor<460800xf32>
func.func @reduce_all(%x: tensor<900x512xf32>, %init: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %exp = math.exp %x : tensor<900x512xf32>
  %computed = linalg.reduce { arith.addf } ins(%exp : tensor<900x512xf32>) outs(%init : tensor<f32>) dimensions = [0, 1]
  %given = linalg.reduce { arith.addf } ins(%x : tensor<900x512xf32>) outs(%init : tensor<f32>) dimensions = [0, 1]
  return %computed, %given : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @all_true
// CHECK-NEXT: arith.extui %arg0 : tensor<4x8xi1> to tensor<4x8xi32>
// CHECK-NEXT: pkb.reduce_axis min %{{.*}} axis 1
// CHECK-NEXT: arith.trunci
func.func @all_true(%x: tensor<4x8xi1>) -> tensor<4xi1> {
  %true = arith.constant true
  %0 = tensor.empty() : tensor<4xi1>
  %init = linalg.fill ins(%true : i1) outs(%0 : tensor<4xi1>) -> tensor<4xi1>
  %y = linalg.reduce { arith.andi } ins(%x : tensor<4x8xi1>) outs(%init : tensor<4xi1>) dimensions = [1]
  return %y : tensor<4xi1>
}

// The kept axes are too many elements to become one.
// CHECK-LABEL: @reduce_huge
// CHECK-NEXT: pkb.view %arg0 {{.*}} -> tensor<65536x2x65536xf32>
// CHECK-NEXT: pkb.reduce_axis max %{{.*}} axis 1
func.func @reduce_huge(%x: tensor<2x65536x65536xf32>) -> tensor<65536x65536xf32> {
  %init = arith.constant dense<0xFF800000> : tensor<65536x65536xf32>
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<2x65536x65536xf32>) outs(%init : tensor<65536x65536xf32>) dimensions = [0]
  return %y : tensor<65536x65536xf32>
}

// CHECK-LABEL: @count_and_sum
// CHECK: %[[LINE:.*]] = pkb.iota axis 0 : tensor<8xi64>
// CHECK: pkb.view %[[LINE]] offsets [0] axes [-1, 0] steps [0, 1]
// CHECK: pkb.cumsum %{{.*}} axis 1 : tensor<8x4xi32>
func.func @count_and_sum(%x: tensor<4x8xi8>) -> (tensor<4x8xi64>, tensor<4x8xi8>) {
  %i = pkb.iota axis 1 : tensor<4x8xi64>
  %y = pkb.cumsum %x axis 0 : tensor<4x8xi8>
  return %i, %y : tensor<4x8xi64>, tensor<4x8xi8>
}

// CHECK-LABEL: @guards
// CHECK: %[[SAFE:.*]] = arith.select %{{.*}}, %{{.*}}, %arg1
// CHECK: arith.divsi %arg0, %[[SAFE]]
// CHECK: arith.remsi %arg0, %[[SAFE]]
// CHECK: %[[MASK:.*]] = arith.constant dense<15>
// CHECK: %[[AMOUNT:.*]] = arith.andi %arg1, %[[MASK]]
// CHECK: arith.shli %arg0, %[[AMOUNT]] :
// CHECK-NEXT: %[[THREE:.*]] = arith.constant dense<3>
// CHECK-NEXT: %[[THIRD:.*]] = arith.divsi %arg0, %[[THREE]]
// CHECK-NEXT: arith.addi %[[THIRD]], %arg1 :
!i16 = tensor<4xi16>
func.func @guards(%x: !i16, %y: !i16) -> (!i16, !i16, !i16, !i16) {
  %quotient = arith.divsi %x, %y : !i16
  %rest = arith.remsi %x, %y : !i16
  %shifted = arith.shli %x, %y overflow<nsw> : !i16
  %three = arith.constant dense<3> : !i16
  %third = arith.divsi %x, %three : !i16
  %sum = arith.addi %third, %y overflow<nsw> : !i16
  return %quotient, %rest, %shifted, %sum : !i16, !i16, !i16, !i16
}
