// RUN: pkb-opt %s --pkb-convert-graph-to-tile --split-input-file --verify-diagnostics

func.func @not_fused(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{expected a fused graph, in which all ops are in kernels}}
  %y = math.exp %x : tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

func.func @no_tiles(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = pkb.kernel -> tensor<8xf32> {
    // expected-error @below {{expected its tiles and their order to be chosen}}
    %copy = pkb.phase map -> tensor<8xf32> attributes {order_axis = 0} {
      pkb.yield %x : tensor<8xf32>
    }
    pkb.yield %copy : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}

// -----

!t = tensor<8x8xf16>
func.func @order_along_a_missing_axis(%x: !t) -> !t {
  %y = pkb.kernel -> !t {
    // expected-error @below {{expected its tiles and their order to be chosen}}
    %product = pkb.phase gemm -> !t attributes {tile = array<i64: 64, 64>, stages = 2, order_axis = 2} {
      %h = pkb.gemm %x, %x : !t, !t -> !t
      pkb.yield %h : !t
    }
    pkb.yield %product : !t
  }
  return %y : !t
}

// -----

!t = tensor<1073741824x1x1xf32>
func.func @too_many_tiles(%x: !t) -> !t {
  %y = pkb.kernel -> !t {
    // expected-error @below {{expected at most 2^28 tiles on all ranks}}
    %copy = pkb.phase map -> !t attributes {tile = array<i64: 128, 8>, step = array<i64: 128, 8>,
        warps = array<i64: 4, 1>, lanes = array<i64: 32, 1>, order_axis = 0} {
      pkb.yield %x : !t
    }
    pkb.yield %copy : !t
  }
  return %y : !t
}

// -----

!t = tensor<8xf32>
module attributes {pkb.world_size = 2 : i32} {
  func.func @other_transport(%x: !t) -> !t {
    %y = pkb.kernel -> !t {
      %channel = pkb.phase map -> !pkb.channel<!t> {
        // expected-error @below {{was fused for the transport 'nccl', not for 'peer'}}
        %sent = pkb.send %x by sum via nccl {id = 0, kind = "all_reduce"} : !t -> <!t>
        pkb.yield %sent : !pkb.channel<!t>
      }
      %sum = pkb.phase map -> !t {
        %received = pkb.receive %channel : !t
        pkb.yield %received : !t
      }
      pkb.yield %sum : !t
    }
    return %y : !t
  }
}
