// RUN: pkb-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @decay
// CHECK: pkb.recurrence [9, 4, 8] reverse states(%arg0 : {{.*}}) inputs(%arg1 : {{.*}}) -> tensor<1x4x8xf32>, tensor<9x4x1xf32>
// CHECK: pkb.reduce_row sum
func.func @decay(%h0: tensor<1x4x8xf32>, %a: tensor<9x1x1xf32>) {
  %last, %y = pkb.recurrence [9, 4, 8] reverse states(%h0 : tensor<1x4x8xf32>)
      inputs(%a : tensor<9x1x1xf32>) -> tensor<1x4x8xf32>, tensor<9x4x1xf32> {
  ^bb0(%h: f32, %at: f32):
    %next = arith.mulf %at, %h : f32
    %sum = pkb.reduce_row sum %next : f32
    pkb.yield %next, %sum : f32, f32
  }
  return
}

// -----

func.func @long_rows(%h0: tensor<1x4x2048xf32>) {
  // expected-error @+1 {{rows of at most 1024 elements, but found the domain [9, 4, 2048]}}
  %last = pkb.recurrence [9, 4, 2048] states(%h0 : tensor<1x4x2048xf32>) -> tensor<1x4x2048xf32> {
  ^bb0(%h: f32):
    pkb.yield %h : f32
  }
  return
}

// -----

func.func @shared_state(%h0: tensor<1x1x8xf32>) {
  // expected-error @+1 {{expected a state of the shape [1, 4, 8], or with size 1 on the last axis}}
  %last = pkb.recurrence [9, 4, 8] states(%h0 : tensor<1x1x8xf32>) -> tensor<1x1x8xf32> {
  ^bb0(%h: f32):
    pkb.yield %h : f32
  }
  return
}

// -----

func.func @short_input(%h0: tensor<1x4x8xf32>, %x: tensor<5x4x8xf32>) {
  // expected-error @+1 {{expected an input of the shape [9, 4, 8], or with size 1 on any axis}}
  %last = pkb.recurrence [9, 4, 8] states(%h0 : tensor<1x4x8xf32>)
      inputs(%x : tensor<5x4x8xf32>) -> tensor<1x4x8xf32> {
  ^bb0(%h: f32, %xt: f32):
    pkb.yield %xt : f32
  }
  return
}

// -----

func.func @varies(%h0: tensor<1x4x8xf32>) {
  // expected-error @+1 {{expected one value for each row of result 1, but it may vary}}
  %last, %y = pkb.recurrence [9, 4, 8] states(%h0 : tensor<1x4x8xf32>)
      -> tensor<1x4x8xf32>, tensor<9x4x1xf32> {
  ^bb0(%h: f32):
    %negated = arith.negf %h : f32
    pkb.yield %h, %negated : f32, f32
  }
  return
}

// -----

func.func @other_op(%h0: tensor<1x4x8xf32>) {
  %last = pkb.recurrence [9, 4, 8] states(%h0 : tensor<1x4x8xf32>) -> tensor<1x4x8xf32> {
  ^bb0(%h: f32):
    // expected-error @+1 {{expected to be pointwise and on scalars}}
    %all = tensor.splat %h : tensor<8xf32>
    pkb.yield %h : f32
  }
  return
}

// -----

func.func @other_type(%h0: tensor<1x4x8xf32>) {
  // expected-error @+1 {{expected a body that takes an element of each operand}}
  %last = pkb.recurrence [9, 4, 8] states(%h0 : tensor<1x4x8xf32>) -> tensor<1x4x8xf32> {
  ^bb0(%h: f64):
    pkb.yield %h : f64
  }
  return
}
