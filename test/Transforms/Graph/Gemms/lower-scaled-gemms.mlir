// RUN: pkb-opt %s --pkb-lower-scaled-gemms | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: pkb-opt %s --pkb-set-target=target=sm_100 --pkb-lower-scaled-gemms \
// RUN:   | FileCheck %s --check-prefixes=CHECK,BLACKWELL

!x = tensor<4x256xf8E4M3FN>
!w = tensor<256x8xf8E5M2>
!sx = tensor<4x2xf32>
!sw = tensor<1x8xf32>

// CHECK-LABEL: @for_tensor_cores
// CHECK: %[[W:.*]] = pkb.view %arg1 {{.*}} -> tensor<8x256xf8E5M2>
// CHECK: %[[SW:.*]] = pkb.view %arg3
// CHECK: pkb.gemm %arg0, %[[W]] transposed scales(%arg2 : tensor<4x2xf32>, %[[SW]] : tensor<8x1xf32>) :
func.func @for_tensor_cores(%x: !x, %w: !w, %sx: !sx, %sw: !sw) -> tensor<4x8xbf16> {
  %y = pkb.scaled_gemm %x by %sx, %w by %sw : !x, !sx, !w, !sw -> tensor<4x8xbf16>
  return %y : tensor<4x8xbf16>
}

// CHECK-LABEL: @in_f32
// CHECK: %[[X:.*]] = arith.mulf {{.*}} : tensor<4x256xf32>
// CHECK: %[[W:.*]] = arith.mulf {{.*}} : tensor<256x8xf32>
// CHECK: %[[Y:.*]] = pkb.gemm %[[X]], %[[W]] :
// CHECK: arith.truncf %[[Y]]
func.func @in_f32(%x: !x, %w: !w, %sx: !sx, %sw: !sw) -> tensor<4x8xf16> {
  %y = pkb.scaled_gemm %x by %sx, %w by %sw : !x, !sx, !w, !sw -> tensor<4x8xf16>
  return %y : tensor<4x8xf16>
}

// CHECK-LABEL: @nvfp4
// BLACKWELL-NEXT: pkb.gemm %arg0, %arg0 transposed scales(%arg1 : {{.*}}, %arg1 : {{.*}}) {pkb.unrounded}
// HOPPER: %[[X:.*]] = tensor.concat dim(1) {{.*}} -> tensor<4x64xbf16>
// HOPPER: %[[W:.*]] = tensor.concat dim(1) {{.*}} -> tensor<4x64xbf16>
// HOPPER: pkb.gemm %[[X]], %[[W]] transposed {pkb.unrounded}
func.func @nvfp4(%x: tensor<4x32xi8>, %s: tensor<4x4xf8E4M3FN>) -> tensor<4x4xbf16> {
  %y = pkb.scaled_gemm %x by %s, %x transposed by %s {pkb.unrounded}
      : tensor<4x32xi8>, tensor<4x4xf8E4M3FN>, tensor<4x32xi8>, tensor<4x4xf8E4M3FN>
      -> tensor<4x4xbf16>
  return %y : tensor<4x4xbf16>
}
