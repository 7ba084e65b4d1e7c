// RUN: pkb-opt %s --pkb-convert-tile-to-nvvm | FileCheck %s

// An empty syncscope, or none, is the whole system. In the first parameter, a rank's entry has 24
// bytes, with its workspace at 32, its flags at 40 and its abort word at 48.

#rows = #pkb_tile.layout<warps = [2, 1], lanes = [1, 32], vector = 8>
!tile = tensor<2x256xf16, #rows>

pkb_tile.program @flags world 2 transport peer : () -> () attributes {pace = 0.25} {
  pkb_tile.buffer @inbox workspace at 0 : memref<512xf16>
  pkb_tile.flags @remote 1 groups [[0, 1]] "gather"
  pkb_tile.flags @local 1 "hand-over"
  pkb_tile.flags @ready 1 groups [[0, 1]] prompt "gather"

  // CHECK-LABEL: llvm.func @publish
  pkb_tile.kernel @publish ops [] attributes {threads = 128} {
  ^bb0(%peer: i32, %end: i32):
    // CHECK: %[[LANE:.*]] = arith.remui
    // CHECK: %[[WARP:.*]] = arith.divui
    // CHECK: %[[PEER:.*]] = llvm.load
    // CHECK: nvvm.barrier{{$}}
    pkb_tile.role compute warps 2 attributes {first_warp = 0} {
      %at = arith.constant 0 : i64
      %c0 = arith.constant 0 : i32
      %one = arith.constant 1.0 : f16
      %tile = pkb_tile.broadcast %one : f16 -> !tile

      // A block that has seen a failure neither puts nor signals.
      // CHECK: %[[ENTRY:.*]] = arith.muli %[[PEER]], %c24_i32
      // CHECK: arith.addi %[[ENTRY]], %c32_i32
      // CHECK: %[[ABORT:.*]] = llvm.load volatile
      // CHECK: %[[HEALTHY:.*]] = arith.cmpi eq, %[[ABORT]], %c0_i32
      // CHECK-NEXT: scf.if %[[HEALTHY]]
      // CHECK-NOT: }{{$}}
      // CHECK: "@$6 st.global.v4.b32
      pkb_tile.store %tile, @inbox[%at] strides 256, 1 vector 8
          rows %c0 to %end columns %c0 to %end on %peer : !tile

      // CHECK: nvvm.barrier id = %c1_i32{{.*}} number_of_threads = %c64_i32
      // CHECK: %[[FIRST_WARP:.*]] = arith.cmpi eq, %[[WARP]], %c0_i32
      // CHECK: %[[FIRST_LANE:.*]] = arith.cmpi eq, %[[LANE]], %c0_i32
      // CHECK: %[[LEADER:.*]] = arith.andi %[[FIRST_WARP]], %[[FIRST_LANE]]
      // CHECK-NEXT: scf.if %[[LEADER]]
      // CHECK-NEXT:   llvm.fence acq_rel
      pkb_tile.fence release_system

      // The thread that fenced is the one that signals.
      // CHECK: %[[FIRST_WARP:.*]] = arith.cmpi eq, %[[WARP]], %c0_i32
      // CHECK: %[[FIRST_LANE:.*]] = arith.cmpi eq, %[[LANE]], %c0_i32
      // CHECK: %[[LEADER:.*]] = arith.andi %[[FIRST_WARP]], %[[FIRST_LANE]]
      // CHECK-NEXT: scf.if %[[LEADER]]
      // CHECK:   %[[ABORT:.*]] = llvm.load volatile
      // CHECK:   %[[HEALTHY:.*]] = arith.cmpi eq, %[[ABORT]], %c0_i32
      // CHECK:   scf.if %[[HEALTHY]]
      // CHECK:     %[[CALL:.*]] = llvm.load %{{.*}} : !llvm.ptr<3> -> i32
      // CHECK:     %[[ENTRY:.*]] = arith.muli %[[PEER]], %c24_i32
      // CHECK:     arith.addi %[[ENTRY]], %c40_i32
      // CHECK:     llvm.store %[[CALL]], %{{.*}} atomic syncscope("") monotonic
      pkb_tile.signal @remote[%c0] on %peer
    }
  }

  // A thread looks at each prompt flag only once.
  // CHECK-LABEL: llvm.func @announced
  // CHECK: %[[VARIABLE:.*]] = llvm.alloca
  // CHECK: %[[SEEN:.*]] = llvm.load %[[VARIABLE]]
  // CHECK: %[[BIT:.*]] = llvm.shl
  // CHECK: %[[KNOWN:.*]] = llvm.and %[[SEEN]], %[[BIT]]
  // CHECK: %[[NEW:.*]] = arith.cmpi eq, %[[KNOWN]], %c0_i32
  // CHECK: scf.if %[[NEW]]
  // CHECK:   llvm.load {{.*}} acquire
  // CHECK: %[[MORE:.*]] = llvm.or %[[SEEN]], %[[BIT]]
  // CHECK: llvm.store %[[MORE]], %[[VARIABLE]]
  pkb_tile.kernel @announced ops [] attributes {threads = 32} {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role load warps 1 attributes {first_warp = 0} {
      pkb_tile.wait @ready[%begin] counts[%end] strides [1]
    }
  }

  // CHECK-LABEL: llvm.func @wait
  pkb_tile.kernel @wait ops [] attributes {threads = 128} {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role load warps 1 attributes {first_warp = 0} {
      // CHECK: llvm.load %[[FLAG:[0-9]+]] atomic syncscope("") acquire
      // Flags that are not prompt get an eighth longer.
      // CHECK: %[[GRACE:.*]] = arith.divui %[[TIMEOUT:.*]], %c8_i64
      // CHECK: %[[START:.*]] = nvvm.read.ptx.sreg.globaltimer
      // CHECK: %[[PROMPT:.*]] = arith.addi %[[START]], %[[TIMEOUT]]
      // CHECK: %[[DEADLINE:.*]] = arith.addi %[[PROMPT]], %[[GRACE]]
      // CHECK: scf.while
      // CHECK:   %[[ABORT:.*]] = llvm.load %{{.*}} atomic syncscope("") monotonic
      // CHECK:   %[[NOW:.*]] = nvvm.read.ptx.sreg.globaltimer
      // CHECK:   %[[LATE:.*]] = arith.cmpi slt, %[[DEADLINE]], %[[NOW]]
      // CHECK:   %[[SEEN:.*]] = llvm.load %[[FLAG]] atomic syncscope("") acquire
      // CHECK:   %[[AHEAD:.*]] = arith.subi %[[SEEN]], %{{[0-9]+}} : i32
      // CHECK:   %[[PENDING:.*]] = arith.cmpi slt, %[[AHEAD]], %c0_i32
      // CHECK:   %[[CALM:.*]] = arith.cmpi eq, %[[ABORT]], %c0_i32
      // CHECK:   scf.if %[[LATE]]
      // CHECK:     scf.for %[[RANK:.*]] = %c0_i64{{.*}} to %c2_i64
      // CHECK:       %[[ENTRY:.*]] = arith.muli %[[RANK]], %c24_i64
      // CHECK:       arith.addi %[[ENTRY]], %c48_i64
      // CHECK:       llvm.store {{.*}} atomic syncscope("") monotonic
      // CHECK:   llvm.store volatile %[[ABORT]],
      // CHECK:   %[[AGAIN:.*]] = arith.andi %[[PENDING]], %[[CALM]]
      // CHECK:   scf.condition(%[[AGAIN]])
      // CHECK: nvvm.bar.warp.sync
      // CHECK-NEXT: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.global>}
      pkb_tile.wait @remote[%begin] counts [] strides []
      pkb_tile.fence async_proxy
    }
  }

  // CHECK-LABEL: llvm.func @hand_over
  pkb_tile.kernel @hand_over ops [] attributes {threads = 128} {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 attributes {first_warp = 0} {
      // CHECK: llvm.fence syncscope("device") acq_rel
      // CHECK: llvm.store {{.*}} atomic syncscope("device") monotonic
      // CHECK-COUNT-2: llvm.load {{.*}} atomic syncscope("device") acquire
      pkb_tile.fence release_device
      pkb_tile.signal @local[%begin]
      pkb_tile.wait @local[%begin] counts [] strides []
    }
  }

  // At a quarter of a gigabyte a second, 1000 bytes take 4000 ns of the rank's link.
  // CHECK-LABEL: llvm.func @pace
  pkb_tile.kernel @pace ops [] attributes {threads = 128} {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role communicate warps 1 attributes {first_warp = 0} {
      // CHECK: llvm.atomicrmw umax %[[CLOCK:[0-9]+]],
      // CHECK: llvm.atomicrmw add %[[CLOCK]], %c4000_i64
      // CHECK: scf.while
      // CHECK-NEXT: nvvm.read.ptx.sreg.globaltimer
      %bytes = arith.constant 1000 : i64
      pkb_tile.pace %bytes
    }
  }

  pkb_tile.plan ranks [0, 1] {
  }
}
