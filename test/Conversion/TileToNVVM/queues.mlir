// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

pkb_tile.program @queues world 1 transport peer : () -> () {
  // A kernel without state has no barrier and no branch but its loop.
  // CHECK-LABEL: llvm.func @strided
  // CHECK-NOT: {{barrier|scf.if}}
  // CHECK: nvvm.read.ptx.sreg.ctaid.x
  // CHECK: scf.while
  // CHECK:   scf.condition
  // CHECK:   nvvm.read.ptx.sreg.nctaid.x
  // CHECK-NOT: {{barrier|scf.if}}
  pkb_tile.kernel @strided ops [] {
  ^bb0(%begin: i32, %end: i32):
    %queue = pkb_tile.queue strided %begin to %end
    pkb_tile.role compute warps 4 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
  }

  // A lone role asks for the epoch, the abort word and a ticket at once.
  // That is after the wait for earlier launches, which it may start beside.
  // CHECK-LABEL: llvm.func @lone_role
  // CHECK-NOT: atomic
  // CHECK: nvvm.griddepcontrol wait
  // CHECK-NOT: {{mbarrier|llvm.store}}
  // CHECK-COUNT-2: llvm.load {{.*}} atomic
  // CHECK-NOT: llvm.store
  // CHECK: llvm.atomicrmw add
  // CHECK: nvvm.barrier{{$}}
  // It draws the next ticket when all its warps are done with the last.
  // CHECK: %[[FIRST:.*]]:3 = scf.while
  // CHECK:   nvvm.barrier id
  // CHECK:   llvm.fence syncscope("device") acq_rel
  // CHECK:   llvm.atomicrmw add
  // CHECK:   nvvm.barrier id
  // CHECK:   scf.yield
  // The ticket that ends a loop starts the next.
  // CHECK-NOT: llvm.atomicrmw
  // CHECK: %[[SECOND:.*]]:3 = scf.while ({{.*}} = %[[FIRST]]#1)
  // CHECK:   llvm.atomicrmw add
  // And the last ticket of all ends the call.
  // CHECK-NOT: llvm.atomicrmw
  // CHECK: arith.addi %[[SECOND]]#1, %c1_i32
  // CHECK: nvvm.read.ptx.sreg.nctaid.x
  // CHECK: llvm.fence syncscope("device") acquire
  // CHECK-NOT: llvm.atomicrmw
  pkb_tile.kernel @lone_role ops [] {
  ^bb0(%begin: i32, %end: i32):
    %first = pkb_tile.queue claimed %begin to %end
    %second = pkb_tile.queue claimed %begin to %end
    pkb_tile.role compute warps 4 {
      pkb_tile.work %first {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
      pkb_tile.work %second {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
  }

  // The first role claims each item. Its slot is free once the other's four warps have read it.
  // CHECK-LABEL: llvm.func @handed_on
  // CHECK: nvvm.mbarrier.init %{{.*}}, %c1_i32
  // CHECK: nvvm.mbarrier.init %{{.*}}, %c4_i32
  // CHECK: llvm.atomicrmw add
  // CHECK: scf.while
  // CHECK:   nvvm.mbarrier.try_wait
  // CHECK:   llvm.store %{{.*}} : i32, !llvm.ptr<3>
  // CHECK:   nvvm.mbarrier.arrive
  // CHECK: llvm.fence syncscope("device") acquire
  // The other role claims its own queue only once it has finished the first.
  // CHECK-NOT: llvm.atomicrmw
  // CHECK: nvvm.mbarrier.try_wait
  // CHECK-NOT: llvm.atomicrmw
  // CHECK: llvm.load %{{.*}} : !llvm.ptr<3> -> i32
  // CHECK: nvvm.mbarrier.arrive
  // CHECK: scf.yield
  // CHECK: llvm.atomicrmw add
  // CHECK: scf.while
  pkb_tile.kernel @handed_on ops [] {
  ^bb0(%begin: i32, %end: i32):
    %both = pkb_tile.queue claimed %begin to %end
    %own = pkb_tile.queue claimed %begin to %end
    pkb_tile.role load warps 1 {
      pkb_tile.work %both {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
    pkb_tile.role compute warps 4 {
      pkb_tile.work %both {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
      pkb_tile.work %own {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
  }

  // A load role asks for its next ticket four steps before the end of its item.
  // CHECK-LABEL: llvm.func @claims_ahead
  // CHECK: scf.while
  // CHECK:   %[[FRONT:.*]] = scf.for %{{.*}} = %c0_i32{{.*}} to %[[CUT:c12_i32[_0-9]*]] step
  // CHECK:   %[[ASKED:.*]] = scf.if
  // CHECK:     llvm.atomicrmw uinc_wrap
  // CHECK:   scf.for %{{.*}} = %[[CUT]] to %c16_i32{{.*}} iter_args(%{{.*}} = %[[FRONT]])
  // CHECK-NOT: llvm.atomicrmw
  // CHECK:   nvvm.shfl.sync idx %{{.*}}, %[[ASKED]],
  pkb_tile.kernel @claims_ahead ops [] {
  ^bb0(%begin: i32, %end: i32):
    %queue = pkb_tile.queue claimed %begin to %end
    pkb_tile.role load warps 1 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        %c0 = arith.constant 0 : i32
        %c1 = arith.constant 1 : i32
        %c16 = arith.constant 16 : i32
        %sum = scf.for %step = %c0 to %c16 step %c1 iter_args(%so_far = %item) -> i32 : i32 {
          %next = arith.addi %so_far, %step : i32
          scf.yield %next : i32
        }
        pkb_tile.yield
      }
    }
    pkb_tile.role compute warps 4 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
  }

  // Closing a queue moves the counter on to the first ticket after its items.
  // CHECK-LABEL: llvm.func @closes
  // CHECK: scf.condition
  // CHECK:   %[[END:.*]] = arith.subi
  // CHECK:   llvm.atomicrmw umax %{{.*}}, %[[END]]
  pkb_tile.kernel @closes ops [] {
  ^bb0(%begin: i32, %end: i32):
    %queue = pkb_tile.queue claimed %begin to %end
    pkb_tile.role load warps 1 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        pkb_tile.close
        pkb_tile.yield
      }
    }
    pkb_tile.role compute warps 4 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        pkb_tile.yield
      }
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
