// RUN: pkb-opt %s --split-input-file --verify-diagnostics --mlir-print-op-generic \
// RUN:   | pkb-opt --split-input-file | FileCheck %s

!x = tensor<8x256xf8E4M3FN>
!w = tensor<2x4x256xf8E5M2>
!sx = tensor<8x2xf32>
!sw = tensor<2x1x1xf32>
func.func @f(%x: !x, %w: !w, %sx: !sx, %sw: !sw, %n: tensor<2xi32>) {
  // CHECK: pkb.scaled_gemm %arg0 by %arg2, %arg1 transposed by %arg3 sizes %arg4 :
  %y = pkb.scaled_gemm %x by %sx, %w transposed by %sw sizes %n
      : !x, !sx, !w, !sw, tensor<2xi32> -> tensor<8x4xbf16>
  // CHECK: pkb.gemm %arg0, %arg1 transposed scales(%arg2 : {{.*}}, %arg3 : {{.*}}) ends(%arg4 :
  %z = pkb.gemm %x, %w transposed scales(%sx : !sx, %sw : !sw) ends(%n : tensor<2xi32>)
      : !x, !w -> tensor<8x4xbf16>
  return
}

// -----

!x = tensor<8x256xf8E4M3FN>
func.func @f(%x: !x, %s: tensor<8x8xf32>) {
  // expected-error @below {{a scale for each matrix, row or block of 128 of an operand of shape [8, 256]}}
  %y = pkb.scaled_gemm %x by %s, %x transposed by %s
      : !x, tensor<8x8xf32>, !x, tensor<8x8xf32> -> tensor<8x8xbf16>
  return
}

// -----

!x = tensor<2x8x8xf8E4M3FN>
!s = tensor<2x1x1xf32>
func.func @f(%x: !x, %s: !s) {
  // expected-error @below {{expected two matrices, or with groups a matrix for each on the right}}
  %y = pkb.scaled_gemm %x by %s, %x by %s : !x, !s, !x, !s -> tensor<2x8x8xbf16>
  return
}

// -----

!x = tensor<8x8xf8E4M3FN>
func.func @f(%x: !x) {
  // expected-error @below {{multiply 8-bit floats with pkb.scaled_gemm}}
  %y = pkb.gemm %x, %x : !x, !x -> tensor<8x8xbf16>
  return
}

// -----

!x = tensor<8x100xf8E4M3FN>
!s = tensor<8x3xf8E8M0FNU>
func.func @f(%x: !x, %s: !s) {
  // expected-error @below {{a scale for each row and 32 bytes along K, which is 'tensor<8x4xf8E8M0FNU>', but found 'tensor<8x3xf8E8M0FNU>'}}
  %y = pkb.scaled_gemm %x by %s, %x transposed by %s : !x, !s, !x, !s -> tensor<8x8xbf16>
  return
}

// -----

!x = tensor<8x64xi8>
!s = tensor<8x4xf8E4M3FN>
func.func @f(%x: !x, %s: !s) {
  // expected-error @below {{a scale for each row and 8 bytes along K, which is 'tensor<8x8xf8E4M3FN>'}}
  %y = pkb.scaled_gemm %x by %s, %x transposed by %s : !x, !s, !x, !s -> tensor<8x8xbf16>
  return
}

// -----

!x = tensor<8x64xi8>
!s = tensor<8x2xf8E8M0FNU>
func.func @f(%x: !x, %s: !s) {
  // expected-error @below {{pairs of 4-bit floats in i8 with scales of f8E4M3FN, but found 'i8' with 'f8E8M0FNU'}}
  %y = pkb.scaled_gemm %x by %s, %x transposed by %s : !x, !s, !x, !s -> tensor<8x8xbf16>
  return
}

// -----

!x = tensor<8x64xf8E5M2>
!s = tensor<8x8xf8E4M3FN>
func.func @f(%x: !x, %s: !s) {
  // expected-error @below {{but found 'f8E5M2' with 'f8E4M3FN'}}
  %y = pkb.scaled_gemm %x by %s, %x transposed by %s : !x, !s, !x, !s -> tensor<8x8xbf16>
  return
}

// -----

!x = tensor<8x64xf8E5M2>
!s = tensor<8x2xf8E8M0FNU>
!t = tensor<8x1xf32>
func.func @f(%x: !x, %s: !s, %t: !t) {
  // expected-error @below {{scales of one element type, but found 'f8E8M0FNU' and 'f32'}}
  %y = pkb.scaled_gemm %x by %s, %x transposed by %t : !x, !s, !x, !t -> tensor<8x8xbf16>
  return
}

// -----

!x = tensor<8x64xf4E2M1FN>
!s = tensor<8x4xf8E4M3FN>
func.func @f(%x: !x, %s: !s) {
  // expected-error @below {{or i8 that holds two f4E2M1FN}}
  %y = pkb.scaled_gemm %x by %s, %x transposed by %s : !x, !s, !x, !s -> tensor<8x8xbf16>
  return
}
