// RUN: pkb-opt %s --pkb-to-tile=target=sm_100 --pkb-convert-tile-to-nvvm --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=wgmma --implicit-check-not=mma.sync

// The instruction's word: f32 sums, two bf16 operands, K along the rows of only
// the left one, and a tile of 128x256.
// CHECK-LABEL: llvm.func @pkb_gemm
// CHECK-DAG: %[[WORD:.*]] = arith.constant 138478736 : i32
// CHECK: nvvm.tcgen05.alloc %{{.*}}, %c256_i32
// CHECK: nvvm.tcgen05.relinquish_alloc_permit

// A tile's first product overwrites sums that every warp has read by then.
// CHECK: nvvm.tcgen05.fence <before>
// CHECK-NEXT: nvvm.barrier
// CHECK-NEXT: nvvm.tcgen05.fence <after>
// CHECK: nvvm.tcgen05.mma {{.*}}, %[[WORD]], %false
// CHECK-COUNT-3: nvvm.tcgen05.mma {{.*}}, %[[WORD]], %true
// CHECK: nvvm.tcgen05.commit
// CHECK: scf.for
// CHECK-COUNT-4: nvvm.tcgen05.mma {{.*}}, %[[WORD]], %true
// CHECK: nvvm.tcgen05.commit

// CHECK: nvvm.mbarrier.try_wait
// CHECK: nvvm.tcgen05.fence <after>
// CHECK-COUNT-4: nvvm.tcgen05.ld {{.*}}shape_16x256b{{.*}} : vector<32xi32>
// CHECK: "tcgen05.wait::ld.sync.aligned;"
// CHECK: nvvm.tcgen05.dealloc %{{.*}}, %c256_i32
!x = tensor<4096x4096xbf16>
func.func @f(%x: !x, %w: !x) -> !x {
  %y = pkb.gemm %x, %w : !x, !x -> !x
  return %y : !x
}
