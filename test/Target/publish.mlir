// Ranks that share a GPU share its L2, which hides a missing fence. Only the PTX shows one.
// LLVM moves slow paths away, so the order between blocks is tested on the level above.

// RUN: pkb-compile %s --emit=ptx -o %t.ptx
// RUN: FileCheck %s --input-file=%t.ptx --check-prefix=SEND
// RUN: FileCheck %s --input-file=%t.ptx --check-prefix=POLL
// RUN: FileCheck %s --input-file=%t.ptx --check-prefix=TMA

// The puts, the writers' barrier, one thread's fence, and the flag in a peer's state words.
// SEND: ld.global.v4
// SEND: st.global.v4
// SEND: bar.sync {{[1-9]}},
// SEND-NOT: st.global
// SEND: @%p{{[0-9]+}} bra [[OTHERS:\$L__BB[0-9_]+]];
// SEND-NEXT: fence.acq_rel.sys;
// SEND-NOT: st.global
// SEND-NOT: [[OTHERS]]:
// SEND: ld.param.b64 %rd{{[0-9]+}}, [%rd{{[0-9]+}}+40];
// SEND-NOT: [[OTHERS]]:
// SEND-NOT: st.relaxed
// SEND: st.relaxed.sys.global.b32

// Epochs are compared by the sign of their difference, and the clock is read on every round.
// POLL: nanosleep.u32
// POLL: mov.u64 %[[NOW:rd[0-9]+]], %globaltimer;
// POLL: ld.acquire.sys.global.b32 %[[FLAG:r[0-9]+]],
// POLL: sub.s32 %[[AHEAD:r[0-9]+]], %[[FLAG]],
// POLL: setp.{{gt|lt}}.s32 %p{{[0-9]+}}, %[[AHEAD]], {{-1|0}};
// POLL: setp.{{..}}.s64 {{.*}}%[[NOW]]

// The lanes that acquired meet the one that starts the copy, which then crosses proxies.
// TMA-NOT: cp.async.bulk
// TMA: ld.acquire.sys.global.b32
// TMA-NOT: cp.async.bulk
// TMA: bar.warp.sync
// TMA-NOT: cp.async.bulk
// TMA: fence.proxy.async.global;
// TMA: cp.async.bulk.tensor.2d

module attributes {pkb.world_size = 2 : i32} {
  func.func @gather_gemm(%x: tensor<64x256xbf16>, %w: tensor<256x64xbf16>) -> tensor<128x64xbf16> {
    %whole = pkb.all_gather %x axis 0 : tensor<64x256xbf16> -> tensor<128x256xbf16>
    %y = pkb.gemm %whole, %w : tensor<128x256xbf16>, tensor<256x64xbf16> -> tensor<128x64xbf16>
    return %y : tensor<128x64xbf16>
  }
}
