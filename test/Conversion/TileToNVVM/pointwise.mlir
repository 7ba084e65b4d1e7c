// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

pkb_tile.program @pointwise world 1 transport peer : () -> () {
  pkb_tile.kernel @casts ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 {
      // 8-bit floats are their codes, and widen through f16.
      // CHECK: arith.constant 56 : i8
      // CHECK: nvvm.convert.f8x2.to.f16x2 {{.*}}(f8E4M3FN)
      // CHECK: arith.extf {{.*}} : vector<1xf16> to vector<1xf64>
      %one = arith.constant 1.0 : f8E4M3FN
      %double = arith.extf %one : f8E4M3FN to f64

      // An f64 is rounded to odd first, and an overflow steps past the largest number.
      // CHECK: arith.truncf {{.*}} : vector<1xf64> to vector<1xf32>
      // CHECK: arith.cmpf ogt
      // CHECK: arith.subi
      // CHECK: arith.cmpf one
      // CHECK: arith.ori
      // CHECK: nvvm.convert.f32x2.to.f8x2 {{.*}}satfinite{{.*}}(f8E5M2)
      // CHECK: %[[LIMIT:.*]] = arith.constant dense<6.144000e+04>
      // CHECK: arith.cmpf oge, %{{.*}}, %[[LIMIT]]
      // CHECK: arith.addi {{.*}} : vector<1xi8>
      %code = arith.truncf %double : f64 to f8E5M2

      // CHECK: %[[LIMIT:.*]] = arith.constant dense<4.640000e+02>
      // CHECK: arith.cmpf ogt, %{{.*}}, %[[LIMIT]]
      %other = arith.truncf %double : f64 to f8E4M3FN

      // CHECK: llvm.call_intrinsic "llvm.fptosi.sat"({{.*}}) : (vector<1xf64>) -> vector<1xi16>
      %integer = arith.fptosi %double : f64 to i16
    }
  }
  pkb_tile.plan ranks [0] {
  }
}
