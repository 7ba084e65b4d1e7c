// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

pkb_tile.program @barriers world 1 transport peer : () -> () {
  // One thread initialises and fences, before any other goes on.
  // CHECK-LABEL: llvm.func @ring
  // CHECK: nvvm.elect.sync
  // CHECK-COUNT-2: nvvm.mbarrier.init %{{.*}}, %c3_i32
  // CHECK-NEXT: nvvm.fence.mbarrier.init
  // CHECK-NEXT: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>
  // CHECK: nvvm.barrier{{$}}
  pkb_tile.kernel @ring ops [] {
  ^bb0(%slot: i32, %parity: i32):
    %full = pkb_tile.barriers 2 arrivals 3
    pkb_tile.role compute warps 1 {
      // One lane arrives for its warp, after the others' accesses.
      // CHECK: nvvm.bar.warp.sync
      // CHECK-NEXT: %[[ELECTED:.*]] = nvvm.elect.sync
      // CHECK-NEXT: scf.if %[[ELECTED]]
      // CHECK-NEXT:   nvvm.mbarrier.arrive %
      // CHECK: nvvm.mbarrier.arrive.expect_tx %{{.*}}, %c4096_i32
      pkb_tile.arrive %full[%slot]
      pkb_tile.arrive %full[%slot] expecting 4096

      // CHECK: nvvm.mbarrier.try_wait %[[BARRIER:.*]], %[[PARITY:.*]] :
      // CHECK: scf.while
      // CHECK:   nvvm.read.ptx.sreg.globaltimer
      // CHECK:   llvm.intr.trap
      // CHECK:   nvvm.mbarrier.try_wait %[[BARRIER]], %[[PARITY]] :
      // CHECK:   scf.condition
      pkb_tile.await %full[%slot] parity %parity
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
