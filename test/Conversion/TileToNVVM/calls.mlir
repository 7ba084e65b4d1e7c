// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s
// RUN: sed 's/transport peer/transport nccl/' %s | pkb-opt --pkb-budget --pkb-convert-tile-to-nvvm \
// RUN:   | FileCheck %s --check-prefix=NCCL

#row = #pkb_tile.layout<warps = [1, 1], lanes = [1, 32], vector = 2>
!bools = tensor<1x64xi1, #row>
!halves = tensor<1x64xf16, #row>

pkb_tile.program @calls world 2 transport peer : () -> (tensor<67xf16>, tensor<64xi1>) {
  pkb_tile.buffer @y result at 0 : memref<67xf16>
  pkb_tile.buffer @z result at 1 : memref<64xi1>
  pkb_tile.buffer @kept workspace at 0 : memref<64xf16>

  // A failed check tells the host which it is, then all ranks, then its own block.
  // CHECK-LABEL: llvm.func @check
  // CHECK-SAME: nvvm.grid_constant}, %[[INDEX:[a-z0-9]+]]: i64
  // CHECK: %[[BAD:.*]] = arith.ori
  // CHECK: scf.if %[[BAD]]
  // CHECK:   llvm.load volatile
  // CHECK:   llvm.trunc %[[INDEX]]
  // CHECK:   llvm.store {{.*}} atomic syncscope("") monotonic
  // CHECK:   %[[ABORT:.*]] = arith.addi %{{.*}}, %c-65535_i32
  // CHECK:   llvm.fence acq_rel
  // CHECK:   scf.for %{{.*}} to %c2_i64
  // CHECK:     llvm.store %[[ABORT]], {{.*}} atomic syncscope("") monotonic
  // CHECK:   llvm.store volatile %[[ABORT]],
  // Over NCCL, only the rank's own abort word can be reached.
  // NCCL: %[[ABORT:.*]] = arith.addi %{{.*}}, %c-65535_i32
  // NCCL-NOT: scf.for
  // NCCL: llvm.store %[[ABORT]], {{.*}} atomic
  pkb_tile.kernel @check ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 {
      %bad = arith.constant dense<true> : !bools
      pkb_tile.check %bad "take" : !bools
    }
  }

  // The last role to leave ends the call, and overwrites the results of a failed one.
  // CHECK-LABEL: llvm.func @leave
  // CHECK-SAME: %[[Y:[a-z0-9]+]]: !llvm.ptr<1>, %[[Z:[a-z0-9]+]]: !llvm.ptr<1>
  // CHECK-COUNT-2: st.global
  // CHECK: llvm.load volatile
  // CHECK: scf.if
  // CHECK-NEXT: llvm.fence syncscope("device") acq_rel
  // CHECK: llvm.atomicrmw add
  // CHECK: scf.if
  // CHECK:   llvm.fence syncscope("device") acquire
  // CHECK:   llvm.load {{.*}} atomic syncscope("") monotonic
  // CHECK:   %[[ONES:.*]] = arith.constant -1 : i8
  // CHECK:   llvm.ptrtoint %[[Y]]
  // CHECK:   scf.if
  // CHECK:     scf.for %{{.*}} to %c128_i64
  // CHECK:       llvm.store {{.*}} : vector<16xi8>
  // CHECK:     arith.cmpi slt, %{{.*}}, %c6_i32
  // CHECK:       llvm.store %[[ONES]],
  // CHECK:   arith.constant 1 : i8
  // CHECK:   llvm.ptrtoint %[[Z]]
  pkb_tile.kernel @leave ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      %halves = arith.constant dense<1.0> : !halves
      %bools = arith.constant dense<true> : !bools
      pkb_tile.store %halves, @y[%at] strides 0, 1 vector 2
          rows %begin to %end columns %begin to %end : !halves
      pkb_tile.store %bools, @z[%at] strides 0, 1 vector 2
          rows %begin to %end columns %begin to %end : !bools
    }
  }

  // What stays in the workspace does no harm, so this kernel need not know of a failure.
  // CHECK-LABEL: llvm.func @stateless
  // CHECK-NOT: {{atomic|barrier}}
  pkb_tile.kernel @stateless ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      %halves = arith.constant dense<1.0> : !halves
      pkb_tile.store %halves, @kept[%at] strides 0, 1 vector 2
          rows %begin to %end columns %begin to %end : !halves
    }
  }

  pkb_tile.plan ranks [0, 1] {
  }
}
