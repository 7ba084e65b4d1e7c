// Rank 1 takes pairs of a table at 32 indices, and doubles them until their sum
// is at least 80. Rank 0 has no tensors and launches nothing.
// Tests edit the lines that end in a label.

#lane = #pkb_tile.layout<warps = [1, 1], lanes = [32, 1], vector = 2>
!index = tensor<32x1xi64, #lane>
!indices = tensor<32x2xi64, #lane>
!values = tensor<32x2xf64, #lane>

pkb_tile.program @lookup world 2 transport peer
    : (tensor<8x2xf64>, tensor<32xi64>) -> tensor<32x2xf64> {
  pkb_tile.buffer @table argument at 0 ranks [1] : memref<16xf64>
  pkb_tile.buffer @indices argument at 1 ranks [1] : memref<32xi64>
  pkb_tile.buffer @y result at 0 ranks [1] : memref<64xf64>

  pkb_tile.kernel @take ops [] {
  ^bb0(%begin: i32, %end: i32):
    %c0 = arith.constant 0 : i32
    %c2 = arith.constant 2 : i32
    %c32 = arith.constant 32 : i32
    %start = arith.constant 0 : i64
    %size = arith.constant 16 : i64 // size
    %enough = arith.constant 80.0 : f64
    %once = pkb_tile.queue strided %begin to %end
    pkb_tile.role compute warps 1 {
      pkb_tile.work %once {
      ^bb0(%item: i32):
        %index = pkb_tile.load @indices[%start] strides 1, 0 vector 1
            rows %c0 to %c32 columns %c0 to %c2 : !index
        %count = arith.constant dense<8> : !index
        %bad = arith.cmpi uge, %index, %count : !index
        pkb_tile.check %bad "index out of range in take at a.mlir:3:8" : tensor<32x1xi1, #lane> // check

        %first = arith.addi %index, %index : !index // first
        %firsts = pkb_tile.broadcast %first : !index -> !indices
        %column = pkb_tile.iota columns : tensor<1x2xi32, #lane>
        %wide = arith.extsi %column : tensor<1x2xi32, #lane> to tensor<1x2xi64, #lane>
        %columns = pkb_tile.broadcast %wide : tensor<1x2xi64, #lane> -> !indices
        %offsets = arith.addi %firsts, %columns : !indices
        %all = arith.constant dense<true> : tensor<32x2xi1, #lane>
        %taken = pkb_tile.gather @table[%offsets] within %start to %size vector 2
            mask %all : !indices -> !values

        %last:2 = scf.while (%tile = %taken, %steps = %start) : (!values, i64) -> (!values, i64) {
          %rows = pkb_tile.reduce sum along rows %tile : !values -> tensor<32x1xf64, #lane>
          %one = pkb_tile.reduce sum along columns %rows
              : tensor<32x1xf64, #lane> -> tensor<1x1xf64, #lane>
          %sum = pkb_tile.extract %one : tensor<1x1xf64, #lane>
          %small = arith.cmpf olt, %sum, %enough : f64
          scf.condition(%small) %tile, %steps : !values, i64
        } do {
        ^bb0(%tile: !values, %steps: i64):
          %twice = arith.addf %tile, %tile : !values // body
          scf.yield %twice, %steps : !values, i64
        }

        // A load past the table's end, which no count leads to.
        %counts = pkb_tile.load @indices[%start] strides 0, 0 vector 1
            rows %c0 to %c2 columns %c0 to %c2 : tensor<1x1xi64, #lane>
        %rest = pkb_tile.extract %counts : tensor<1x1xi64, #lane>
        %most = arith.constant 0 : i64 // most
        %left = arith.minsi %rest, %most : i64 // left
        %some = arith.cmpi slt, %start, %left : i64 // some
        scf.if %some { // branch
          %past = pkb_tile.load @table[%size] strides 1, 0 vector 1
              rows %c0 to %c2 columns %c0 to %c2 : tensor<32x1xf64, #lane>
        }
        pkb_tile.store %last#0, @y[%start] strides 2, 1 vector 2 // store
            rows %c0 to %c32 columns %c0 to %c2 : !values
        pkb_tile.yield
      }
    }
  }

  pkb_tile.plan ranks [0] { // idle
  }
  pkb_tile.plan ranks [1] {
    %done = pkb_tile.launch @take items 0 to 1
  }
}
