// Two ranks gather their 64x136 shards and multiply them by a 136x64 matrix.
// The product goes through the workspace to a last phase, which doubles it.
// Tests edit the lines that end in a label.

#rows = #pkb_tile.layout<warps = [4, 1], lanes = [4, 8], vector = 8>
#sums = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
#lane = #pkb_tile.layout<warps = [1, 1], lanes = [4, 8], vector = 8>

pkb_tile.program @gather_gemm world 2 transport peer
    : (tensor<64x136xbf16>, tensor<136x64xbf16>) -> tensor<128x64xf32>
    attributes {workspace_bytes = 67584} {
  pkb_tile.buffer @x argument at 0 : memref<8704xbf16>
  pkb_tile.buffer @w argument at 1 : memref<8704xbf16>
  pkb_tile.buffer @y result at 0 : memref<8192xf32>
  pkb_tile.buffer @whole workspace at 0 : memref<17408xbf16>
  pkb_tile.buffer @product workspace at 34816 : memref<8192xf32>
  pkb_tile.flags @ready 1 groups [[0, 1]] "the start of the call"
  pkb_tile.flags @arrived 1 groups [[0, 1]] "all_gather"
  pkb_tile.flags @multiplied 2 "gemm"

  pkb_tile.kernel @fused ops [] {
  ^bb0(%begin: i32, %end: i32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c4 = arith.constant 4 : i32
    %c64 = arith.constant 64 : i32
    %c136 = arith.constant 136 : i32
    %c4096 = arith.constant 4096 : i32
    %c8704 = arith.constant 8704 : i32
    %rank = pkb_tile.rank
    %a = pkb_tile.shared : memref<2x64x64xbf16>
    %b = pkb_tile.shared : memref<2x64x64xbf16>
    %full = pkb_tile.barriers 2 arrivals 1
    %empty = pkb_tile.barriers 2 arrivals 4
    %stored = pkb_tile.barriers 1 arrivals 4
    %relayed = pkb_tile.barriers 1 arrivals 1
    %starts = pkb_tile.queue claimed %c0 to %c2
    %sends = pkb_tile.queue claimed %c0 to %c2
    %tiles = pkb_tile.queue claimed %c0 to %c2
    %doubles = pkb_tile.queue claimed %c0 to %c2

    pkb_tile.role communicate warps 1 {
      pkb_tile.work %starts {
      ^bb0(%peer: i32):
        pkb_tile.signal @ready[%rank] on %peer // signal-ready
        pkb_tile.yield
      }
      pkb_tile.work %sends {
      ^bb0(%peer: i32):
        pkb_tile.wait @ready[%peer] counts [] strides [] // wait-ready
        %shard = arith.muli %rank, %c8704 : i32
        scf.for %k = %c0 to %c136 step %c64 : i32 {
          %left = arith.subi %c136, %k : i32
          %from = arith.extsi %k : i32 to i64
          %there = arith.addi %shard, %k : i32
          %to = arith.extsi %there : i32 to i64
          %part = pkb_tile.load @x[%from] strides 136, 1 vector 8
              rows %c0 to %c64 columns %c0 to %left : tensor<64x64xbf16, #lane>
          pkb_tile.store %part, @whole[%to] strides 136, 1 vector 8
              rows %c0 to %c64 columns %c0 to %left on %peer // window
              : tensor<64x64xbf16, #lane>
        }
        pkb_tile.fence release_system // fence-arrived
        pkb_tile.signal @arrived[%rank] on %peer // signal-arrived
        pkb_tile.yield
      }
    }

    pkb_tile.role load warps 1 {
      %last = pkb_tile.work %tiles carry(%c0 : i32) -> i32 {
      ^bb0(%tile: i32, %first: i32):
        %shard = arith.xori %tile, %rank : i32
        %row = arith.muli %shard, %c64 : i32
        pkb_tile.wait @arrived[%shard] counts [] strides [] // wait-arrived
        pkb_tile.fence async_proxy // fence-proxy
        %after = scf.for %k = %c0 to %c136 step %c64
            iter_args(%count = %first) -> i32 : i32 {
          %slot = arith.remui %count, %c2 : i32
          %round = arith.divui %count, %c2 : i32
          %previous = arith.addi %round, %c1 : i32
          %parity = arith.andi %previous, %c1 : i32
          pkb_tile.await %empty[%slot] parity %parity // await-empty
          pkb_tile.arrive %full[%slot] expecting 16384 // arrive-full
          pkb_tile.copy_async @whole[%row, %k] of 128 by 136 pitch 136
              into %a[%slot] completes %full : memref<2x64x64xbf16>
          pkb_tile.copy_async @w[%k, %c0] of 136 by 64 pitch 64
              into %b[%slot] completes %full : memref<2x64x64xbf16>
          %more = arith.addi %count, %c1 : i32
          %next = arith.remui %more, %c4 : i32 // wrap
          scf.yield %next : i32
        }
        pkb_tile.yield %after : i32
      }
    }

    pkb_tile.role compute warps 4 {
      %last:2 = pkb_tile.work %tiles carry(%c0, %c0 : i32, i32) -> i32, i32 {
      ^bb0(%tile: i32, %first: i32, %done: i32):
        %slot0 = arith.remui %first, %c2 : i32
        %round0 = arith.divui %first, %c2 : i32
        %parity0 = arith.andi %round0, %c1 : i32
        pkb_tile.await %full[%slot0] parity %parity0
        %start = pkb_tile.mma %a, %b slot %slot0
            : memref<2x64x64xbf16>, memref<2x64x64xbf16> -> <64, 64>
        %final:3 = scf.for %k = %c64 to %c136 step %c64
            iter_args(%before = %first, %used = %slot0, %sum = %start)
            -> (i32, i32, !pkb_tile.accumulator<64, 64>) : i32 {
          %more = arith.addi %before, %c1 : i32
          %count = arith.remui %more, %c4 : i32
          %slot = arith.remui %count, %c2 : i32
          %round = arith.divui %count, %c2 : i32
          %parity = arith.andi %round, %c1 : i32
          pkb_tile.await %full[%slot] parity %parity // await-full
          %next = pkb_tile.mma %a, %b slot %slot plus %sum
              : memref<2x64x64xbf16>, memref<2x64x64xbf16> -> <64, 64>
          pkb_tile.mma_wait pending 1 // mma-wait
          pkb_tile.arrive %empty[%used] // arrive-empty
          scf.yield %count, %slot, %next : i32, i32, !pkb_tile.accumulator<64, 64>
        }
        %product = pkb_tile.mma_result %final#2 : <64, 64> -> tensor<64x64xf32, #sums>
        pkb_tile.arrive %empty[%final#1] // arrive-last
        %shard = arith.xori %tile, %rank : i32
        %there = arith.muli %shard, %c4096 : i32
        %to = arith.extsi %there : i32 to i64
        pkb_tile.store %product, @product[%to] strides 64, 1 vector 2
            rows %c0 to %c64 columns %c0 to %c64 : tensor<64x64xf32, #sums>
        %flipped = arith.xori %done, %c1 : i32
        pkb_tile.await %relayed[%c0] parity %flipped
        pkb_tile.arrive %stored[%c0] // arrive-stored
        %more = arith.addi %final#0, %c1 : i32
        %after = arith.remui %more, %c4 : i32
        pkb_tile.yield %after, %flipped : i32, i32
      }
      pkb_tile.work %doubles {
      ^bb0(%shard: i32):
        pkb_tile.wait @multiplied[%shard] counts [] strides [] // wait-multiplied
        %there = arith.muli %shard, %c4096 : i32
        %at = arith.extsi %there : i32 to i64
        %product = pkb_tile.load @product[%at] strides 64, 1 vector 4
            rows %c0 to %c64 columns %c0 to %c64 : tensor<64x64xf32, #rows>
        %twice = arith.addf %product, %product : tensor<64x64xf32, #rows>
        pkb_tile.store %twice, @y[%at] strides 64, 1 vector 4
            rows %c0 to %c64 columns %c0 to %c64 : tensor<64x64xf32, #rows>
        pkb_tile.yield
      }
    }

    pkb_tile.role communicate warps 1 {
      %last = pkb_tile.work %tiles carry(%c0 : i32) -> i32 {
      ^bb0(%tile: i32, %parity: i32):
        %shard = arith.xori %tile, %rank : i32
        pkb_tile.await %stored[%c0] parity %parity // await-stored
        pkb_tile.arrive %relayed[%c0]
        pkb_tile.fence release_device // fence-multiplied
        pkb_tile.signal @multiplied[%shard] // signal-multiplied
        %flipped = arith.xori %parity, %c1 : i32
        pkb_tile.yield %flipped : i32
      }
    }
  }

  pkb_tile.plan ranks [0, 1] {
    %done = pkb_tile.launch @fused items 0 to 8
  }
}
