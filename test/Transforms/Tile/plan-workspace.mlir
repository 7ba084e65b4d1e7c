// RUN: pkb-opt %s --pkb-plan-workspace | FileCheck %s

!tile = tensor<1x1xf32, #pkb_tile.layout<warps = [1, 1], lanes = [1, 32], vector = 1>>

// Buffers start on multiples of 1 KiB, the largest first. Arguments and results
// keep their numbers.
// CHECK-LABEL: @buffers
// CHECK-SAME: workspace_bytes = 4096
// CHECK-NEXT: @small workspace at 3072 :
// CHECK-NEXT: @x argument at 0 :
// CHECK-NEXT: @exact workspace at 2048 :
// CHECK-NEXT: @y result at 0 :
// CHECK-NEXT: @over workspace at 0 :
pkb_tile.program @buffers world 1 transport peer : (tensor<8xf32>) -> tensor<8xf32> {
  pkb_tile.buffer @small workspace : memref<1xf16>
  pkb_tile.buffer @x argument at 0 : memref<8xf32>
  pkb_tile.buffer @exact workspace : memref<256xf32>
  pkb_tile.buffer @y result at 0 : memref<8xf32>
  pkb_tile.buffer @over workspace : memref<513xbf16>
  pkb_tile.plan ranks [0] {
  }
}

// CHECK-LABEL: @beyond_32_bits
// CHECK-SAME: workspace_bytes = 17179870208
// CHECK: @after workspace at 17179869184 :
pkb_tile.program @beyond_32_bits world 1 transport peer : () -> () {
  pkb_tile.buffer @large workspace : memref<4294967296xf32>
  pkb_tile.buffer @after workspace : memref<1xf32>
  pkb_tile.plan ranks [0] {
  }
}

// @c takes the place of @a, and @wide that of both @b and @c.
// CHECK-LABEL: @chain
// CHECK-SAME: workspace_bytes = 3072
// CHECK-NEXT: @kept workspace at 2048 :
// CHECK-NEXT: @a workspace at 0 :
// CHECK-NEXT: @b workspace at 1024 :
// CHECK-NEXT: @c workspace at 0 :
// CHECK-NEXT: @wide workspace at 0 :
pkb_tile.program @chain world 1 transport peer : () -> () {
  pkb_tile.buffer @kept workspace : memref<256xf32>
  pkb_tile.buffer @a workspace : memref<256xf32>
  pkb_tile.buffer @b workspace : memref<256xf32>
  pkb_tile.buffer @c workspace : memref<256xf32>
  pkb_tile.buffer @wide workspace : memref<512xf32>
  pkb_tile.kernel @first ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %kept = pkb_tile.load @kept[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
      %a = pkb_tile.load @a[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.kernel @second ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %a = pkb_tile.load @a[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
      %b = pkb_tile.load @b[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.kernel @third ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %b = pkb_tile.load @b[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
      %c = pkb_tile.load @c[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.kernel @fourth ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %kept = pkb_tile.load @kept[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
      %wide = pkb_tile.load @wide[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.plan ranks [0] {
    %0 = pkb_tile.launch @first items 0 to 1
    %1 = pkb_tile.launch @second items 0 to 1
    %2 = pkb_tile.launch @third items 0 to 1
    %3 = pkb_tile.launch @fourth items 0 to 1
  }
}

// Rank 0 may still send @a during @second. Rank 1 may receive @c from then on.
// CHECK-LABEL: @transfers
// CHECK-NEXT: @a workspace at 0 :
// CHECK-NEXT: @b workspace at 1024 :
// CHECK-NEXT: @c workspace at 2048 :
// CHECK-NEXT: @d workspace at 0 :
pkb_tile.program @transfers world 2 transport nccl : () -> () {
  pkb_tile.buffer @a workspace : memref<256xf32>
  pkb_tile.buffer @b workspace : memref<256xf32>
  pkb_tile.buffer @c workspace : memref<256xf32>
  pkb_tile.buffer @d workspace : memref<256xf32>
  pkb_tile.kernel @first ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %a = pkb_tile.load @a[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.kernel @second ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %b = pkb_tile.load @b[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.kernel @third ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %c = pkb_tile.load @c[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
      %d = pkb_tile.load @d[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.plan ranks [0] {
    %0 = pkb_tile.launch @first items 0 to 1
    %1 = pkb_tile.transfer sends [#pkb_tile.message<peer 1, @a from 0 length 8>]
        receives [] after %0
    %2 = pkb_tile.launch @second items 0 to 1
    %3 = pkb_tile.launch @third items 0 to 1 after %1
  }
  pkb_tile.plan ranks [1] {
    %0 = pkb_tile.launch @first items 0 to 1
    %1 = pkb_tile.transfer sends []
        receives [#pkb_tile.message<peer 0, @c from 0 length 8>] after %0
    %2 = pkb_tile.launch @second items 0 to 1
    %3 = pkb_tile.launch @third items 0 to 1 after %1
  }
}

// CHECK-LABEL: @out_of_order
// CHECK-SAME: workspace_bytes = 2048
pkb_tile.program @out_of_order world 1 transport peer : () -> () {
  pkb_tile.buffer @a workspace : memref<256xf32>
  pkb_tile.buffer @b workspace : memref<256xf32>
  pkb_tile.kernel @first ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %a = pkb_tile.load @a[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.kernel @second ops [] {
  ^bb0(%begin: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 1 {
      %b = pkb_tile.load @b[%at] strides 1, 1 vector 1
          rows %begin to %end columns %begin to %end : !tile
    }
  }
  pkb_tile.plan ranks [0] {
    %0 = pkb_tile.launch @first items 0 to 1
    %1 = pkb_tile.launch @second items 0 to 1
    %2 = pkb_tile.launch @first items 1 to 2
  }
}
