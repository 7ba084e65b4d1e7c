// RUN: pkb-opt %s --split-input-file --verify-diagnostics

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{has rank 1 in two groups, 0 and 1}}
    %0 = pkb.all_reduce %x groups [[0, 1], [1, 2]] : tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{has rank 2 twice in group 1}}
    %0 = pkb.all_reduce %x groups [[0, 1], [2, 2]] : tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{expected ranks, but found an empty list}}
    %0 = pkb.all_reduce %x groups [] : tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{expected groups of one size, but group 0 has 3 ranks and group 1 has 1}}
    %0 = pkb.all_reduce %x groups [[0, 1, 2], [3]] : tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{expected ranks from 0 to 3, but found 4}}
    %0 = pkb.all_gather %x axis 0 groups [[1, 2, 3, 4]] : tensor<8x6xf32> -> tensor<32x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{expected ranks from 0 to 3, but found -1}}
    %0 = pkb.reduce_scatter %x axis 0 groups [[-1, 0, 1, 2]] : tensor<8x6xf32> -> tensor<2x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{array of arrays of ranks}}
    %0 = pkb.all_reduce %x groups [0, 1, 2, 3] : tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<?xf32>) {
    // expected-error @below {{must be statically shaped tensor of floats or signless integers}}
    %0 = pkb.all_reduce %x : tensor<?xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{has axis 2, but 'tensor<8x6xf32>' has 2 axes}}
    %0 = pkb.all_gather %x axis 2 : tensor<8x6xf32> -> tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{has axis -1, but 'tensor<8x6xf32>' has 2 axes}}
    %0 = pkb.reduce_scatter %x axis -1 : tensor<8x6xf32> -> tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{expected the result type 'tensor<16x6xf32>', but found 'tensor<32x6xf32>'}}
    %0 = pkb.all_gather %x axis 0 groups [[0, 1], [2, 3]] : tensor<8x6xf32> -> tensor<32x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{requires the same element type}}
    %0 = pkb.all_gather %x axis 0 : tensor<8x6xf32> -> tensor<32x6xf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<4611686018427387904xf32>) {
    // expected-error @below {{overflows 64 bits}}
    %0 = pkb.all_gather %x axis 0 : tensor<4611686018427387904xf32> -> tensor<0xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{scatters axis 1 of size 6, which does not divide among 4 ranks}}
    %0 = pkb.reduce_scatter %x axis 1 : tensor<8x6xf32> -> tensor<8x1xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{expected the result type 'tensor<2x6xf32>'}}
    %0 = pkb.reduce_scatter %x axis 0 : tensor<8x6xf32> -> tensor<8x6xf32>
    return
  }
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{needs the number of ranks}}
  %0 = pkb.all_reduce %x : tensor<8x6xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{must be 32-bit signless integer}}
  %0 = "pkb.rank"() : () -> i64
  return
}

// -----

func.func @f(%a: tensor<2x3xi32>, %b: tensor<3x5xi32>) {
  // expected-error @below {{must be statically shaped tensor of bf16, f16, f32 or f64}}
  %0 = pkb.gemm %a, %b : tensor<2x3xi32>, tensor<3x5xi32> -> tensor<2x5xi32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf16>, %b: tensor<3xf16>) {
  // expected-error @below {{expected a matrix, but found 'tensor<3xf16>'}}
  %0 = pkb.gemm %a, %b : tensor<2x3xf16>, tensor<3xf16> -> tensor<2xf16>
  return
}

// -----

func.func @f(%a: tensor<2x3xf16>, %b: tensor<3x5xbf16>) {
  // expected-error @below {{expected operands of one element type, but found 'f16' and 'bf16'}}
  %0 = pkb.gemm %a, %b : tensor<2x3xf16>, tensor<3x5xbf16> -> tensor<2x5xf16>
  return
}

// -----

func.func @f(%a: tensor<2x3xf16>, %b: tensor<3x5xf16>) {
  // expected-error @below {{expected a result of 'f16', but found 'bf16'}}
  %0 = pkb.gemm %a, %b : tensor<2x3xf16>, tensor<3x5xf16> -> tensor<2x5xbf16>
  return
}

// -----

func.func @f(%a: tensor<2x3xf16>, %b: tensor<3x5xf16>) {
  // expected-error @below {{expected one contracted size, but lhs has 3 and rhs has 5}}
  %0 = pkb.gemm %a, %b transposed : tensor<2x3xf16>, tensor<3x5xf16> -> tensor<2x5xf16>
  return
}

// -----

func.func @f(%a: tensor<2x3xf16>, %b: tensor<3x5xf16>) {
  // expected-error @below {{expected the result type 'tensor<2x5xf16>', but found 'tensor<5x2xf16>'}}
  %0 = pkb.gemm %a, %b : tensor<2x3xf16>, tensor<3x5xf16> -> tensor<5x2xf16>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @below {{expected an axis to normalise}}
  %0 = pkb.rms_norm %x epsilon 0.5 : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{expected a finite epsilon of at least 0}}
  %0 = pkb.rms_norm %x epsilon -0.5 : tensor<8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{expected a finite epsilon of at least 0}}
  %0 = pkb.layer_norm %x epsilon 0x7FC00000 : tensor<8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>, %w: tensor<8xf32>) {
  // expected-error @below {{weight has the type of one row of the input}}
  %0 = "pkb.rms_norm"(%x, %w) <{epsilon = 0.5 : f32}>
      : (tensor<8x6xf32>, tensor<8xf32>) -> tensor<8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>, %b: tensor<6xf16>) {
  // expected-error @below {{bias has the type of one row of the input}}
  %0 = "pkb.layer_norm"(%x, %b)
      <{epsilon = 0.5 : f32, operandSegmentSizes = array<i32: 1, 0, 1>}>
      : (tensor<8x6xf32>, tensor<6xf16>) -> tensor<8x6xf32>
  return
}

// -----

func.func @f(%a: tensor<2x4x3xf16>, %b: tensor<3x3x5xf16>) {
  // expected-error @below {{expected batch axes that are equal, or absent on one side}}
  %0 = pkb.gemm %a, %b : tensor<2x4x3xf16>, tensor<3x3x5xf16> -> tensor<2x4x5xf16>
  return
}

// -----

func.func @f(%a: tensor<4x3xf16>, %b: tensor<2x3x5xf16>) {
  // expected-error @below {{expected the result type 'tensor<2x4x5xf16>'}}
  %0 = pkb.gemm %a, %b : tensor<4x3xf16>, tensor<2x3x5xf16> -> tensor<4x5xf16>
  return
}

// -----

func.func @f(%a: tensor<4x4xf16>) {
  // expected-error @below {{expected 'plus' to be the result of a gemm}}
  %0 = pkb.gemm %a, %a plus %a : tensor<4x4xf16>, tensor<4x4xf16> -> tensor<4x4xf16>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{expected to normalise 1 to 2 axes, but found 3}}
  %0 = pkb.rms_norm %x epsilon 0.5 axes 3 : tensor<8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{expected to normalise 1 to 2 axes, but found 0}}
  %0:3 = pkb.layer_norm_backward %x, %x epsilon 0.5 axes 0 : tensor<8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{the weight's gradient has the type of one row of the input, 'tensor<6xf32>'}}
  %0:2 = "pkb.rms_norm_backward"(%x, %x) <{epsilon = 0.5 : f32}>
      : (tensor<8x6xf32>, tensor<8x6xf32>) -> (tensor<8x6xf32>, tensor<8xf32>)
  return
}

// -----

func.func @f() {
  // expected-error @below {{has axis 1, but}}
  %0 = pkb.iota axis 1 : tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>, %i: tensor<4x5xi32>) {
  // expected-error @below {{expected indices with the shape of 'tensor<8x6xf32>' on all axes but 0}}
  %0 = pkb.take %x[%i] axis 0 : tensor<8x6xf32>, tensor<4x5xi32> -> tensor<4x5xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>, %i: tensor<4x6xi32>) {
  // expected-error @below {{expected the result type 'tensor<4x6xf32>'}}
  %0 = pkb.take %x[%i] axis 0 : tensor<8x6xf32>, tensor<4x6xi32> -> tensor<8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>, %i: tensor<8x6xi32>) {
  // expected-error @below {{expected sum, product, min or max, but found mean}}
  %0 = pkb.put %x into %x[%i] axis 0 by mean : tensor<8x6xf32>, tensor<8x6xf32>, tensor<8x6xi32>
  return
}

// -----

func.func @f(%x: tensor<4xi1>, %i: tensor<4xi32>) {
  // expected-error @below {{cannot combine 'i1' by sum}}
  %0 = pkb.put %x into %x[%i] axis 0 by sum : tensor<4xi1>, tensor<4xi1>, tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>, %u: tensor<4xf32>, %i: tensor<4xi32>) {
  // expected-error @below {{expected indices with the shape of}}
  %0 = pkb.put %u into %x[%i] axis 0 : tensor<4xf32>, tensor<8x6xf32>, tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{has axis 2, but}}
  %0 = pkb.cumsum %x axis 2 : tensor<8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{has axis -1, but}}
  %0:2 = pkb.sort %x axis -1 : tensor<8x6xf32>, tensor<8x6xi32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{takes 7 elements of an axis of size 6}}
  %0:2 = pkb.top_k %x axis 1 : tensor<8x6xf32> -> tensor<8x7xf32>, tensor<8x7xi32>
  return
}

// -----

func.func @f(%x: tensor<8x6xf32>) {
  // expected-error @below {{expected results with the shape of}}
  %0:2 = pkb.top_k %x axis 1 : tensor<8x6xf32> -> tensor<4x2xf32>, tensor<4x2xi32>
  return
}

// -----

func.func @f(%a: tensor<4x4xf16>) {
  // expected-error @below {{expected an index along K to start at for each rank}}
  %0 = pkb.gemm %a, %a {starts = array<i32: 0, 2>} : tensor<4x4xf16>, tensor<4x4xf16> -> tensor<4x4xf16>
  return
}
