// RUN: pkb-opt %s --cse --canonicalize | FileCheck %s

// Another function may wait for each of these, used or not.
module attributes {pkb.world_size = 2 : i32} {
  // CHECK-COUNT-2: pkb.send_to
  // CHECK-COUNT-2: pkb.receive_from
  // CHECK-COUNT-2: pkb.barrier
  func.func @kept(%x: tensor<4xf32>) {
    pkb.send_to %x pairs [[0, 1]] : tensor<4xf32>
    pkb.send_to %x pairs [[0, 1]] : tensor<4xf32>
    %0 = pkb.receive_from pairs [[0, 1]] : tensor<4xf32>
    %1 = pkb.receive_from pairs [[0, 1]] : tensor<4xf32>
    pkb.barrier
    pkb.barrier
    return
  }
}
