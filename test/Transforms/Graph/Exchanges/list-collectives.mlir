// RUN: pkb-opt %s --pkb-list-collectives --cse --pkb-split-collectives | FileCheck %s

// The list keeps a collective that nothing is left of.

// CHECK: collectives = [{ids = array<i64>, kind = "all_gather"}, {ids = array<i64: 0>, kind = "all_reduce"}]
// CHECK: pkb.send {{.*}} {id = 0 : i64, kind = "all_reduce"}
module attributes {pkb.world_size = 2 : i32} {
  func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
    %unused = pkb.all_gather %x axis 0 : tensor<4xf32> -> tensor<8xf32>
    %y = pkb.all_reduce %x : tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
