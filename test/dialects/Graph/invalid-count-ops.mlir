// RUN: pkb-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<8x4xf32>, %w: tensor<3x4x4xf32>, %n: tensor<2xi32>) {
  // expected-error @below {{on the right one or one for each of 2 groups}}
  %y = pkb.grouped_gemm %x, %w sizes %n
      : tensor<8x4xf32>, tensor<3x4x4xf32>, tensor<2xi32> -> tensor<8x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>, %n: tensor<2x1xi32>) {
  // expected-error @below {{expected a list with a number for each group}}
  %y = pkb.grouped_gemm %x, %x sizes %n
      : tensor<4x4xf32>, tensor<4x4xf32>, tensor<2x1xi32> -> tensor<2x4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>, %n: tensor<2xi32>) {
  // expected-error @below {{'tensor<2x4x4xf32>'}}
  %y = pkb.grouped_gemm %x, %x sizes %n
      : tensor<4x4xf32>, tensor<4x4xf32>, tensor<2xi32> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>, %w: tensor<2x4x4xf32>, %n: tensor<2xi32>) {
  %p = pkb.gemm %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  // expected-error @below {{expected 'plus' to have the same type and groups}}
  %y = pkb.gemm %x, %w plus %p ends(%n : tensor<2xi32>)
      : tensor<4x4xf32>, tensor<2x4x4xf32> -> tensor<4x4xf32>
  return
}

// -----

module attributes {pkb.world_size = 1 : i32} {
func.func @f(%x: tensor<4xf32>, %n: tensor<2xi32>) {
  // expected-error @below {{expected a size for each of 1 members}}
  %y, %r = pkb.ragged_all_to_all %x sizes %n : tensor<4xf32>, tensor<2xi32> -> tensor<4xf32>
  return
}
}

// -----

module attributes {pkb.world_size = 1 : i32} {
func.func @f(%x: tensor<4x2xf32>, %n: tensor<1xi32>) {
  // expected-error @below {{differ only in the size of axis 0}}
  %y, %r = pkb.ragged_all_to_all %x sizes %n : tensor<4x2xf32>, tensor<1xi32> -> tensor<8xf32>
  return
}
}

// -----

func.func @f(%x: tensor<4x2xf32>, %n: tensor<4xi32>) {
  // expected-error @below {{expected a count for each matrix}}
  %y = pkb.limit %x to %n : tensor<4x2xf32>, tensor<4xi32>
  return
}
