// RUN: pkb-opt %S/../../Simulator/Inputs/pairs.mlir --pkb-budget --pkb-convert-tile-to-nvvm \
// RUN:   --canonicalize --cse | FileCheck %s
// RUN: not pkb-opt %S/../../Simulator/Inputs/pairs.mlir --pkb-set-target=target=sm_80 --pkb-budget \
// RUN:   --pkb-convert-tile-to-nvvm 2>&1 | FileCheck %s --check-prefix=AMPERE

// AMPERE: has pairs of blocks, which sm_80 lacks

// A slot is empty once the 4 warps of each block of the cluster have left it.
// CHECK-LABEL: llvm.func @gemm
// CHECK: %[[BLOCKS:.*]] = nvvm.read.ptx.sreg.cluster.nctarank
// CHECK-NEXT: %[[WARPS:.*]] = arith.muli %[[BLOCKS]], %c4_i32
// CHECK-NEXT: nvvm.mbarrier.init %{{.*}}, %[[WARPS]]
// CHECK: nvvm.fence.mbarrier.init
// CHECK: nvvm.cluster.arrive
// CHECK-NEXT: nvvm.cluster.wait

// The first block draws the ticket, and publishes it in the second.
// CHECK: llvm.atomicrmw add
// CHECK: nvvm.mbarrier.try_wait {{.*}}mem_scope<cluster>
// CHECK: %[[TICKET:.*]] = nvvm.mapa %{{.*}}, %c1_i32
// CHECK-NEXT: llvm.store %{{.*}}, %[[TICKET]]
// CHECK: nvvm.mbarrier.arrive {{.*}}mem_scope<cluster>} : !llvm.ptr<7>

// Each block expects all the bytes. One of a pair fetches a half for both, and a lone one
// fetches both halves.
// CHECK: nvvm.mbarrier.arrive.expect_tx %[[FULL:.*]], %c16384_i32
// CHECK: nvvm.cp.async.bulk.tensor{{.*}}, %[[FULL]], box[{{.*}}] multicast_mask = %c3_i16
// CHECK-NEXT: } else {
// CHECK: nvvm.cp.async.bulk.tensor{{.*}} box[%c0_i32, %c0_i32] {isCTAOnly = true}
// CHECK: nvvm.cp.async.bulk.tensor{{.*}} box[%c0_i32, %c32_i32] {isCTAOnly = true}

// CHECK: wgmma
// CHECK: nvvm.mbarrier.arrive %[[EMPTY:.*]] : !llvm.ptr<3>
// CHECK: %[[PARTNERS:.*]] = nvvm.mapa %[[EMPTY]]
// CHECK-NEXT: nvvm.mbarrier.arrive %[[PARTNERS]]

// No block leaves while the other may still arrive at its barriers.
// CHECK: nvvm.cluster.arrive
// CHECK-NEXT: nvvm.cluster.wait
// CHECK-NEXT: }
// CHECK-NEXT: llvm.return
