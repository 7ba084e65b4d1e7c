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

// expected-error @below {{expected a function that returns a tensor}}
func.func @no_result(%x: tensor<4xf32>) {
  return
}

// -----

// expected-error @below {{unsupported argument or result 'f32'; expected a tensor of bf16, f16 or f32}}
func.func @scalar_argument(%x: tensor<4xf32>, %scale: f32) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{unsupported argument or result 'tensor<4xi1>'}}
func.func @mask_result(%x: tensor<4xf32>) -> tensor<4xi1> {
  %mask = arith.cmpf uno, %x, %x : tensor<4xf32>
  return %mask : tensor<4xi1>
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
  // expected-error @below {{unsupported op 'arith.remf'}}
  %rest = arith.remf %x, %x : tensor<4xf32>
  %y = math.floor %rest : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f64(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{unsupported type 'tensor<4xf64>'; expected bf16, f16, f32, i1, i32}}
  %wide = arith.extf %x : tensor<4xf32> to tensor<4xf64>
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
