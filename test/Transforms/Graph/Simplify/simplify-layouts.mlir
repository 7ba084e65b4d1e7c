// RUN: pkb-opt %s --pkb-lower-to-core --pkb-simplify-layouts --cse | FileCheck %s

!first = tensor<4x6x16xbf16>
!second = tensor<6x4x16xbf16>
!five = tensor<5xf32>

module attributes {pkb.world_size = 4 : i32} {

// CHECK-LABEL: @linear_layers
// CHECK-NEXT: %[[Y:.*]] = pkb.gemm %arg0, %arg1
// CHECK-NEXT: %[[BIAS:.*]] = pkb.view %arg2 {{.*}} -> tensor<16x64xbf16>
// CHECK-NEXT: %[[BIASED:.*]] = arith.addf %[[Y]], %[[BIAS]]
// CHECK-NEXT: %[[ALL:.*]] = pkb.all_reduce %[[BIASED]]
// CHECK-NEXT: %[[RESIDUAL:.*]] = pkb.reshape %arg3
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[ALL]], %[[RESIDUAL]]
// CHECK-NEXT: pkb.gemm %[[SUM]], %arg1
func.func @linear_layers(%x: tensor<16x64xbf16>, %w: tensor<64x64xbf16>, %b: tensor<64xbf16>,
                         %residual: tensor<2x8x64xbf16>) -> tensor<16x64xbf16> {
  %y = pkb.gemm %x, %w : tensor<16x64xbf16>, tensor<64x64xbf16> -> tensor<16x64xbf16>
  %tokens = tensor.expand_shape %y [[0, 1], [2]] output_shape [2, 8, 64] : tensor<16x64xbf16> into tensor<2x8x64xbf16>
  %bias = linalg.broadcast ins(%b : tensor<64xbf16>) outs(%residual : tensor<2x8x64xbf16>) dimensions = [0, 1]
  %biased = arith.addf %tokens, %bias : tensor<2x8x64xbf16>
  %all = pkb.all_reduce %biased : tensor<2x8x64xbf16>
  %sum = arith.addf %all, %residual : tensor<2x8x64xbf16>
  %rows = tensor.collapse_shape %sum [[0, 1], [2]] : tensor<2x8x64xbf16> into tensor<16x64xbf16>
  %z = pkb.gemm %rows, %w : tensor<16x64xbf16>, tensor<64x64xbf16> -> tensor<16x64xbf16>
  return %z : tensor<16x64xbf16>
}

// CHECK-LABEL: @ulysses
// CHECK-NEXT: %[[Q:.*]] = pkb.gemm
// CHECK-NEXT: %[[OWN:.*]] = pkb.all_to_all %[[Q]] split 1 concat 0 : tensor<16x64xbf16> -> tensor<64x16xbf16>
// CHECK-NEXT: %[[WORK:.*]] = math.exp %[[OWN]]
// CHECK-NEXT: %[[BACK:.*]] = pkb.all_to_all %[[WORK]] split 0 concat 1
// CHECK-NEXT: pkb.gemm %[[BACK]]
func.func @ulysses(%x: tensor<16x64xbf16>, %w: tensor<64x64xbf16>) -> tensor<16x64xbf16> {
  %q = pkb.gemm %x, %w : tensor<16x64xbf16>, tensor<64x64xbf16> -> tensor<16x64xbf16>
  %heads = tensor.expand_shape %q [[0], [1, 2]] output_shape [16, 8, 8] : tensor<16x64xbf16> into tensor<16x8x8xbf16>
  %own = pkb.all_to_all %heads split 1 concat 0 : tensor<16x8x8xbf16> -> tensor<64x2x8xbf16>
  %work = math.exp %own : tensor<64x2x8xbf16>
  %back = pkb.all_to_all %work split 0 concat 1 : tensor<64x2x8xbf16> -> tensor<16x8x8xbf16>
  %rows = tensor.collapse_shape %back [[0], [1, 2]] : tensor<16x8x8xbf16> into tensor<16x64xbf16>
  %y = pkb.gemm %rows, %w : tensor<16x64xbf16>, tensor<64x64xbf16> -> tensor<16x64xbf16>
  return %y : tensor<16x64xbf16>
}

// The same, as written for a library that exchanges along the first axis.
// CHECK-LABEL: @members_transposed
// CHECK-NEXT: %[[Q:.*]] = pkb.gemm
// CHECK-NEXT: %[[OWN:.*]] = pkb.all_to_all %[[Q]] split 1 concat 0
// CHECK-NEXT: %[[WORK:.*]] = math.exp %[[OWN]]
// CHECK-NEXT: %[[BACK:.*]] = pkb.all_to_all %[[WORK]] split 0 concat 1
// CHECK-NEXT: pkb.gemm %[[BACK]]
func.func @members_transposed(%x: tensor<6x64xbf16>, %w: tensor<64x64xbf16>) -> tensor<6x64xbf16> {
  %q = pkb.gemm %x, %w : tensor<6x64xbf16>, tensor<64x64xbf16> -> tensor<6x64xbf16>
  %heads = tensor.expand_shape %q [[0], [1, 2]] output_shape [6, 4, 16] : tensor<6x64xbf16> into !second
  %0 = tensor.empty() : !first
  %front = linalg.transpose ins(%heads : !second) outs(%0 : !first) permutation = [1, 0, 2]
  %own = pkb.all_to_all %front split 0 concat 0 : !first -> !first
  %work = math.exp %own : !first
  %back = pkb.all_to_all %work split 0 concat 0 : !first -> !first
  %tokens = linalg.transpose ins(%back : !first) outs(%heads : !second) permutation = [1, 0, 2]
  %rows = tensor.collapse_shape %tokens [[0], [1, 2]] : !second into tensor<6x64xbf16>
  %y = pkb.gemm %rows, %w : tensor<6x64xbf16>, tensor<64x64xbf16> -> tensor<6x64xbf16>
  return %y : tensor<6x64xbf16>
}

// Each batch is gathered and scattered on its own, so the GEMMs keep them apart.
// CHECK-LABEL: @sequence_parallel
// CHECK-NEXT: %[[ALL:.*]] = pkb.all_gather %arg0 axis 1
// CHECK-NEXT: %[[UP:.*]] = pkb.gemm %[[ALL]], %arg1 {{.*}} -> tensor<2x128x64xbf16>
// CHECK-NEXT: %[[WORK:.*]] = math.exp %[[UP]]
// CHECK-NEXT: %[[DOWN:.*]] = pkb.gemm %[[WORK]], %arg1
// CHECK-NEXT: pkb.reduce_scatter %[[DOWN]] axis 1
func.func @sequence_parallel(%x: tensor<2x32x64xbf16>, %w: tensor<64x64xbf16>) -> tensor<2x32x64xbf16> {
  %all = pkb.all_gather %x axis 1 : tensor<2x32x64xbf16> -> tensor<2x128x64xbf16>
  %rows = tensor.collapse_shape %all [[0, 1], [2]] : tensor<2x128x64xbf16> into tensor<256x64xbf16>
  %up = pkb.gemm %rows, %w : tensor<256x64xbf16>, tensor<64x64xbf16> -> tensor<256x64xbf16>
  %work = math.exp %up : tensor<256x64xbf16>
  %down = pkb.gemm %work, %w : tensor<256x64xbf16>, tensor<64x64xbf16> -> tensor<256x64xbf16>
  %tokens = tensor.expand_shape %down [[0, 1], [2]] output_shape [2, 128, 64] : tensor<256x64xbf16> into tensor<2x128x64xbf16>
  %y = pkb.reduce_scatter %tokens axis 1 : tensor<2x128x64xbf16> -> tensor<2x32x64xbf16>
  return %y : tensor<2x32x64xbf16>
}

// CHECK-LABEL: @narrow_axes
// CHECK: math.exp %{{.*}} : tensor<600000xf32>
// CHECK: math.exp %arg1 : tensor<1024x128xf32>
func.func @narrow_axes(%x: tensor<100000x2x3xf32>, %wide: tensor<1024x128xf32>)
    -> (tensor<100000x2x3xf32>, tensor<1024x128xf32>) {
  %y = math.exp %x : tensor<100000x2x3xf32>
  %z = math.exp %wide : tensor<1024x128xf32>
  return %y, %z : tensor<100000x2x3xf32>, tensor<1024x128xf32>
}

// CHECK-LABEL: @rows
// CHECK-NEXT: %[[X:.*]] = pkb.reshape %arg0
// CHECK-NEXT: %[[SUM:.*]] = pkb.reduce_axis sum %[[X]] axis 1 : tensor<15x8xf32> -> tensor<15x1xf32>
// CHECK-NEXT: %[[ROOT:.*]] = math.sqrt %[[SUM]] : tensor<15x1xf32>
// CHECK-NEXT: %[[WIDE:.*]] = pkb.view %[[ROOT]] offsets [0, 0] axes [0, -1]
// CHECK-NEXT: arith.divf %[[X]], %[[WIDE]] : tensor<15x8xf32>
func.func @rows(%x: tensor<3x5x8xf32>) -> tensor<3x5x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<3x5xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<3x5x8xf32>) outs(%zero : tensor<3x5xf32>) dimensions = [2]
  %root = math.sqrt %sum : tensor<3x5xf32>
  %wide = linalg.broadcast ins(%root : tensor<3x5xf32>) outs(%x : tensor<3x5x8xf32>) dimensions = [2]
  %y = arith.divf %x, %wide : tensor<3x5x8xf32>
  return %y : tensor<3x5x8xf32>
}

// The GEMM needs whole rows and the reduction needs heads, so the reshape stays.
// CHECK-LABEL: @conflict
// CHECK-NEXT: %[[Y:.*]] = pkb.gemm
// CHECK-NEXT: %[[HEADS:.*]] = pkb.reshape %[[Y]] : tensor<16x64xf32> -> tensor<128x8xf32>
// CHECK-NEXT: %[[EXP:.*]] = math.exp %[[HEADS]]
// CHECK-NEXT: pkb.reduce_axis max %[[EXP]] axis 1
func.func @conflict(%x: tensor<16x64xf32>, %w: tensor<64x64xf32>) -> tensor<16x8x1xf32> {
  %y = pkb.gemm %x, %w : tensor<16x64xf32>, tensor<64x64xf32> -> tensor<16x64xf32>
  %heads = pkb.reshape %y : tensor<16x64xf32> -> tensor<16x8x8xf32>
  %exp = math.exp %heads : tensor<16x8x8xf32>
  %max = pkb.reduce_axis max %exp axis 2 : tensor<16x8x8xf32> -> tensor<16x8x1xf32>
  return %max : tensor<16x8x1xf32>
}

// CHECK-LABEL: @slices_of_a_concat
// CHECK-DAG: %[[INNER:.*]] = pkb.view %arg1 offsets [1] axes [0] steps [1]
// CHECK-DAG: %[[LEFT:.*]] = pkb.view %arg0 offsets [1] axes [0] steps [2] {{.*}} -> tensor<2xf32>
// CHECK-DAG: %[[RIGHT:.*]] = pkb.view %arg1 offsets [0] axes [0] steps [2] {{.*}} -> tensor<2xf32>
// CHECK: %[[BOTH:.*]] = tensor.concat dim(0) %[[LEFT]], %[[RIGHT]] :
// CHECK-NEXT: return %[[INNER]], %[[BOTH]]
func.func @slices_of_a_concat(%a: !five, %b: !five, %c: !five) -> (tensor<3xf32>, tensor<4xf32>) {
  %unused = math.exp %c : !five
  %all = tensor.concat dim(0) %a, %b, %unused : (!five, !five, !five) -> tensor<15xf32>
  %inner = tensor.extract_slice %all[6] [3] [1] : tensor<15xf32> to tensor<3xf32>
  %both = tensor.extract_slice %all[1] [4] [2] : tensor<15xf32> to tensor<4xf32>
  return %inner, %both : tensor<3xf32>, tensor<4xf32>
}

// An uneven all-to-all counts indices, so its axis stays, in every function.
// CHECK-LABEL: @uneven
// CHECK: %[[X:.*]] = pkb.merge {{.*}} : tensor<4x6xf32>, tensor<2x6xf32> -> tensor<4x6xf32>
// CHECK-NEXT: pkb.all_to_all %[[X]] split 0 concat 0 {{.*}} -> tensor<5x6xf32>
func.func @uneven(%a: tensor<4x2x3xf32>, %b: tensor<2x2x3xf32>) -> tensor<5x2x3xf32> {
  %x = pkb.merge %a, %b ranks [[0], [1]] : tensor<4x2x3xf32>, tensor<2x2x3xf32> -> tensor<4x2x3xf32>
  %y = pkb.all_to_all %x split 0 concat 0 sizes [[1, 3], [0, 2]] groups [[0, 1]]
      : tensor<4x2x3xf32> -> tensor<5x2x3xf32>
  return %y : tensor<5x2x3xf32>
}

// One axis cannot hold this many elements.
// CHECK-LABEL: @huge
// CHECK-NEXT: math.exp %arg0 : tensor<4x65536x65535xf16>
func.func @huge(%x: tensor<4x65536x65535xf16>) -> tensor<4x65536x65535xf16> {
  %y = math.exp %x : tensor<4x65536x65535xf16>
  return %y : tensor<4x65536x65535xf16>
}

}
