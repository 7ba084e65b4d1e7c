// RUN: pkb-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{expected its plans to hold each of 2 ranks once, found ranks 0}}
pkb_tile.program @p world 2 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  // expected-error @below {{expected the elements of 'tensor<64xbf16>', found 'memref<32xbf16>'}}
  pkb_tile.buffer @x argument at 0 : memref<32xbf16>
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  // expected-error @below {{expected a position below 0}}
  pkb_tile.buffer @y result at 0 : memref<64xbf16>
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  // expected-error @below {{expected distinct ranks below 1, found [0, 0]}}
  pkb_tile.flags @f 1 groups [[0], [0]] "f"
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  // expected-error @below {{expected two i32 arguments}}
  pkb_tile.kernel @k ops [] {
  ^bb0(%only: i32):
  }
  pkb_tile.plan ranks [0] {
  ^bb0:
  }
}

// -----

// expected-error @below {{expects parent op 'pkb_tile.program'}}
pkb_tile.plan ranks [0] {
^bb0:
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @w workspace : memref<64xbf16>
  pkb_tile.plan ranks [0] {
    // expected-error @below {{expected @w to name a pkb_tile.kernel}}
    %done = pkb_tile.launch @w items 0 to 1
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @w workspace : memref<64xbf16>
  pkb_tile.plan ranks [0] {
    // expected-error @below {{expected at least one item}}
    %done = pkb_tile.launch @w items 1 to 1
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @w workspace : memref<64xbf16>
  pkb_tile.plan ranks [0] {
    // expected-error @below {{expected a peer below 1, found 1}}
    %done = pkb_tile.transfer sends [#pkb_tile.message<peer 1, @w from 0 length 8>] receives []
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<64xbf16>
  pkb_tile.plan ranks [0] {
    // expected-error @below {{expected @x to be in the workspace}}
    %done = pkb_tile.transfer sends [] receives [#pkb_tile.message<peer 0, @x from 0 length 8>]
  }
}

// -----

pkb_tile.program @p world 1 transport peer : (tensor<64xbf16>) -> () {
  pkb_tile.buffer @w workspace : memref<64xbf16>
  pkb_tile.plan ranks [0] {
    // expected-error @below {{expected a run within the 64 elements of @w, found 72 from 0}}
    %done = pkb_tile.copy @w from 0 pitch 64 to @w from 8 pitch 8 width 8 height 2
  }
}

// -----

pkb_tile.program @p world 2 transport peer : (tensor<64xbf16>) -> () {
  // expected-error @below {{expected distinct ranks below 2, found [0, 2]}}
  pkb_tile.buffer @x argument at 0 ranks [2, 0] : memref<64xbf16>
  pkb_tile.plan ranks [0, 1] {
  }
}
