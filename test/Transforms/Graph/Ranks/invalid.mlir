// RUN: pkb-opt %s --split-input-file --pkb-join-ranks --verify-diagnostics

module attributes {pkb.world_size = 2 : i32} {
  // expected-note @below {{the other function}}
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0, 1]} {
    return
  }
  // expected-error @below {{rank 1 runs both @a and @b}}
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    return
  }
}

// -----

// expected-error @below {{expected each rank to run one function, but rank 2 runs none}}
module attributes {pkb.world_size = 3 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-note @below {{the op on rank 0}}
    %0 = pkb.all_reduce %x : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1022xbf16>) attributes {pkb.ranks = [1]} {
    // expected-error @below {{all_reduce by sum of tensor<1022xbf16> on rank 1, but all_reduce by sum of tensor<1024xbf16> on rank 0}}
    %0 = pkb.all_reduce %x : tensor<1022xbf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-note @below {{the op on rank 0}}
    %0 = pkb.all_reduce %x : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xf16>) attributes {pkb.ranks = [1]} {
    // expected-error @below {{of tensor<1024xf16> on rank 1, but all_reduce by sum of tensor<1024xbf16> on rank 0}}
    %0 = pkb.all_reduce %x : tensor<1024xf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 3 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-note @below {{the op on rank 0}}
    %0 = pkb.all_reduce %x : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1, 2]} {
    // expected-error @below {{all_reduce by max of tensor<1024xbf16> on ranks 1, 2, but all_reduce by sum}}
    %0 = pkb.all_reduce %x by max : tensor<1024xbf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-note @below {{the op on rank 0}}
    %0 = pkb.all_reduce %x : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    // expected-error @below {{barrier on rank 1, but all_reduce}}
    pkb.barrier
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-note @below {{the op on rank 0}}
    %0 = pkb.broadcast %x root 0 : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    // expected-error @below {{broadcast root 1 of tensor<1024xbf16> on rank 1, but broadcast root 0}}
    %0 = pkb.broadcast %x root 1 : tensor<1024xbf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-note @below {{the op on rank 0}}
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 2], [3, 4]]
        : tensor<1024xbf16> -> tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    // expected-error @below {{sizes [[1, 3], [2, 4]] of tensor<?xbf16> on rank 1, but}}
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 3], [2, 4]]
        : tensor<1024xbf16> -> tensor<1024xbf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    %0 = pkb.all_reduce %x : tensor<1024xbf16>
    // expected-error @below {{'pkb.all_reduce' on rank 0 has no match on rank 1: it is collective 2 with these groups, and @b has 1}}
    %1 = pkb.all_reduce %x : tensor<1024xbf16>
    return
  }
  // expected-note @below {{the function that lacks it}}
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    %0 = pkb.all_reduce %x : tensor<1024xbf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-note @below {{the op on rank 0}}
    pkb.send_to %x pairs [[0, 1]] : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    // expected-error @below {{rank 1 receives 'tensor<1024xf16>', but rank 0 sends 'tensor<1024xbf16>'}}
    %0 = pkb.receive_from pairs [[0, 1]] : tensor<1024xf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-error @below {{'pkb.send_to' has no match: rank 0 sends 1 to rank 1, which receives 0 from it}}
    pkb.send_to %x pairs [[0, 1]] : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    // expected-error @below {{'pkb.receive_from' has no match: rank 0 sends 0 to rank 1}}
    %0 = pkb.receive_from pairs [[0, 1]] : tensor<1024xbf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-error @below {{ranks wait for each other: 'pkb.receive_from' on rank 0 needs its own result}}
    %0 = pkb.receive_from pairs [[1, 0]] : tensor<1024xbf16>
    // expected-note @below {{it waits for 'pkb.send_to' on rank 0}}
    pkb.send_to %0 pairs [[0, 1]] : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    // expected-note @below {{it waits for 'pkb.receive_from' on rank 1}}
    %0 = pkb.receive_from pairs [[0, 1]] : tensor<1024xbf16>
    // expected-note @below {{it waits for 'pkb.send_to' on rank 1}}
    pkb.send_to %0 pairs [[1, 0]] : tensor<1024xbf16>
    return
  }
}

// -----

module attributes {pkb.world_size = 2 : i32} {
  func.func @a(%x: tensor<1024xbf16>) attributes {pkb.ranks = [0]} {
    // expected-error @below {{'pkb.all_reduce' on ranks 0, 1 needs its own result}}
    %0 = pkb.all_reduce %x groups [[0, 1]] : tensor<1024xbf16>
    // expected-note @below {{it waits for 'pkb.all_reduce' on ranks 0, 1}}
    %1 = pkb.all_reduce %0 groups [[1, 0]] : tensor<1024xbf16>
    return
  }
  func.func @b(%x: tensor<1024xbf16>) attributes {pkb.ranks = [1]} {
    %0 = pkb.all_reduce %x groups [[1, 0]] : tensor<1024xbf16>
    %1 = pkb.all_reduce %0 groups [[0, 1]] : tensor<1024xbf16>
    return
  }
}
