// RUN: pkb-opt %s --split-input-file --verify-diagnostics

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    // expected-error @below {{expected a route, a kind and an id exactly if it crosses ranks}}
    %c = pkb.send %x by sum local : tensor<8xf32> -> <tensor<8xf32>>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    // expected-error @below {{expected to split and concat along axes below 1}}
    %c = pkb.send %x split 1 by sum via peer {id = 0, kind = "all_reduce"} : tensor<8xf32> -> <tensor<8xf32>>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    // expected-error @below {{expected a member's part to be 'tensor<4xf32>', found 'tensor<8xf32>'}}
    %c = pkb.send %x split 0 by sum via peer {id = 0, kind = "all_reduce"} : tensor<8xf32> -> <tensor<8xf32>>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>) {
    // expected-error @below {{expected cuts only in even parts that go via nccl}}
    %c = pkb.send %x split 0 by sum via peer {cuts = array<i64: 2>, id = 0, kind = "all_reduce"} : tensor<8xf32> -> <tensor<4xf32>>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>) {
    // expected-error @below {{expected cuts that rise strictly between 0 and 4}}
    %c = pkb.send %x split 0 by sum via nccl {cuts = array<i64: 2, 4>, id = 0, kind = "all_reduce"} : tensor<8xf32> -> <tensor<4xf32>>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    %c = pkb.send %x local : tensor<8xf32> -> <tensor<8xf32>>
    // expected-error @below {{expected 'own' exactly if its sender has 'skip_self'}}
    %r = pkb.receive %c own(%x : tensor<8xf32>) : tensor<8xf32>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    // expected-error @below {{expected a frame that places 'tensor<8xf32>' in its domain, for result 1}}
    %a, %b = pkb.phase map -> tensor<8xf32>, tensor<8xf32>
        attributes {frames = [array<i64: 0>, array<i64: -1>]} {
      pkb.yield %x, %y : tensor<8xf32>, tensor<8xf32>
    }
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    // expected-error @below {{expected GEMMs exactly in a gemm or dot phase}}
    %a = pkb.phase gemm -> tensor<8xf32> {
      pkb.yield %x : tensor<8xf32>
    }
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    // expected-error @below {{expected to end in a pkb.yield of its results}}
    %a = pkb.kernel -> tensor<4xf32> {
      pkb.yield %x : tensor<8xf32>
    }
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    %a = pkb.kernel -> tensor<8xf32> {
      // expected-error @below {{expected to be inside a phase of its kernel}}
      %sum = arith.addf %x, %y : tensor<8xf32>
      pkb.yield %sum : tensor<8xf32>
    }
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<8xf32>, %y: tensor<8xf32>) {
    scf.execute_region {
      // expected-error @below {{expects parent op to be one of 'pkb.phase, pkb.kernel, pkb.recurrence'}}
      pkb.yield %x : tensor<8xf32>
    }
    return
  }
}
