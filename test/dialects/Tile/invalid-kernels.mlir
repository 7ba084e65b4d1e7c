// RUN: pkb-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{expected 32 lanes, found 16}}
#half = #pkb_tile.layout<warps = [1, 1], lanes = [4, 4], vector = 1>

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    // expected-error @below {{expected rows in eights and columns in 64s}}
    %s = pkb_tile.shared : memref<1x64x32xbf16>
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    // expected-error @below {{attribute 'arrivals' failed to satisfy constraint}}
    %b = pkb_tile.barriers 1 arrivals 0
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    // expected-error @below {{attribute 'warps' failed to satisfy constraint}}
    pkb_tile.role load warps 0 {
    ^bb0:
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    // expected-error @below {{result #0 must be 32-bit signless integer}}
    %r = "pkb_tile.rank"() : () -> i64
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    // expected-error @below {{requires attribute 'table'}}
    %r = "pkb_tile.lookup"(%i) : (i32) -> i32
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    // expected-error @below {{expected to be inside a pkb_tile.role}}
    pkb_tile.fence release_device
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %b = pkb_tile.barriers 1 arrivals 1
    // expected-error @below {{expected to be inside a pkb_tile.role}}
    pkb_tile.arrive %b[%i]
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %b = pkb_tile.barriers 1 arrivals 1
    // expected-error @below {{expected to be inside a pkb_tile.role}}
    pkb_tile.await %b[%i] parity %i
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.flags @f 1 "f"
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    // expected-error @below {{expected to be claimed, since its kernel waits for flags}}
    %q = pkb_tile.queue strided %i to %end
    pkb_tile.role compute warps 4 {
      pkb_tile.wait @f[%i] counts [] strides []
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %q = pkb_tile.queue strided %i to %end
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected to yield and return its 1 carried values}}
      %last = pkb_tile.work %q carry(%i : i32) -> i32 {
      ^bb0(%item: i32, %slot: i32):
        pkb_tile.yield
      }
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expects parent op 'pkb_tile.work'}}
      pkb_tile.yield
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.flags @f 1 "f"
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected flags with groups, since it names a peer}}
      pkb_tile.signal @f[%i] on %i
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.flags @f 1 "f"
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected a stride for each of 1 counts, found 0}}
      pkb_tile.wait @f[%i] counts [%i] strides []
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected its program to have a pace}}
      pkb_tile.pace %at
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 8 {
      // expected-error @below {{expected a layout over its role's 8 warps, found 4}}
      %t = pkb_tile.load @x[%at] strides 8, 1 vector 2 rows %i to %end columns %i to %end : tensor<32x8xbf16, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 4 {
      // expected-error @below {{must be 2-D tensor that its pkb_tile.layout covers exactly}}
      %t = pkb_tile.load @x[%at] strides 8, 1 vector 2 rows %i to %end columns %i to %end : tensor<30x8xbf16, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected strides that allow vectors of 2}}
      %t = pkb_tile.load @x[%at] strides 7, 1 vector 2 rows %i to %end columns %i to %end : tensor<32x8xbf16, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected 'bf16', found 'f32'}}
      %t = pkb_tile.load @x[%at] strides 8, 1 vector 2 rows %i to %end columns %i to %end : tensor<32x8xf32, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %at = arith.constant 0 : i64
    pkb_tile.role compute warps 4 {
      %t = pkb_tile.load @x[%at] strides 8, 1 vector 2 rows %i to %end columns %i to %end : tensor<32x8xbf16, #acc>
      // expected-error @below {{expected a result or workspace, found an argument}}
      pkb_tile.store %t, @x[%at] strides 8, 1 vector 2 rows %i to %end columns %i to %end : tensor<32x8xbf16, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %s = pkb_tile.shared : memref<1x64x64xbf16>
    %b = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected a pitch that holds a row and is a multiple of 8, found 12}}
      pkb_tile.copy_async @x[%i, %i] of 4 by 12 pitch 12 into %s[%i] completes %b : memref<1x64x64xbf16>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %s = pkb_tile.shared : memref<1x64x64xbf16>
    %b = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected a matrix within the buffer's 64 elements}}
      pkb_tile.copy_async @x[%i, %i] of 9 by 8 pitch 8 into %s[%i] completes %b : memref<1x64x64xbf16>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %s = pkb_tile.shared : memref<1x64x64xbf16>
    pkb_tile.role compute warps 8 {
      // expected-error @below {{expected 16 rows for each warp}}
      %sum = pkb_tile.mma %s, %s slot %i : memref<1x64x64xbf16>, memref<1x64x64xbf16> -> <64, 64>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      // expected-error @below {{attribute 'pending' failed to satisfy constraint}}
      pkb_tile.mma_wait pending -1
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %s = pkb_tile.shared : memref<1x64x64xbf16>
    pkb_tile.role compute warps 4 {
      %sum = pkb_tile.mma %s, %s slot %i : memref<1x64x64xbf16>, memref<1x64x64xbf16> -> <64, 64>
      // expected-error @below {{expected 'tensor<64x64xf32,}}
      %t = pkb_tile.mma_result %sum : <64, 64> -> tensor<64x64xbf16, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %one = arith.constant 1.0 : f32
    pkb_tile.role compute warps 4 {
      %t = pkb_tile.broadcast %one : f32 -> tensor<32x16xf32, #acc>
      // expected-error @below {{expected columns of its source in whole runs of 8}}
      %part = pkb_tile.slice %t from 4 : tensor<32x16xf32, #acc> -> tensor<32x8xf32, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %s = pkb_tile.shared : memref<1x64x64xbf16>
    %one = arith.constant 1.0 : bf16
    pkb_tile.role compute warps 4 {
      %t = pkb_tile.broadcast %one : bf16 -> tensor<64x64xbf16, #acc>
      // expected-error @below {{lanes = [4, 8], vector = 8}}
      %same = pkb_tile.relayout %t via %s : memref<1x64x64xbf16>, tensor<64x64xbf16, #acc> -> tensor<64x64xbf16, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

#acc = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      // expected-error @below {{expected 'f32', found 'i32'}}
      %t = pkb_tile.broadcast %i : i32 -> tensor<32x8xf32, #acc>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 2 transport peer : () -> () {
  pkb_tile.flags @f 1 groups [[0, 1]] "gather"
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %queue = pkb_tile.queue claimed %i to %end
    pkb_tile.role load warps 1 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        // expected-error @below {{expected items that neither signal nor wait for another rank}}
        pkb_tile.close
        // expected-note @below {{but they run this}}
        pkb_tile.signal @f[%i]
        pkb_tile.yield
      }
    }
  }
  pkb_tile.plan ranks [0, 1] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 2 transport peer : () -> () {
  pkb_tile.flags @f 1 groups [[0, 1]] "gather"
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %queue = pkb_tile.queue claimed %i to %end
    pkb_tile.role load warps 1 {
      pkb_tile.work %queue {
      ^bb0(%item: i32):
        // expected-error @below {{expected items that neither signal nor wait for another rank}}
        pkb_tile.close
        // expected-note @below {{but they run this}}
        pkb_tile.wait @f[%i] counts [] strides []
        pkb_tile.yield
      }
    }
  }
  pkb_tile.plan ranks [0, 1] {
  ^bb0:
  }
}

// -----

!s = memref<1x128x128xi8>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %s = pkb_tile.shared : !s
    pkb_tile.role compute warps 8 {
      // expected-error @below {{expected scales for both operands, and scratch}}
      %sum = pkb_tile.mma %s, %s transposed slot %i : !s, !s -> <128, 128>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

!s = memref<1x128x128xi8>
!t = tensor<128x4xf8E4M3FN, #pkb_tile.layout<warps = [8, 1], lanes = [16, 2], vector = 2>>
pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %end: i32):
    %s = pkb_tile.shared : !s
    %scratch = pkb_tile.shared : memref<2x48x128xi8>
    pkb_tile.role compute warps 8 {
      %ones = arith.constant dense<1.0> : !t
      // expected-error @below {{expected 'tensor<128x16xf8E4M3FN,}}
      %sum = pkb_tile.mma %s, %s transposed slot %i scales(%ones, %ones : !t, !t)
          via(%scratch : memref<2x48x128xi8>) : !s, !s -> <128, 128>
    }
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}
