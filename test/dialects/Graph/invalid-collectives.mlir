// RUN: pkb-opt %s --split-input-file --verify-diagnostics

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xi32>) {
    // expected-error @below {{cannot combine 'i32' by mean; expected floats}}
    %0 = pkb.all_reduce %x by mean : tensor<4xi32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xi1>) {
    // expected-error @below {{cannot combine 'i1' by sum; expected min or max}}
    %0 = pkb.reduce %x root 0 : tensor<4xi1>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf8E5M2>) {
    // expected-error @below {{cast it to a wider float first}}
    %0 = pkb.reduce_scatter %x axis 0 by max : tensor<4xf8E5M2> -> tensor<2xf8E5M2>
    return
  }
}

// -----

module attributes {pkb.world_size = 4 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{expected a root that is a place in a group, from 0 to 1, but found 2}}
    %0 = pkb.broadcast %x root 2 groups [[2, 3]] : tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{from 0 to 1, but found -1}}
    %0 = pkb.gather %x axis 0 root -1 : tensor<4xf32> -> tensor<8xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 3 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{does not divide among 3 ranks}}
    %0 = pkb.scatter %x axis 0 root 0 : tensor<4xf32> -> tensor<1xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8x6xf32>) {
    // expected-error @below {{expected the result type 'tensor<4x12xf32>'}}
    %0 = pkb.all_to_all %x split 0 concat 1 : tensor<8x6xf32> -> tensor<8x6xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{expected uneven parts to be split and joined along one axis}}
    %0 = pkb.all_to_all %x split 0 concat 1 sizes [[1, 1], [1, 1]] : tensor<4xf32> -> tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{expected 2 lists of 2 sizes, none negative}}
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 1], [1]] : tensor<4xf32> -> tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{expected 2 lists of 2 sizes, none negative}}
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, -1], [1, 1]] : tensor<4xf32> -> tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{sends 5 indices from rank 1, but its input has 4}}
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 1], [2, 3]] : tensor<4xf32> -> tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{sends 5 indices to rank 1, but its result has 4}}
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 3], [0, 2]] : tensor<4xf32> -> tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 3 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{expected a source and a target, but pair 0 has 3 ranks}}
    %0 = pkb.permute %x pairs [[0, 1, 2]] : tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 3 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{has rank 0 twice as a source}}
    %0 = pkb.permute %x pairs [[0, 1], [0, 2]] : tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 3 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{has rank 1 twice as a target}}
    %0 = pkb.permute %x pairs [[0, 1], [2, 1]] : tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) attributes {pkb.ranks = [0]} {
    // expected-error @below {{has the source 1, which does not run this function}}
    pkb.send_to %x pairs [[1, 0]] : tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f() attributes {pkb.ranks = [0]} {
    // expected-error @below {{has the target 1, which does not run this function}}
    %0 = pkb.receive_from pairs [[0, 1]] : tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f() {
    // expected-error @below {{expected ranks from 0 to 1, but found 2}}
    pkb.barrier groups [[0, 2]]
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{expected a list of ranks for each of its 2 inputs, but found 1}}
    %0 = pkb.merge %x, %x ranks [[0]] : tensor<4xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) {
    // expected-error @below {{has rank 0 in two groups}}
    %0 = pkb.merge %x, %x ranks [[0], [0, 1]] : tensor<4xf32>
    return
  }
}
