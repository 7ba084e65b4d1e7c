// Each of two ranks leaves a row in its workspace, and the other loads it there.
// Tests edit the lines that end in a label.

!row = tensor<1x32xf32, #pkb_tile.layout<warps = [1, 1], lanes = [1, 32], vector = 1>>

pkb_tile.program @pull world 2 transport peer : (tensor<32xf32>) -> tensor<32xf32>
    attributes {workspace_bytes = 128} {
  pkb_tile.buffer @x argument at 0 : memref<32xf32>
  pkb_tile.buffer @y result at 0 : memref<32xf32>
  pkb_tile.buffer @part workspace at 0 : memref<32xf32>
  pkb_tile.flags @written 1 groups [[0, 1]] "permute"
  pkb_tile.flags @read 1 groups [[0, 1]] "permute"

  pkb_tile.kernel @swap ops [] {
  ^bb0(%c0: i32, %c1: i32):
    %c32 = arith.constant 32 : i32
    %at = arith.constant 0 : i64
    %rank = pkb_tile.rank
    %peer = arith.subi %c1, %rank : i32
    %write = pkb_tile.queue claimed %c0 to %c1
    %read = pkb_tile.queue claimed %c0 to %c1
    %finish = pkb_tile.queue claimed %c0 to %c1
    pkb_tile.role compute warps 1 {
      pkb_tile.work %write {
      ^bb0(%item: i32):
        %row = pkb_tile.load @x[%at] strides 32, 1 vector 1
            rows %c0 to %c1 columns %c0 to %c32 : !row
        pkb_tile.store %row, @part[%at] strides 32, 1 vector 1
            rows %c0 to %c1 columns %c0 to %c32 : !row
        pkb_tile.fence release_system // fence-written
        pkb_tile.signal @written[%rank] on %peer
        pkb_tile.yield
      }
      pkb_tile.work %read {
      ^bb0(%item: i32):
        pkb_tile.wait @written[%peer] counts [] strides [] // wait-written
        %row = pkb_tile.load @part[%at] strides 32, 1 vector 1
            rows %c0 to %c1 columns %c0 to %c32 on %peer : !row
        pkb_tile.fence release_system // fence-read
        pkb_tile.signal @read[%rank] on %peer
        pkb_tile.store %row, @y[%at] strides 32, 1 vector 1
            rows %c0 to %c1 columns %c0 to %c32 : !row
        pkb_tile.yield
      }
      pkb_tile.work %finish {
      ^bb0(%item: i32):
        pkb_tile.wait @read[%peer] counts [] strides [] // wait-read
        pkb_tile.yield
      }
    }
  }

  pkb_tile.plan ranks [0, 1] {
    %done = pkb_tile.launch @swap items 0 to 1
  }
}
