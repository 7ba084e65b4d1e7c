// RUN: pkb-opt %s --pkb-split-collectives \
// RUN:   | FileCheck %s --check-prefixes=CHECK,PEER -DROUTE=peer --implicit-check-not=pkb.send
// RUN: pkb-opt %s --pkb-split-collectives=transport=nccl \
// RUN:   | FileCheck %s --check-prefixes=CHECK,NCCL -DROUTE=nccl --implicit-check-not=pkb.send

!uneven = tensor<5x7x1023x4xf32>
!fives = tensor<5x5x5x5x5x5x5xf32>

module attributes {pkb.world_size = 4 : i32} {
  // CHECK-LABEL: @gather_and_scatter
  // CHECK-SAME: (%[[X:.*]]: tensor<4x8xf32>)
  // CHECK: %[[GATHER:.*]] = pkb.send %[[X]] concat 1 groups {{\[}}[0, 2], [3, 1]] via [[ROUTE]] {id = 0 : i64, kind = "all_gather"}
  // CHECK: %[[WHOLE:.*]] = pkb.receive %[[GATHER]] : tensor<4x16xf32>
  // CHECK: %[[SCATTER:.*]] = pkb.send %[[WHOLE]] split 0 by sum via [[ROUTE]] {id = 1 : i64, kind = "reduce_scatter"}
  // CHECK: %[[PART:.*]] = pkb.receive %[[SCATTER]] : tensor<1x16xf32>
  // CHECK: return %[[PART]]
  func.func @gather_and_scatter(%x: tensor<4x8xf32>) -> tensor<1x16xf32> {
    %whole = pkb.all_gather %x axis 1 groups [[0, 2], [3, 1]] : tensor<4x8xf32> -> tensor<4x16xf32>
    %part = pkb.reduce_scatter %whole axis 0 : tensor<4x16xf32> -> tensor<1x16xf32>
    return %part : tensor<1x16xf32>
  }

  // CHECK-LABEL: @alone_or_unused
  // CHECK-SAME: (%[[X:.*]]: tensor<4xf32>)
  // CHECK-NEXT: return %[[X]]
  func.func @alone_or_unused(%x: tensor<4xf32>) -> tensor<4xf32> {
    %alone = pkb.all_reduce %x groups [[0], [1], [2], [3]] : tensor<4xf32>
    %sum = pkb.all_reduce %x : tensor<4xf32>
    %unused = math.exp %sum : tensor<4xf32>
    return %alone : tensor<4xf32>
  }

  // CHECK-LABEL: @sum_of_256_KiB
  // CHECK: pkb.send %{{.*}} by sum via [[ROUTE]] {id = 0 : i64, kind = "all_reduce"}
  func.func @sum_of_256_KiB(%x: tensor<65536xf32>) -> tensor<65536xf32> {
    %sum = pkb.all_reduce %x : tensor<65536xf32>
    return %sum : tensor<65536xf32>
  }

  // Both exchanges name one collective, and the parts are rounded up.
  // CHECK-LABEL: @sum_of_one_element_more
  // CHECK: %[[SCATTER:.*]] = pkb.send %{{.*}} split 0 by sum via [[ROUTE]] {id = 0 : i64, kind = "all_reduce"}
  // CHECK: %[[PART:.*]] = pkb.receive %[[SCATTER]] : tensor<16385xf32>
  // CHECK: %[[GATHER:.*]] = pkb.send %[[PART]] concat 0 via [[ROUTE]] {id = 0 : i64, kind = "all_reduce"}
  // CHECK: %[[SUM:.*]] = pkb.receive %[[GATHER]] : tensor<65537xf32>
  // CHECK: return %[[SUM]]
  func.func @sum_of_one_element_more(%x: tensor<65537xf32>) -> tensor<65537xf32> {
    %sum = pkb.all_reduce %x : tensor<65537xf32>
    return %sum : tensor<65537xf32>
  }

  // CHECK-LABEL: @sum_of_two_ranks
  // CHECK: pkb.send %{{.*}} by sum groups
  // CHECK-NOT: pkb.send
  func.func @sum_of_two_ranks(%x: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
    %sum = pkb.all_reduce %x groups [[0, 1], [2, 3]] : tensor<1024x1024xf32>
    return %sum : tensor<1024x1024xf32>
  }

  // CHECK-LABEL: @large_sum_of_two_ranks
  // CHECK: pkb.send %{{.*}} split 0 by sum groups
  // CHECK: pkb.send %{{.*}} concat 0 groups
  func.func @large_sum_of_two_ranks(%x: tensor<4096x1024xf32>) -> tensor<4096x1024xf32> {
    %sum = pkb.all_reduce %x groups [[0, 1], [2, 3]] : tensor<4096x1024xf32>
    return %sum : tensor<4096x1024xf32>
  }

  // CHECK-LABEL: @product_of_two_ranks
  // PEER: pkb.send %{{.*}} by sum groups
  // NCCL: pkb.send %{{.*}} split 0 by sum groups
  // NCCL: pkb.send %{{.*}} concat 0 groups
  func.func @product_of_two_ranks(%a: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
    %x = pkb.gemm %a, %a : tensor<1024x1024xf32>, tensor<1024x1024xf32> -> tensor<1024x1024xf32>
    %sum = pkb.all_reduce %x groups [[0, 1], [2, 3]] : tensor<1024x1024xf32>
    return %sum : tensor<1024x1024xf32>
  }

  // Axis 0 would leave a member nothing, and axis 1 would pad 7 to 8.
  // CHECK-LABEL: @first_axis_that_divides_well
  // CHECK: pkb.send %{{.*}} split 2 by sum
  // CHECK: pkb.send %{{.*}} concat 2
  func.func @first_axis_that_divides_well(%x: !uneven) -> !uneven {
    %sum = pkb.all_reduce %x : !uneven
    return %sum : !uneven
  }

  // CHECK-LABEL: @no_axis_to_divide
  // CHECK: pkb.send %{{.*}} by sum via
  func.func @no_axis_to_divide(%x: !fives) -> !fives {
    %sum = pkb.all_reduce %x : !fives
    return %sum : !fives
  }

  // CHECK-LABEL: @from_a_root
  // CHECK: %[[ALL:.*]] = pkb.send %{{.*}} from 1 via [[ROUTE]] {id = 0 : i64, kind = "broadcast", ranks = array<i32: 1>}
  // CHECK-NEXT: %[[COPY:.*]] = pkb.receive %[[ALL]]
  // CHECK-NEXT: pkb.send %[[COPY]] split 0 from 2 via [[ROUTE]] {id = 1 : i64, kind = "scatter", ranks = array<i32: 2>}
  // CHECK-NOT: arith.select
  func.func @from_a_root(%x: tensor<4xi8>) -> tensor<1xi8> {
    %copy = pkb.broadcast %x root 1 : tensor<4xi8>
    %part = pkb.scatter %copy axis 0 root 2 : tensor<4xi8> -> tensor<1xi8>
    return %part : tensor<1xi8>
  }

  // The root owns no part, and the others get zeros.
  // CHECK-LABEL: @large_reduce
  // CHECK: pkb.send %{{.*}} split 0 by max sizes {{\[}}[30000, 0, 30000, 30000], [30000, 0,
  // CHECK: %[[GATHER:.*]] = pkb.send %{{.*}} concat 0 sizes {{.*}}, [0, 0, 0, 0], {{.*}} to 1 via {{.*}} ranks = array<i32: 0, 2, 3>}
  // CHECK: %[[WHOLE:.*]] = pkb.receive %[[GATHER]]
  // CHECK: pkb.by_rank [0, 90000, 0, 0]
  // CHECK: arith.select %{{.*}}, %[[WHOLE]],
  func.func @large_reduce(%x: tensor<90000xf32>) -> tensor<90000xf32> {
    %y = pkb.reduce %x root 1 by max : tensor<90000xf32>
    return %y : tensor<90000xf32>
  }

  // Only rank 1 needs the result, so nobody needs zeros.
  // CHECK-LABEL: @needed_only_by_its_target
  // CHECK: %[[SENT:.*]] = pkb.send %{{.*}} pairs {{\[}}[0, 1]] via {{.*}} ranks = array<i32: 0>}
  // CHECK-NEXT: %[[Y:.*]] = pkb.receive %[[SENT]]
  // CHECK-NEXT: return %[[Y]]
  func.func @needed_only_by_its_target(%x: tensor<4xf32>)
      -> (tensor<4xf32> {pkb.ranks = array<i32: 1>}) {
    %y = pkb.permute %x pairs [[0, 1]] : tensor<4xf32>
    return %y : tensor<4xf32>
  }

  // CHECK-LABEL: @merged
  // CHECK-SAME: (%[[A:.*]]: tensor<4xf32>, %[[B:.*]]: tensor<4xf32>)
  // CHECK: %[[FIRST:.*]] = pkb.send %[[A]] by sum via {{.*}} ranks = array<i32: 2>}
  // CHECK: %[[REST:.*]] = pkb.send %[[B]] by sum via {{.*}} ranks = array<i32: 0, 1, 3>}
  // CHECK: pkb.receive %[[FIRST]], %[[REST]]
  func.func @merged(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
    %x = pkb.merge %a, %b ranks [[2], [0, 1, 3]] : tensor<4xf32>
    %y = pkb.all_reduce %x : tensor<4xf32>
    return %y : tensor<4xf32>
  }

  // CHECK-LABEL: @barrier
  // CHECK: pkb.send %{{.*}} by sum groups {{\[}}[3, 1]] via {{.*}}kind = "barrier"
  // CHECK-NEXT: return
  func.func @barrier() {
    pkb.barrier groups [[3, 1]]
    return
  }
}
