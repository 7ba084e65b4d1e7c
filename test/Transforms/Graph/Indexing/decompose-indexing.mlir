// RUN: pkb-opt %s --split-input-file --verify-diagnostics --pkb-decompose-indexing --pkb-simplify-layouts | FileCheck %s

// CHECK-LABEL: @short_columns
// CHECK: %[[ROWS:.*]] = pkb.view %arg0 offsets [0, 0] axes [1, 0]
// CHECK: %[[SORTED:.*]] = pkb.argsort %[[ROWS]]
// CHECK: %[[ORDER:.*]] = pkb.view %[[SORTED]] offsets [0, 0] axes [1, 0]
// CHECK: %[[VALUES:.*]] = pkb.take %arg0[%[[ORDER]]] axis 0
// CHECK: return %[[VALUES]], %[[ORDER]]
func.func @short_columns(%x: tensor<100x4xi32>) -> (tensor<100x4xi32>, tensor<100x4xi32>) {
  %v, %i = pkb.sort %x axis 0 : tensor<100x4xi32>, tensor<100x4xi32>
  return %v, %i : tensor<100x4xi32>, tensor<100x4xi32>
}

// -----

// CHECK-LABEL: @long_row
// CHECK: pkb.argsort {{.*}} -> tensor<3x4096xi32>
// CHECK: pkb.merge_runs %{{.*}} run 4096 keep 8192 : tensor<10000xi64>
// CHECK: pkb.merge_runs %{{.*}} run 8192 keep 10000
// CHECK-NOT: pkb.merge_runs
func.func @long_row(%x: tensor<10000xf64>) -> tensor<10000xf64> {
  %v, %i = pkb.sort %x axis 0 : tensor<10000xf64>, tensor<10000xi32>
  return %v : tensor<10000xf64>
}

// -----

// The best 50 of each of 32 runs fit in one.
// CHECK-LABEL: @few_of_many
// CHECK: pkb.argsort {{.*}} -> tensor<8x32x4096xi32>
// CHECK: pkb.argsort {{.*}} -> tensor<8x1600xi32>
// CHECK-NOT: pkb.merge_runs
func.func @few_of_many(%x: tensor<8x131072xbf16>) -> tensor<8x50xi64> {
  %v, %i = pkb.top_k %x axis 1 : tensor<8x131072xbf16> -> tensor<8x50xbf16>, tensor<8x50xi64>
  return %i : tensor<8x50xi64>
}

// -----

// CHECK-LABEL: @many_of_many
// CHECK: pkb.merge_runs %{{.*}} run 2000 keep 2000 : tensor<8000xi32> -> tensor<4000xi32>
// CHECK: pkb.merge_runs %{{.*}} run 2000 keep 2000 : tensor<4000xi32> -> tensor<2000xi32>
func.func @many_of_many(%x: tensor<16384xf32>) -> tensor<2000xf32> {
  %v, %i = pkb.top_k %x axis 0 : tensor<16384xf32> -> tensor<2000xf32>, tensor<2000xi32>
  return %v : tensor<2000xf32>
}

// -----

// CHECK-LABEL: @index_add
// CHECK: pkb.argsort %{{.*}} : tensor<1x30xi32>
// CHECK: pkb.put_sorted %arg1 into %arg0[%{{.*}}] order %{{.*}} axis 0 by sum
func.func @index_add(%x: tensor<9x64xf32>, %u: tensor<30x64xf32>, %rows: tensor<30xi64>) -> tensor<9x64xf32> {
  %i = pkb.view %rows offsets [0] axes [0, -1] steps [1, 0] : tensor<30xi64> -> tensor<30x64xi64>
  %y = pkb.put %u into %x[%i] axis 0 by sum : tensor<30x64xf32>, tensor<9x64xf32>, tensor<30x64xi64>
  return %y : tensor<9x64xf32>
}

// -----

!huge = tensor<1073741825xi32>

func.func @too_long(%x: !huge) -> !huge {
  // expected-error @+1 {{expected at most 2^30 elements along its axis}}
  %v, %i = pkb.sort %x axis 0 : !huge, !huge
  return %v : !huge
}
