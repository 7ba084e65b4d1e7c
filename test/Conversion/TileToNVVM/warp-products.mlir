// RUN: pkb-opt %s --pkb-to-tile=target=sm_80 --pkb-convert-tile-to-nvvm \
// RUN:   | FileCheck %s --implicit-check-not=griddepcontrol --implicit-check-not=setmaxregister

// The load warp arrives only after the copies of both operands.
// CHECK-LABEL: llvm.func @pkb_gemm
// CHECK-NOT: array<128 x i8>
// CHECK: nvvm.mbarrier.test.wait
// CHECK-NOT: nvvm.mbarrier.arrive
// CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg, %
// CHECK: scf.if
// CHECK: nvvm.cp.async.mbarrier.arrive %[[FULL:[0-9]+]]
// CHECK: nvvm.bar.warp.sync
// CHECK: nvvm.mbarrier.arrive %[[FULL]]

// Only the right operand has K down its rows, and is transposed on the way.
// CHECK: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<row>
// CHECK: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<col>
// CHECK-COUNT-2: nvvm.mma.sync {{.*}}m = 16, n = 8, k = 16
// CHECK: nvvm.ldmatrix {{.*}}#nvvm.mma_layout<col>
!x = tensor<64x64xbf16>
func.func @f(%x: !x, %w: !x) -> !x {
  %y = pkb.gemm %x, %w : !x, !x -> !x
  return %y : !x
}
