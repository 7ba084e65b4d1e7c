// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s

!x = tensor<512x64xbf16>
!w = tensor<64x64xbf16>

// CHECK-LABEL: @rows
// CHECK: pkb.phase gemm {{.*}} padded_axis = array<i64: 0, 1>
func.func @rows(%n: tensor<i32> {pkb.capacity = 256}, %x: !x, %w: !w)
    -> (!x {pkb.padded = array<i64: 64>}) {
  %y = pkb.gemm %x, %w : !x, !w -> !x
  return %y : !x
}

// -----

!x = tensor<512x64xbf16>
!w = tensor<64x64xbf16>

// The factor's padding is zero, so what computes the other need not give its own.
// CHECK-LABEL: @steps
// CHECK: pkb.phase map {{.*}} padded_axis = array<i64: 0, 1>
// CHECK: pkb.phase gemm {{.*}}padded_steps = 1
func.func @steps(%n: tensor<i32> {pkb.capacity = 256}, %x: !x {pkb.padded = array<i64: 64>},
                 %dy: !x) -> !w {
  %exp = math.exp %dy : !x
  %dw = pkb.gemm %x transposed, %exp : !x, !x -> !w
  return %dw : !w
}

// -----

!x = tensor<512x64xbf16>
!w = tensor<64x64xbf16>

// The exponential of zero is not zero.
// CHECK-LABEL: @not_zero
// CHECK-NOT: padded_
func.func @not_zero(%n: tensor<i32> {pkb.capacity = 256},
                    %x: !x {pkb.padded = array<i64: 64>}) -> !w {
  %exp = math.exp %x : !x
  %dw = pkb.gemm %exp transposed, %exp : !x, !x -> !w
  return %dw : !w
}

// -----

!x = tensor<256x64xbf16>
!w = tensor<64x64xbf16>
!index = tensor<256x64xi32>

// All of the result is read, but a select hides the product's padding.
// CHECK-LABEL: @select
// CHECK: pkb.phase gemm {{.*}} {fills_padding, {{.*}}padded_axis = array<i64: 0, 1>
func.func @select(%n: tensor<i32> {pkb.capacity = 256}, %x: !x, %w: !w) -> !x {
  %index = pkb.iota axis 0 : tensor<256xi32>
  %empty = tensor.empty() : tensor<256xi32>
  %count = linalg.broadcast ins(%n : tensor<i32>) outs(%empty : tensor<256xi32>) dimensions = [0]
  %past = arith.cmpi sge, %index, %count : tensor<256xi32>
  %wide = tensor.empty() : tensor<256x64xi1>
  %mask = linalg.broadcast ins(%past : tensor<256xi1>) outs(%wide : tensor<256x64xi1>)
      dimensions = [1]
  %zeros = arith.constant dense<0.0> : !x
  %product = pkb.gemm %x, %w : !x, !w -> !x
  %y = arith.select %mask, %zeros, %product : tensor<256x64xi1>, !x
  return %y : !x
}

// -----

!x = tensor<1024x512xbf16>
!w = tensor<512x512xbf16>

// Each rank sums a quarter of the one run.
// CHECK-LABEL: @parts_of_a_run
// CHECK: pkb.phase gemm {{.*}} padded_axis = array<i64: 0, 1>
// CHECK: pkb.phase map {{.*}} padded_starts = array<i32: 0, 256, 512, 768>
module attributes {pkb.world_size = 4 : i32} {
  func.func @parts_of_a_run(%n: tensor<i32> {pkb.capacity = 1024}, %x: !x, %w: !w)
      -> (!x {pkb.padded = array<i64: 512>}) {
    %part = pkb.gemm %x, %w : !x, !w -> !x
    %y = pkb.all_reduce %part : !x
    return %y : !x
  }
}

// -----

!x = tensor<512x64xf32>
!less = tensor<256x64xf32>

// The slice's padding is not its source's.
// CHECK-LABEL: @shifted
// CHECK: pkb.phase dot
// CHECK-NOT: padded_axis
// CHECK: pkb.gemm
func.func @shifted(%n: tensor<i32> {pkb.capacity = 256}, %x: !x, %w: tensor<64x64xf32>)
    -> (!less {pkb.padded = array<i64: 64>}) {
  %y = pkb.gemm %x, %w : !x, tensor<64x64xf32> -> !x
  %part = tensor.extract_slice %y[1, 0] [256, 64] [1, 1] : !x to !less
  %other = tensor.extract_slice %y[256, 0] [256, 64] [1, 1] : !x to !less
  %sum = arith.addf %part, %other : !less
  return %sum : !less
}
