// RUN: pkb-opt %s --split-input-file --pkb-join-ranks | FileCheck %s

// The signature is the union. Each function runs until it has to wait.
// CHECK-LABEL: func @root
// CHECK-SAME: %[[X:.*]]: tensor<8xf32> {pkb.name = "arg0", pkb.ranks = [0], pkb.replicated},
// CHECK-SAME: %[[Y:.*]]: tensor<8xf32> {pkb.name = "arg0", pkb.ranks = [1, 2]})
// CHECK-SAME: -> (tensor<8xf32> {pkb.name = "sum", pkb.ranks = [0]}) {
// CHECK-NEXT: %[[EXP:.*]] = math.exp %[[X]]
// CHECK-NEXT: %[[NEG:.*]] = arith.negf %[[Y]]
// CHECK-NEXT: %[[OWN:.*]] = pkb.merge %[[EXP]], %[[NEG]] ranks {{\[}}[0], [1, 2]]
// CHECK-NEXT: %[[SUM:.*]] = pkb.reduce %[[OWN]] root 0 by max :
// CHECK-NEXT: %[[TANH:.*]] = math.tanh %[[X]]
// CHECK-NEXT: %[[ADD:.*]] = arith.addf %[[SUM]], %[[TANH]]
// CHECK-NEXT: pkb.barrier
// CHECK-NEXT: return %[[ADD]]
// CHECK-NOT: @others
module attributes {pkb.world_size = 3 : i32} {
  func.func @root(%x: tensor<8xf32> {pkb.replicated}) -> (tensor<8xf32> {pkb.name = "sum"})
      attributes {pkb.ranks = [0]} {
    %0 = math.exp %x : tensor<8xf32>
    %1 = pkb.reduce %0 root 0 by max : tensor<8xf32>
    %2 = math.tanh %x : tensor<8xf32>
    %3 = arith.addf %1, %2 : tensor<8xf32>
    pkb.barrier
    return %3 : tensor<8xf32>
  }
  func.func @others(%y: tensor<8xf32>) attributes {pkb.ranks = [1, 2]} {
    %0 = arith.negf %y : tensor<8xf32>
    %1 = pkb.reduce %0 root 0 by max groups [[0, 1, 2]] : tensor<8xf32>
    pkb.barrier
    return
  }
}

// -----

// Only data orders collectives, so functions may list different groups in different orders.
// A function without a rank in the groups gets zeros, and need not hold the op.
// CHECK-LABEL: func @crossed
// CHECK-DAG: %[[FORTH:.*]] = pkb.all_reduce %{{.*}} groups {{\[}}[0, 1]]
// CHECK-DAG: %[[BACK:.*]] = pkb.all_reduce %{{.*}} groups {{\[}}[1, 0]]
// CHECK-DAG: %[[ZERO:.*]] = arith.constant dense<0>
// CHECK: return %[[FORTH]], %[[BACK]], %[[ZERO]]
module attributes {pkb.world_size = 3 : i32} {
  func.func @crossed(%x: tensor<8xi32>) -> tensor<8xi32> attributes {pkb.ranks = [0]} {
    %0 = pkb.all_reduce %x groups [[0, 1]] : tensor<8xi32>
    %1 = pkb.all_reduce %x groups [[1, 0]] : tensor<8xi32>
    return %0 : tensor<8xi32>
  }
  func.func @second(%x: tensor<8xi32>) -> tensor<8xi32> attributes {pkb.ranks = [1]} {
    %0 = pkb.all_reduce %x groups [[1, 0]] : tensor<8xi32>
    %1 = pkb.all_reduce %x groups [[0, 1]] : tensor<8xi32>
    return %0 : tensor<8xi32>
  }
  func.func @outside(%x: tensor<8xi32>) -> tensor<8xi32> attributes {pkb.ranks = [2]} {
    %0 = pkb.all_reduce %x groups [[0, 1]] : tensor<8xi32>
    return %0 : tensor<8xi32>
  }
}

// -----

// CHECK-LABEL: func @uneven
// CHECK: %[[OWN:.*]] = pkb.merge {{.*}} : tensor<4xf32>, tensor<2xf32> -> tensor<4xf32>
// CHECK: %[[ALL:.*]] = pkb.all_to_all %[[OWN]] {{.*}} : tensor<4xf32> -> tensor<5xf32>
// CHECK: %[[ONE:.*]] = tensor.extract_slice %[[ALL]][0] [1] [1]
// CHECK: return %[[ONE]], %[[ALL]]
module attributes {pkb.world_size = 2 : i32} {
  func.func @uneven(%x: tensor<4xf32>) -> tensor<1xf32> attributes {pkb.ranks = [0]} {
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 3], [0, 2]] : tensor<4xf32> -> tensor<1xf32>
    return %0 : tensor<1xf32>
  }
  func.func @second(%x: tensor<2xf32>) -> tensor<5xf32> attributes {pkb.ranks = [1]} {
    %0 = pkb.all_to_all %x split 0 concat 0 sizes [[1, 3], [0, 2]] : tensor<2xf32> -> tensor<5xf32>
    return %0 : tensor<5xf32>
  }
}

// -----

// A receive may come before its send, and may take its pairs from several.
// CHECK-LABEL: func @lone
// CHECK-SAME: (%[[X:.*]]: tensor<8xf32>, %[[Y:.*]]: tensor<8xf32>) ->
// CHECK-NEXT: %[[OWN:.*]] = pkb.merge %[[X]], %[[Y]] ranks {{\[}}[0], [1]]
// CHECK-NEXT: %[[FIRST:.*]] = pkb.permute %[[OWN]] pairs {{\[}}[0, 1], [1, 0]]
// CHECK-NEXT: %[[SECOND:.*]] = pkb.permute %[[FIRST]] pairs {{\[}}[0, 1]]
// CHECK-NEXT: return %[[SECOND]]
module attributes {pkb.world_size = 2 : i32} {
  func.func @lone(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
    %0 = pkb.receive_from pairs [[0, 1], [1, 0]] : tensor<8xf32>
    pkb.send_to %x pairs [[0, 1]] : tensor<8xf32>
    pkb.send_to %y pairs [[1, 0]] : tensor<8xf32>
    pkb.send_to %0 pairs [[0, 1]] : tensor<8xf32>
    %1 = pkb.receive_from pairs [[0, 1]] : tensor<8xf32>
    return %1 : tensor<8xf32>
  }
}

// -----

// Two stages of two ranks run one function. It is copied for each stage, not for each rank.
// CHECK-LABEL: func @stages
// CHECK-SAME: (%[[X:.*]]: tensor<8xf32>) ->
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant dense<0.0
// CHECK-NEXT: %[[IN:.*]] = arith.addf %[[ZERO]], %[[X]]
// CHECK-NEXT: %[[OWN:.*]] = pkb.merge %[[IN]] ranks {{\[}}[0, 1]]
// CHECK-NEXT: %[[FIRST:.*]] = pkb.all_reduce %[[OWN]] groups {{\[}}[0, 1]]
// CHECK-NEXT: %[[SENT:.*]] = pkb.merge %[[FIRST]] ranks {{\[}}[0, 1]]
// CHECK-NEXT: %[[GOT:.*]] = pkb.permute %[[SENT]] pairs {{\[}}[0, 2], [1, 3]]
// CHECK-NEXT: %[[IN:.*]] = arith.addf %[[GOT]], %[[X]]
// CHECK-NEXT: %[[OWN:.*]] = pkb.merge %[[IN]] ranks {{\[}}[2, 3]]
// CHECK-NEXT: %[[SECOND:.*]] = pkb.all_reduce %[[OWN]] groups {{\[}}[2, 3]]
// CHECK-NEXT: %[[OWN:.*]] = pkb.merge %[[FIRST]], %[[SECOND]] ranks {{\[}}[0, 1], [2, 3]]
// CHECK-NEXT: %[[Y:.*]] = pkb.permute %[[OWN]] pairs {{\[}}[0, 0], [1, 1], [2, 2], [3, 3]]
// CHECK-NEXT: return %[[Y]]
module attributes {pkb.world_size = 4 : i32} {
  func.func @stages(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = pkb.receive_from pairs [[0, 2], [1, 3]] : tensor<8xf32>
    %1 = arith.addf %0, %x : tensor<8xf32>
    %2 = pkb.all_reduce %1 groups [[0, 1], [2, 3]] : tensor<8xf32>
    pkb.send_to %2 pairs [[0, 2], [1, 3]] : tensor<8xf32>
    return %2 : tensor<8xf32>
  }
}
