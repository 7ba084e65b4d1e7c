// Each item copies as many of its 4 rows as a count in memory says. The cases
// edit the lines that end in a label.

// DEFINE: %{refuse} = not pkb-opt --pkb-verify-protocol 2>&1 | FileCheck %s --check-prefix
// RUN: pkb-opt %s --pkb-verify-protocol -o /dev/null

// The proof takes the bound for what is stored.
// RUN: sed '/bound$/s/%%c4/%%c5/' %s | %{refuse} RACE
// RACE: error: 'pkb_tile.store' op {{.*}} races

// RUN: sed '/bound$/s/minsi/maxsi/' %s | %{refuse} UNBOUNDED
// RUN: sed '/bound$/s/minsi/addi/' %s | %{refuse} UNBOUNDED
// RUN: sed '/end$/s/addi %%rows, %%c0/subi %%c4, %%rows/' %s | %{refuse} UNBOUNDED
// RUN: sed '/first$/s/%%item, %%c4/%%item, %%rows/' %s | %{refuse} UNBOUNDED
// UNBOUNDED: error: 'pkb_tile.extract' op decides an address, a flag or a rank from data

// A read at an unknown place meets all the writes to its buffer.
// RUN: sed '/load$/s/@x/@y/' %s | %{refuse} ANYWHERE
// ANYWHERE: error: {{.*}} races

#lanes = #pkb_tile.layout<warps = [1, 1], lanes = [32, 1], vector = 1>
!one = tensor<1x1xi32, #lanes>
!rows = tensor<32x1xi32, #lanes>

pkb_tile.program @bounds world 1 transport peer : (tensor<9xi32>) -> tensor<9xi32> {
  pkb_tile.buffer @x argument at 0 : memref<9xi32>
  pkb_tile.buffer @y result at 0 : memref<9xi32>

  pkb_tile.kernel @copy ops [] {
  ^bb0(%begin: i32, %last: i32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    %c5 = arith.constant 5 : i32
    %start = arith.constant 0 : i64
    %items = pkb_tile.queue strided %begin to %last
    pkb_tile.role compute warps 1 {
      pkb_tile.work %items {
      ^bb0(%item: i32):
        %tile = pkb_tile.load @x[%start] strides 1, 1 vector 1
            rows %c0 to %c1 columns %c0 to %c1 : !one
        %count = pkb_tile.extract %tile : !one
        %rows = arith.minsi %count, %c4 : i32 // bound
        %end = arith.addi %rows, %c0 : i32 // end
        %first = arith.muli %item, %c4 : i32 // first
        %to = arith.extsi %first : i32 to i64
        %from = arith.extsi %count : i32 to i64
        %values = pkb_tile.load @x[%from] strides 1, 1 vector 1 // load
            rows %c0 to %end columns %c0 to %c1 : !rows
        pkb_tile.store %values, @y[%to] strides 1, 1 vector 1
            rows %c0 to %end columns %c0 to %c1 : !rows
        pkb_tile.yield
      }
    }
  }

  pkb_tile.plan ranks [0] {
    %done = pkb_tile.launch @copy items 0 to 2
  }
}
