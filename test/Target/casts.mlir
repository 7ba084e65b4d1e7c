// RUN: pkb-compile %s --emit=ptx -o %t.ptx
// RUN: FileCheck %s --input-file=%t.ptx
// RUN: not grep -E 'cvt\.rn\.f32\.(f64|s64)|cvt\.f32\.bf16' %t.ptx

// Nothing is rounded to f32 on its way to 16 bits, and pairs are converted together.
// CHECK-DAG: cvt.rn.bf16.f64
// CHECK-DAG: cvt.rn.f16.f64
// CHECK-DAG: cvt.rn.bf16.s64
// CHECK-DAG: cvt.rn.f16x2.f32
// CHECK-DAG: cvt.rn.satfinite.e4m3x2.f32

!f64 = tensor<8x256xf64>
!f32 = tensor<8x256xf32>
!bf16 = tensor<8x256xbf16>
!f16 = tensor<8x256xf16>
!f8 = tensor<8x256xf8E4M3FN>
!i64 = tensor<8x256xi64>
func.func @casts(%double: !f64, %long: !i64, %short: !bf16) -> (!bf16, !f16, !bf16, !f16, !f8) {
  %a = arith.truncf %double : !f64 to !bf16
  %b = arith.truncf %double : !f64 to !f16
  %c = arith.sitofp %long : !i64 to !bf16
  %wide = arith.extf %short : !bf16 to !f32
  %d = arith.truncf %wide : !f32 to !f16
  %e = arith.truncf %wide : !f32 to !f8
  return %a, %b, %c, %d, %e : !bf16, !f16, !bf16, !f16, !f8
}
