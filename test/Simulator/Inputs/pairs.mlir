// Four tiles of rows meet one matrix, which each pair of blocks loads once. Items
// 2 and 3 wait for items 0 and 1. Tests edit the lines that end in a label.

#sums = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
!stage = memref<1x64x64xbf16>

pkb_tile.program @pairs world 1 transport peer
    : (tensor<256x64xbf16>, tensor<128x64xbf16>) -> tensor<256x64xf32>
    attributes {workspace_bytes = 0} {
  pkb_tile.buffer @x argument at 0 : memref<16384xbf16>
  pkb_tile.buffer @w argument at 1 : memref<8192xbf16>
  pkb_tile.buffer @y result at 0 : memref<16384xf32>
  pkb_tile.flags @done 4 "gemm"

  pkb_tile.kernel @gemm ops [] {
  ^bb0(%begin: i32, %end: i32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    %c64 = arith.constant 64 : i32
    %a = pkb_tile.shared : !stage
    %b = pkb_tile.shared : !stage
    %full = pkb_tile.barriers 1 arrivals 1
    %empty = pkb_tile.barriers 1 arrivals 4 paired // empty
    %tiles = pkb_tile.queue claimed paired %begin to %end // queue

    pkb_tile.role load warps 1 {
      %last = pkb_tile.work %tiles carry(%c0 : i32) -> i32 {
      ^bb0(%tile: i32, %parity: i32):
        %earlier = arith.subi %tile, %c2 : i32 // earlier
        %waits = arith.cmpi sge, %earlier, %c0 : i32
        scf.if %waits {
          pkb_tile.wait @done[%earlier] counts [] strides []
        }
        %row = arith.muli %tile, %c64 : i32
        %flipped = arith.xori %parity, %c1 : i32
        pkb_tile.await %empty[%c0] parity %flipped
        pkb_tile.arrive %full[%c0] expecting 16384
        pkb_tile.copy_async @x[%row, %c0] of 256 by 64 pitch 64
            into %a[%c0] completes %full : !stage
        pkb_tile.copy_async @w[%c0, %c0] of 128 by 64 pitch 64 multicast // shared
            into %b[%c0] completes %full : !stage
        pkb_tile.yield %flipped : i32
      }
    }

    pkb_tile.role compute warps 4 {
      %last = pkb_tile.work %tiles carry(%c0 : i32) -> i32 {
      ^bb0(%tile: i32, %parity: i32):
        pkb_tile.await %full[%c0] parity %parity
        %sum = pkb_tile.mma %a, %b slot %c0 : !stage, !stage -> <64, 64>
        %product = pkb_tile.mma_result %sum : <64, 64> -> tensor<64x64xf32, #sums>
        pkb_tile.arrive %empty[%c0]
        %row = arith.muli %tile, %c64 : i32
        %first = arith.muli %row, %c64 : i32
        %at = arith.extsi %first : i32 to i64
        pkb_tile.store %product, @y[%at] strides 64, 1 vector 2
            rows %c0 to %c64 columns %c0 to %c64 : tensor<64x64xf32, #sums>
        pkb_tile.signal @done[%tile]
        %flipped = arith.xori %parity, %c1 : i32
        pkb_tile.yield %flipped : i32
      }
    }
  }

  pkb_tile.plan ranks [0] {
    %done = pkb_tile.launch @gemm items 0 to 4 // launch
  }
}
