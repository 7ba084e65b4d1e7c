// RUN: pkb-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<8x4xf32>) {
  // expected-error @below {{expected an offset for each axis of its source}}
  %y = pkb.view %x offsets [0] axes [0] steps [1] : tensor<8x4xf32> -> tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @below {{expected either axis -1 and step 0, or an axis of its source}}
  %y = pkb.view %x offsets [0] axes [1] steps [1] : tensor<8xf32> -> tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @below {{reaches index 8 of axis 0, whose size is 8}}
  %y = pkb.view %x offsets [1] axes [0, 0] steps [4, 1] : tensor<8xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @below {{expected a result of 8 elements}}
  %y = pkb.reshape %x : tensor<8xf32> -> tensor<3x3xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @below {{expected a part of its source for each rank}}
  %y = pkb.shard %x axis 0 parts [2] : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2x2xf32>) {
  // expected-error @below {{expected one of the last two axes}}
  %y = pkb.reduce_axis sum %x axis 0 : tensor<2x2x2xf32> -> tensor<1x2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<8xbf16>) {
  // expected-error @below {{expected elements of 32 or 64 bits, and no mean}}
  %y = pkb.reduce_axis sum %x axis 0 : tensor<8xbf16> -> tensor<1xbf16>
  return
}

// -----

func.func @f(%x: tensor<9xf32>) {
  // expected-error @below {{expected the result type 'tensor<3xf32>'}}
  %y = pkb.reduce_axis sum %x axis 0 chunk 4 : tensor<9xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{expected an entry for each of 1 ranks}}
  %y = pkb.by_rank [1, 2] : i32
  return
}
