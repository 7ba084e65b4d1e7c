// RUN: pkb-opt %s --pkb-check-support --split-input-file --verify-diagnostics | FileCheck %s

// Nothing changes, not even an op that is unused.
// CHECK-LABEL: @accepted
// CHECK-NEXT: math.exp
// CHECK-NEXT: return
func.func @accepted(%x: tensor<1073741824x64xf16>, %scalar: tensor<f32>) -> tensor<f32> {
  %unused = math.exp %x : tensor<1073741824x64xf16>
  return %scalar : tensor<f32>
}

// -----

// expected-error @below {{expected a function with a body of one block}}
func.func private @declaration(tensor<4xf32>) -> tensor<4xf32>

// -----

// expected-error @below {{expected a function with a body of one block}}
func.func @two_blocks(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
^unreachable:
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{unsupported argument or result 'f32'; expected a ranked tensor}}
func.func @scalar_argument(%x: tensor<4xf32>, %scale: f32) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{unsupported type 'tensor<?xf32>'; expected a static shape and no encoding}}
func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// -----

// expected-error @below {{expected a static shape and no encoding}}
func.func @encoding(%x: tensor<4xf32, "packed">) -> tensor<4xf32, "packed"> {
  return %x : tensor<4xf32, "packed">
}

// -----

// expected-error @below {{unsupported size of 'tensor<0x4xf32>'}}
func.func @empty_axis(%x: tensor<0x4xf32>) -> tensor<0x4xf32> {
  return %x : tensor<0x4xf32>
}

// -----

// expected-error @below {{expected 1 to 2^30 elements along an axis}}
func.func @long_axis(%x: tensor<1073741825xf32>) -> tensor<1073741825xf32> {
  return %x : tensor<1073741825xf32>
}

// -----

// expected-error @below {{at most 2^36 in all}}
func.func @many_elements(%x: tensor<1073741824x65xf32>) -> tensor<1073741824x65xf32> {
  return %x : tensor<1073741824x65xf32>
}

// -----

!wraps_to_zero = tensor<64x1073741824x1073741824xf32>
// expected-error @below {{at most 2^36 in all}}
func.func @overflow(%x: !wraps_to_zero) -> !wraps_to_zero {
  return %x : !wraps_to_zero
}

// -----

func.func @only_the_first(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{unsupported op 'math.cbrt'}}
  %rest = math.cbrt %x : tensor<4xf32>
  %y = math.cbrt %rest : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @wide(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{unsupported type 'tensor<4xf128>'; expected f64, f32, bf16}}
  %wide = arith.extf %x : tensor<4xf32> to tensor<4xf128>
  return %x : tensor<4xf32>
}

// -----

func.func @table() -> tensor<2xf32> {
  // expected-error @below {{unsupported constant with different elements; pass it as an argument}}
  %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %table : tensor<2xf32>
}

// -----

func.func @rounding(%x: tensor<4xf32>) -> tensor<4xf16> {
  // expected-error @below {{unsupported rounding mode}}
  %y = arith.truncf %x toward_zero : tensor<4xf32> to tensor<4xf16>
  return %y : tensor<4xf16>
}

// -----

func.func @mask_as_number(%x: tensor<4xf32>) -> tensor<4xf32> {
  %mask = arith.cmpf uno, %x, %x : tensor<4xf32>
  // expected-error @below {{unsupported integer maths on i1}}
  %y = arith.sitofp %mask : tensor<4xi1> to tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @undefined() -> tensor<4x4xf32> {
  %row = tensor.empty() : tensor<4xf32>
  %shape = tensor.empty() : tensor<4x4xf32>
  // expected-error @below {{reads a tensor.empty, whose elements are undefined}}
  %y = linalg.broadcast ins(%row : tensor<4xf32>) outs(%shape : tensor<4x4xf32>) dimensions = [0]
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{unsupported op 'pkb.reshape'}}
  %0 = pkb.reshape %x : tensor<4xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @below {{unsupported op 'arith.divui'}}
  %0 = arith.divui %x, %x : tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf8E4M3FN>) {
  // expected-error @below {{unsupported 'arith.addf' on 8-bit floats}}
  %0 = arith.addf %x, %x : tensor<4xf8E4M3FN>
  return
}

// -----

func.func @f(%x: tensor<4xi1>) {
  // expected-error @below {{unsupported integer maths on i1}}
  %0 = arith.cmpi slt, %x, %x : tensor<4xi1>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{unsupported cast to i1}}
  %0 = arith.fptosi %x : tensor<4xf32> to tensor<4xi1>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %shape: tensor<2xi64>) {
  // expected-error @below {{unsupported reshape to a computed shape}}
  %0 = tensor.reshape %x(%shape) : (tensor<4xf32>, tensor<2xi64>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  %shape = arith.constant dense<[4, 1]> : tensor<2xindex>
  // expected-error @below {{expected the shape of 'tensor<2x2xf32>'}}
  %0 = tensor.reshape %x(%shape) : (tensor<4xf32>, tensor<2xindex>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{unsupported type 'index'}}
  %at = arith.constant 1 : index
  %0 = tensor.extract_slice %x[%at] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{unsupported stride; expected 1 to 2^30}}
  %0 = tensor.extract_slice %x[3] [2] [-1] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %p: tensor<2xf32>) {
  // expected-error @below {{unsupported stride; expected 1}}
  %0 = tensor.insert_slice %p into %x[0] [2] [2] : tensor<2xf32> into tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  %zero = arith.constant 0.0 : f32
  // expected-error @below {{unsupported negative padding}}
  %0 = tensor.pad %x low[-1] high[2] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<4xf32> to tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @below {{unsupported padding that is computed in its body}}
  %0 = tensor.pad %x low[1] high[0] {
  ^bb0(%i: index):
    %n = arith.index_cast %i : index to i32
    tensor.yield %n : i32
  } : tensor<4xi32> to tensor<5xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %init: tensor<f32>) {
  // expected-error @below {{unsupported reduction; expected one input}}
  %0 = linalg.reduce { arith.subf } ins(%x : tensor<4xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %init: tensor<f32>) {
  // expected-error @below {{unsupported reduction}}
  %0 = linalg.reduce ins(%x : tensor<4xf32>) outs(%init : tensor<f32>) dimensions = [0]
    (%in: f32, %sum: f32) {
      %twice = arith.addf %in, %in : f32
      linalg.yield %twice : f32
    }
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @below {{expected floats of one type}}
  %0 = linalg.softmax dimension(0) ins(%x : tensor<4xi32>) outs(%x : tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @f(%a: tensor<4x4xf16>) {
  %0 = pkb.gemm %a, %a : tensor<4x4xf16>, tensor<4x4xf16> -> tensor<4x4xf16>
  // expected-error @below {{unsupported 'plus' or 'starts'}}
  %1 = pkb.gemm %a, %a plus %0 : tensor<4x4xf16>, tensor<4x4xf16> -> tensor<4x4xf16>
  return
}

// -----

// expected-error @below {{unsupported 'pkb.ranks' on an argument or result}}
func.func @joined(%x: tensor<4xf32> {pkb.ranks = [0]}) {
  return
}

// -----

func.func @convolution(%x: tensor<1x2x9xbf16>, %w: tensor<4x2x3xbf16>, %y: tensor<1x4x7xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<1x4x7xf32>
  // expected-error @below {{unsupported convolution; expected floats of one type}}
  %0 = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x2x9xbf16>, tensor<4x2x3xbf16>)
      outs(%zeros : tensor<1x4x7xf32>) -> tensor<1x4x7xf32>
  return
}

// -----

func.func @convolution(%x: tensor<1x2x9xf32>, %w: tensor<4x2x3xf32>, %y: tensor<1x4x7xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<1x4x7xf32>
  // expected-error @below {{unsupported 'outs' of a convolution; expected zeros}}
  %0 = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x2x9xf32>, tensor<4x2x3xf32>)
      outs(%y : tensor<1x4x7xf32>) -> tensor<1x4x7xf32>
  return
}

// -----

func.func @convolution(%x: tensor<1x2x600xf32>, %w: tensor<4x2x513xf32>, %y: tensor<1x4x88xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<1x4x88xf32>
  // expected-error @below {{unsupported kernel of over 512 taps}}
  %0 = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x2x600xf32>, tensor<4x2x513xf32>)
      outs(%zeros : tensor<1x4x88xf32>) -> tensor<1x4x88xf32>
  return
}

// -----

func.func @convolution(%x: tensor<1x2x9xf32>, %w: tensor<4x2x3xf32>, %y: tensor<1x4x1xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<1x4x1xf32>
  // expected-error @below {{unsupported stride or dilation}}
  %0 = linalg.conv_1d_ncw_fcw {strides = dense<10> : tensor<1xi64>}
      ins(%x, %w : tensor<1x2x9xf32>, tensor<4x2x3xf32>)
      outs(%zeros : tensor<1x4x1xf32>) -> tensor<1x4x1xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{unsupported 'arith.truncf' on f8E8M0FNU; go through its exponent}}
  %0 = arith.truncf %x : tensor<4xf32> to tensor<4xf8E8M0FNU>
  return
}

// -----

func.func @f(%x: tensor<4xf8E8M0FNU>) {
  // expected-error @below {{unsupported 'arith.extf' on f8E8M0FNU}}
  %0 = arith.extf %x : tensor<4xf8E8M0FNU> to tensor<4xf32>
  return
}
