// RUN: pkb-opt %s --pkb-fuse --pkb-convert-graph-to-tile | FileCheck %s

!less = tensor<400000xf32>
!more = tensor<600000xf32>
!joined = tensor<500000xf32>
!part = tensor<100000xf32>

// The ranks' tensors differ in length, so each has a send of its own.
module attributes {pkb.world_size = 2 : i32} {
  // This view ends on the last element of rank 0's part, and waits for that part alone.
  // CHECK: pkb_tile.wait @all_to_all_arrived[
  // CHECK-NOT: pkb_tile.wait
  // CHECK: pkb_tile.store %{{.*}}, @result0
  // This one starts on the first of rank 1's.
  // CHECK-NOT: pkb_tile.wait @all_to_all_arrived[
  // CHECK: pkb_tile.wait @all_to_all_arrived_0[
  // CHECK-NOT: pkb_tile.wait
  // CHECK: pkb_tile.store %{{.*}}, @result1
  func.func @first(%x: !less) -> (!part, tensor<300000xf32>) attributes {pkb.ranks = [0]} {
    %all = pkb.all_to_all %x split 0 concat 0 sizes [[200000, 200000], [300000, 300000]]
        : !less -> !joined
    %odd = tensor.extract_slice %all[1] [100000] [2] : !joined to !part
    %rest = tensor.extract_slice %all[200000] [300000] [1] : !joined to tensor<300000xf32>
    return %odd, %rest : !part, tensor<300000xf32>
  }

  // One element further on takes both.
  // CHECK: pkb_tile.wait @all_to_all_arrived[
  // CHECK: pkb_tile.wait @all_to_all_arrived_0[
  // CHECK: pkb_tile.store %{{.*}}, @result2
  func.func @second(%x: !more) -> !part attributes {pkb.ranks = [1]} {
    %all = pkb.all_to_all %x split 0 concat 0 sizes [[200000, 200000], [300000, 300000]]
        : !more -> !joined
    %even = tensor.extract_slice %all[2] [100000] [2] : !joined to !part
    return %even : !part
  }
}
