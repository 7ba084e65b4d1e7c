// RUN: pkb-opt %s --verify-diagnostics --split-input-file

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected at most one root, below 2}}
    %c = pkb.send %x from 2 via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected ranks below 2}}
    %c = pkb.send %x by sum via peer {id = 0, kind = "k", ranks = array<i32: 2>} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected pairs of ranks below 2, with each at most once on each side}}
    %c = pkb.send %x pairs [[0, 1], [1, 1]] via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected no groups, root or split with pairs}}
    %c = pkb.send %x to 0 pairs [[0, 1]] via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected exactly one of 'from', 'pairs', 'by' and 'concat'}}
    %c = pkb.send %x to 0 via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected sizes along one axis, from each of 2 members to each}}
    %c = pkb.send %x split 0 concat 0 sizes [[1, 1]] via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected sizes that vary by sender only with 'concat'}}
    %c = pkb.send %x split 0 by sum sizes [[1, 2], [2, 1]] via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected an input with room for the 9 indices of member 1}}
    %c = pkb.send %x split 0 concat 0 sizes [[1, 1], [4, 5]] via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    // expected-error @below {{expected a channel with room for 9 indices}}
    %c = pkb.send %x split 0 concat 0 sizes [[4, 1], [5, 1]] via peer {id = 0, kind = "k"} : !t -> <!t>
    return
  }
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: !t) {
    %a = pkb.send %x by sum via peer {id = 0, kind = "k", ranks = array<i32: 0>} : !t -> <!t>
    // expected-note @below {{see this send}}
    %b = pkb.send %x by max via peer {id = 0, kind = "k", ranks = array<i32: 1>} : !t -> <!t>
    // expected-error @below {{expected sends of one exchange, from different ranks}}
    %y = pkb.receive %a, %b : !t
    return
  }
}
