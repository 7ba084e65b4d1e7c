// RUN: pkb-opt %s --split-input-file --verify-diagnostics

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      // expected-error @below {{expected 'tensor<1x32xi32,}}
      %r = pkb_tile.iota columns : tensor<2x32xi32, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %t = arith.constant dense<0.0> : tensor<2x32xf16, #l>
      // expected-error @below {{must be register tile of f32, f64, i32 or i64}}
      %r = pkb_tile.scan %t : tensor<2x32xf16, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %t = arith.constant dense<0.0> : tensor<2x32xf32, #l>
      // expected-error @below {{expected 'tensor<2x1xf32,}}
      %r = pkb_tile.reduce sum along rows %t : tensor<2x32xf32, #l> -> tensor<1x32xf32, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %t = arith.constant dense<0> : tensor<2x96xi64, #l>
      // expected-error @below {{expected columns that are a power of two up to 4096, found 96}}
      %r = pkb_tile.argsort %t : tensor<2x96xi64, #l> -> tensor<2x96xi32, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %t = arith.constant dense<0> : tensor<2x32xi64, #l>
      // expected-error @below {{expected 'tensor<2x32xi32,}}
      %r = pkb_tile.argsort %t : tensor<2x32xi64, #l> -> tensor<2x32xi64, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %t = arith.constant dense<0> : tensor<2x1xi32, #l>
      // expected-error @below {{expected 'tensor<1x1xi32,}}
      %r = pkb_tile.extract %t : tensor<2x1xi32, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %t = arith.constant dense<0> : tensor<2x32xi32, #l>
      // expected-error @below {{expected 'tensor<2x64xi32,}}
      %r = pkb_tile.broadcast %t : tensor<2x32xi32, #l> -> tensor<2x64xi32, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %t = arith.constant dense<0> : tensor<2x32xi32, #l>
      // expected-error @below {{must be register tile of i1}}
      pkb_tile.check %t "take" : tensor<2x32xi32, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.buffer @w workspace : memref<1024xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      // expected-error @below {{expected a vector of 1 for one column, found 2}}
      %r = pkb_tile.load @w[%at] strides 2, 1 vector 2 rows %i to %j columns %i to %j
          : tensor<2x1xf16, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.buffer @w workspace : memref<1024xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      %t = arith.constant dense<0> : tensor<2x32xi64, #l>
      %m = arith.constant dense<true> : tensor<2x32xi1, #l>
      // expected-error @below {{expected a vector that divides the layout's 2, found 4}}
      %r = pkb_tile.gather @w[%t] within %at to %at vector 4 mask %m
          : tensor<2x32xi64, #l> -> tensor<2x32xf16, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.buffer @w workspace : memref<1024xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      %t = arith.constant dense<0> : tensor<2x32xi64, #l>
      %m = arith.constant dense<true> : tensor<2x32xi1, #l>
      // expected-error @below {{expected 'tensor<2x32xf16,}}
      %r = pkb_tile.gather @w[%t] within %at to %at vector 1 mask %m
          : tensor<2x32xi64, #l> -> tensor<2x64xf16, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.buffer @w workspace : memref<1024xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      %t = arith.constant dense<0> : tensor<2x32xi64, #l>
      %m = arith.constant dense<true> : tensor<2x32xi1, #l>
      // expected-error @below {{expected 'f16', found 'f32'}}
      %r = pkb_tile.gather @w[%t] within %at to %at vector 1 mask %m
          : tensor<2x32xi64, #l> -> tensor<2x32xf32, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.buffer @w workspace : memref<1024xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    %s = pkb_tile.shared : memref<1x8x64xf16>
    %b = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role compute warps 1 {
      // expected-error @below {{expected an offset and a batch pitch that are multiples of 8, found 4 and 0}}
      pkb_tile.copy_async @w[%i, %j] of 8 by 64 pitch 64 from 4
          into %s[%i] completes %b : memref<1x8x64xf16>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.buffer @w workspace : memref<1024xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    %s = pkb_tile.shared : memref<1x8x64xf16>
    %b = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role compute warps 1 {
      // expected-error @below {{expected a matrix within the buffer's 1024 elements}}
      pkb_tile.copy_async @w[%i, %j] of 8 by 64 pitch 64 batch %i of 3 pitch 512
          into %s[%i] completes %b : memref<1x8x64xf16>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

pkb_tile.program @p world 1 transport peer : () -> () {
  pkb_tile.buffer @w workspace : memref<1024xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    %s = pkb_tile.shared : memref<1x8x64xf16>
    %b = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role compute warps 1 {
      // expected-error @below {{expected a batch, batches and their pitch, or none}}
      pkb_tile.copy_async @w[%i, %j] of 8 by 64 pitch 64 batch %i of 0 pitch 512
          into %s[%i] completes %b : memref<1x8x64xf16>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}

// -----

#l = #pkb_tile.layout<warps = [1, 1], lanes = [2, 16], vector = 2>
pkb_tile.program @p world 1 transport peer : (tensor<64xf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xf16>
  pkb_tile.kernel @k ops [] {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      // expected-error @below {{expected to read a peer's workspace}}
      %r = pkb_tile.load @x[%at] strides 32, 1 vector 2 rows %i to %j columns %i to %j on %i
          : tensor<2x32xf16, #l>
    }
  }
  pkb_tile.plan ranks [0] {
  }
}
