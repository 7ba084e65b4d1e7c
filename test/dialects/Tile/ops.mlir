// RUN: pkb-opt %s | pkb-opt | FileCheck %s
// RUN: pkb-opt %s --emit-bytecode | pkb-opt | FileCheck %s

// CHECK-DAG: #[[ACC:.*]] = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
// CHECK-DAG: #[[WIDE:.*]] = #pkb_tile.layout<warps = [4, 1], lanes = [4, 8], vector = 8>
#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
#wide = #pkb_tile.layout<warps = [4, 1], lanes = [4, 8], vector = 8>

// CHECK: pkb_tile.program @all world 2 transport peer : (tensor<64x64xbf16>) -> tensor<64x64xbf16> attributes {pace = 1.000000e+02 : f64}
pkb_tile.program @all world 2 transport peer
    : (tensor<64x64xbf16>) -> tensor<64x64xbf16> attributes {pace = 100.0} {
  // CHECK: pkb_tile.buffer @x argument at 0 : memref<4096xbf16>
  // CHECK: pkb_tile.buffer @y result at 0 : memref<4096xbf16>
  // CHECK: pkb_tile.buffer @inbox workspace : memref<8192xbf16>
  pkb_tile.buffer @x argument at 0 : memref<4096xbf16>
  pkb_tile.buffer @y result at 0 : memref<4096xbf16>
  pkb_tile.buffer @inbox workspace : memref<8192xbf16>
  // CHECK: pkb_tile.flags @arrived 4 groups {{\[}}[1, 0]] "gather"
  // CHECK: pkb_tile.flags @local 1 prompt "hand-over"
  pkb_tile.flags @arrived 4 groups [[1, 0]] "gather"
  pkb_tile.flags @local 1 prompt "hand-over"

  // CHECK: pkb_tile.kernel @k ops ["gemm"] {
  // CHECK-NEXT: ^bb0(%[[BEGIN:.*]]: i32, %[[END:.*]]: i32):
  pkb_tile.kernel @k ops ["gemm"] {
  ^bb0(%begin: i32, %end: i32):
    // CHECK: %[[AT:.*]] = arith.constant 0 : i64
    // CHECK: %[[RANK:.*]] = pkb_tile.rank
    // CHECK: %[[I:.*]] = pkb_tile.lookup %[[RANK]] in [1, 0]
    %at = arith.constant 0 : i64
    %rank = pkb_tile.rank
    %i = pkb_tile.lookup %rank in [1, 0]
    // CHECK: %[[STAGES:.*]] = pkb_tile.shared at 1024 : memref<2x64x64xbf16>
    // CHECK: %[[SCRATCH:.*]] = pkb_tile.shared : memref<1x64x64xbf16>
    // CHECK: %[[FULL:.*]] = pkb_tile.barriers 2 arrivals 1
    // CHECK: %[[QUEUE:.*]] = pkb_tile.queue claimed %[[BEGIN]] to %[[END]]
    %stages = pkb_tile.shared at 1024 : memref<2x64x64xbf16>
    %scratch = pkb_tile.shared : memref<1x64x64xbf16>
    %full = pkb_tile.barriers 2 arrivals 1
    %queue = pkb_tile.queue claimed %begin to %end

    // CHECK: pkb_tile.role load warps 1 {
    pkb_tile.role load warps 1 {
      // CHECK: pkb_tile.work %[[QUEUE]] carry(%[[I]] : i32) -> i32 {
      // CHECK-NEXT: ^bb0(%[[ITEM:.*]]: i32, %[[SLOT:.*]]: i32):
      %last = pkb_tile.work %queue carry(%i : i32) -> i32 {
      ^bb0(%item: i32, %slot: i32):
        // CHECK: pkb_tile.wait @arrived[%[[ITEM]]] counts[%[[I]], %[[RANK]]] strides [4, 1]
        // CHECK: pkb_tile.fence async_proxy
        // CHECK: pkb_tile.arrive %[[FULL]][%[[SLOT]]] expecting 8192
        // CHECK: pkb_tile.copy_async @x[%[[ITEM]], %[[I]]] of 64 by 60 pitch 64 into %[[STAGES]][%[[SLOT]]] completes %[[FULL]] : memref<2x64x64xbf16>
        // CHECK: pkb_tile.yield %[[SLOT]] : i32
        pkb_tile.wait @arrived[%item] counts [%i, %rank] strides [4, 1]
        pkb_tile.fence async_proxy
        pkb_tile.arrive %full[%slot] expecting 8192
        pkb_tile.copy_async @x[%item, %i] of 64 by 60 pitch 64
            into %stages[%slot] completes %full : memref<2x64x64xbf16>
        pkb_tile.yield %slot : i32
      }
    }

    // CHECK: pkb_tile.role compute warps 4 {
    pkb_tile.role compute warps 4 {
      // CHECK: pkb_tile.await %[[FULL]][%[[I]]] parity %[[RANK]]
      // CHECK: %[[FIRST:.*]] = pkb_tile.mma %[[STAGES]], %[[STAGES]] transposed slot %[[I]] : {{.*}} -> <64, 64>
      // CHECK: %[[SUM:.*]] = pkb_tile.mma %[[STAGES]] transposed, %[[STAGES]] slot %[[I]] plus %[[FIRST]]
      // CHECK: pkb_tile.mma_wait pending 1
      // CHECK: %[[PRODUCT:.*]] = pkb_tile.mma_result %[[SUM]] : <64, 64> -> tensor<64x64xf32, #[[ACC]]>
      pkb_tile.await %full[%i] parity %rank
      %first = pkb_tile.mma %stages, %stages transposed slot %i
          : memref<2x64x64xbf16>, memref<2x64x64xbf16> -> <64, 64>
      %sum = pkb_tile.mma %stages transposed, %stages slot %i plus %first
          : memref<2x64x64xbf16>, memref<2x64x64xbf16> -> <64, 64>
      pkb_tile.mma_wait pending 1
      %product = pkb_tile.mma_result %sum : <64, 64> -> tensor<64x64xf32, #acc>

      // CHECK: %[[HALF:.*]] = pkb_tile.slice %[[PRODUCT]] from 32 : {{.*}} -> tensor<64x32xf32, #[[ACC]]>
      // CHECK: %[[SUMS:.*]] = pkb_tile.reduce sum along rows %[[HALF]] : {{.*}} -> tensor<64x1xf32, #[[ACC]]>
      // CHECK: pkb_tile.broadcast %[[SUMS]] : {{.*}} -> tensor<64x64xf32, #[[ACC]]>
      // CHECK: pkb_tile.broadcast %[[I]] : i32 -> tensor<64x64xi32, #[[ACC]]>
      %half = pkb_tile.slice %product from 32
          : tensor<64x64xf32, #acc> -> tensor<64x32xf32, #acc>
      %sums = pkb_tile.reduce sum along rows %half
          : tensor<64x32xf32, #acc> -> tensor<64x1xf32, #acc>
      %rows = pkb_tile.broadcast %sums : tensor<64x1xf32, #acc> -> tensor<64x64xf32, #acc>
      %same = pkb_tile.broadcast %i : i32 -> tensor<64x64xi32, #acc>

      // CHECK: %[[NARROW:.*]] = pkb_tile.load @x[%[[AT]]] strides 64, 1 vector 2 rows %[[I]] to %[[END]] columns %[[BEGIN]] to %[[RANK]] : tensor<64x64xbf16, #[[ACC]]>
      // CHECK: %[[TILE:.*]] = pkb_tile.relayout %[[NARROW]] via %[[SCRATCH]] : {{.*}} -> tensor<64x64xbf16, #[[WIDE]]>
      // CHECK: pkb_tile.store %[[TILE]], @y[%[[AT]]] strides 64, 1 vector 8 rows %[[I]] to %[[END]] columns %[[I]] to %[[END]] :
      // CHECK: pkb_tile.store %[[TILE]], @inbox[%[[AT]]] {{.*}} on %[[I]] :
      %narrow = pkb_tile.load @x[%at] strides 64, 1 vector 2
          rows %i to %end columns %begin to %rank : tensor<64x64xbf16, #acc>
      %tile = pkb_tile.relayout %narrow via %scratch
          : memref<1x64x64xbf16>, tensor<64x64xbf16, #acc> -> tensor<64x64xbf16, #wide>
      pkb_tile.store %tile, @y[%at] strides 64, 1 vector 8
          rows %i to %end columns %i to %end : tensor<64x64xbf16, #wide>
      pkb_tile.store %tile, @inbox[%at] strides 64, 1 vector 8
          rows %i to %end columns %i to %end on %i : tensor<64x64xbf16, #wide>

      // CHECK: pkb_tile.pace %[[AT]]
      // CHECK: pkb_tile.fence release_system
      // CHECK: pkb_tile.signal @arrived[%[[RANK]]] on %[[I]]
      // CHECK: pkb_tile.signal @local[%[[I]]]{{$}}
      pkb_tile.pace %at
      pkb_tile.fence release_system
      pkb_tile.signal @arrived[%rank] on %i
      pkb_tile.signal @local[%i]
    }
  }

  // CHECK: pkb_tile.plan ranks [0, 1] {
  pkb_tile.plan ranks [0, 1] {
    // CHECK: %[[DONE:.*]] = pkb_tile.launch @k items 0 to 4{{$}}
    // CHECK: %[[PACKED:.*]] = pkb_tile.copy @inbox from 8 pitch 64 to @inbox from 4096 pitch 8 width 8 height 4 after %[[DONE]]
    // CHECK: %[[SENT:.*]] = pkb_tile.transfer sends [#pkb_tile.message<peer 1, @inbox from 4096 length 32>] receives [] after %[[PACKED]]
    // CHECK: pkb_tile.launch @k items 4 to 8 leave_room after %[[PACKED]], %[[SENT]]
    %done = pkb_tile.launch @k items 0 to 4
    %packed = pkb_tile.copy @inbox from 8 pitch 64 to @inbox from 4096 pitch 8
        width 8 height 4 after %done
    %sent = pkb_tile.transfer
        sends [#pkb_tile.message<peer 1, @inbox from 4096 length 32>] receives []
        after %packed
    %next = pkb_tile.launch @k items 4 to 8 leave_room after %packed, %sent
  }
}
