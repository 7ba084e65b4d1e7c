// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm \
// RUN:   | FileCheck %s --implicit-check-not=wgmma --implicit-check-not=cp.async

#sums = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>

pkb_tile.program @tensor_cores world 1 transport peer : (tensor<64x128xf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<8192xf16>

  // A box is one panel of 64 columns.
  // CHECK-LABEL: llvm.func @copy
  // CHECK-SAME: %[[MAP:[a-z0-9]+]]: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}
  // CHECK: %[[ROW:.*]] = llvm.load
  // CHECK: %[[COLUMN:.*]] = llvm.load
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} %[[MAP]], %{{.*}}, box[%[[COLUMN]], %[[ROW]]]
  // CHECK: %[[NEXT:.*]] = arith.addi %[[COLUMN]], %c64_i32
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} %[[MAP]], %{{.*}}, box[%[[NEXT]], %[[ROW]]]
  pkb_tile.kernel @copy ops [] {
  ^bb0(%row: i32, %column: i32):
    %slot = arith.constant 0 : i32
    %stages = pkb_tile.shared : memref<1x64x128xf16>
    %full = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role load warps 1 {
      pkb_tile.copy_async @x[%row, %column] of 64 by 128 pitch 128
          into %stages[%slot] completes %full : memref<1x64x128xf16>
    }
  }

  // CHECK-LABEL: llvm.func @batched
  // CHECK: %[[ROW:.*]] = llvm.load
  // CHECK: %[[BATCH:.*]] = llvm.load
  // CHECK: nvvm.cp.async.bulk.tensor{{.*}} box[%[[ROW]], %[[ROW]], %[[BATCH]]]
  pkb_tile.kernel @batched ops [] {
  ^bb0(%at: i32, %batch: i32):
    %stages = pkb_tile.shared : memref<1x64x64xf16>
    %full = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role load warps 1 {
      pkb_tile.copy_async @x[%at, %at] of 16 by 128 pitch 128 batch %batch of 4 pitch 2048
          into %stages[%at] completes %full : memref<1x64x64xf16>
    }
  }

  // CHECK-LABEL: llvm.func @multiply
  pkb_tile.kernel @multiply ops [] {
  ^bb0(%slot: i32, %end: i32):
    %a = pkb_tile.shared : memref<2x64x64xf16>
    pkb_tile.role compute warps 4 {
      // Only the very first instruction ignores what its registers hold.
      // CHECK: nvvm.wgmma.fence.aligned
      // CHECK: nvvm.wgmma.mma_async {{.*}} <m = 64, n = 64, k = 16>, D[<f32>, <zero>], A[<f16>, <one>, <row>], B[<f16>, <one>, <col>]
      // CHECK-COUNT-2: nvvm.wgmma.mma_async {{.*}} D[<f32>, <one>]
      // CHECK: %[[FIRST:.*]] = nvvm.wgmma.mma_async {{.*}} D[<f32>, <one>]
      // CHECK-NEXT: nvvm.wgmma.commit.group.sync.aligned
      %first = pkb_tile.mma %a, %a transposed slot %slot
          : memref<2x64x64xf16>, memref<2x64x64xf16> -> <64, 64>

      // CHECK: nvvm.wgmma.fence.aligned
      // CHECK: nvvm.wgmma.mma_async {{.*}} %[[FIRST]], {{.*}} D[<f32>, <one>], A[<f16>, <one>, <col>], B[<f16>, <one>, <row>]
      // CHECK-COUNT-2: nvvm.wgmma.mma_async
      // CHECK: %[[SUM:.*]] = nvvm.wgmma.mma_async
      // CHECK-NEXT: nvvm.wgmma.commit.group.sync.aligned
      // CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 1
      %sum = pkb_tile.mma %a transposed, %a slot %slot plus %first
          : memref<2x64x64xf16>, memref<2x64x64xf16> -> <64, 64>
      pkb_tile.mma_wait pending 1

      // All 32 sums pass through the wait, so that no read of one can move above it.
      // CHECK: %[[BEFORE:.*]] = llvm.extractvalue %[[SUM]][0]
      // CHECK: %[[WAIT:.*]] = llvm.inline_asm has_side_effects "wgmma.wait_group.sync.aligned 0;",
      // CHECK-SAME: "{{(=f,){32}0,([0-9]+,){30}31}},~{memory}" %[[BEFORE]],
      // CHECK: %[[AFTER:.*]] = llvm.extractvalue %[[WAIT]][0]
      // CHECK: llvm.insertelement %[[AFTER]],
      %product = pkb_tile.mma_result %sum : <64, 64> -> tensor<64x64xf32, #sums>
    }
  }

  // CHECK-LABEL: llvm.func @multiply_registers
  pkb_tile.kernel @multiply_registers ops [] {
  ^bb0(%slot: i32, %end: i32):
    %b = pkb_tile.shared : memref<2x64x64xf16>
    pkb_tile.role compute warps 4 {
      %ones = arith.constant dense<1.0> : tensor<64x64xf32, #sums>
      %a = arith.truncf %ones : tensor<64x64xf32, #sums> to tensor<64x64xf16, #sums>

      // The sums and the operand are in their registers before the fence.
      // CHECK: llvm.inline_asm has_side_effects "", "{{(=f,){32}0}}
      // CHECK: %[[A:.*]] = llvm.inline_asm has_side_effects "", "{{(=r,){16}0}}
      // CHECK: %[[WORD:.*]] = llvm.extractvalue %[[A]][4]
      // CHECK: nvvm.wgmma.fence.aligned
      // CHECK: "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {$0, {{.*}}, $31}, {$64, $65, $66, $67}, $68, 1, 1, 1, 1;"
      // CHECK: "wgmma.mma_async{{.*}},31,r,r,r,r,l" {{(%[0-9]+, ){31}%[0-9]+}}, %[[WORD]],
      // CHECK-COUNT-2: "wgmma.mma_async
      // CHECK-NEXT: nvvm.wgmma.commit.group.sync.aligned
      // CHECK: "wgmma.wait_group.sync.aligned 2;"
      %start = pkb_tile.mma_sum %ones : tensor<64x64xf32, #sums> -> <64, 64>
      %sum = pkb_tile.mma %a, %b slot %slot plus %start
          : tensor<64x64xf16, #sums>, memref<2x64x64xf16> -> <64, 64>
      %product = pkb_tile.mma_result %sum pending 2 : <64, 64> -> tensor<64x64xf32, #sums>
    }
  }

  // An instruction goes twice as far along K, and the types may differ.
  // CHECK-LABEL: llvm.func @multiply_8_bits
  pkb_tile.kernel @multiply_8_bits ops [] {
  ^bb0(%slot: i32, %end: i32):
    %a = pkb_tile.shared : memref<2x64x128xf8E5M2>
    %b = pkb_tile.shared : memref<2x64x128xf8E4M3FN>
    pkb_tile.role compute warps 4 {
      // CHECK: nvvm.wgmma.fence.aligned
      // CHECK-COUNT-4: nvvm.wgmma.mma_async {{.*}} <m = 64, n = 64, k = 32>, {{.*}} A[<e5m2>, <one>, <row>], B[<e4m3>, <one>, <col>]
      // CHECK-NEXT: nvvm.wgmma.commit.group.sync.aligned
      %sum = pkb_tile.mma %a, %b transposed slot %slot
          : memref<2x64x128xf8E5M2>, memref<2x64x128xf8E4M3FN> -> <64, 64>
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
