// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s
// RUN: sed 's/blocks 2/blocks 1/' %s | pkb-opt --pkb-budget --pkb-convert-tile-to-nvvm \
// RUN:   | FileCheck %s --check-prefix=ROOMY

#row = #pkb_tile.layout<warps = [1, 16], lanes = [1, 32], vector = 8>
!half = tensor<1x32768xf16, #row>
!wide = tensor<1x32768xf32, #row>
!one = tensor<1x1xf32, #row>

// With 128 registers, a thread's 64 elements stay in f32.
// ROOMY: arith.extf
// ROOMY-NOT: arith.extf
pkb_tile.program @packed world 1 transport peer : () -> () {
  pkb_tile.buffer @x workspace at 0 : memref<32768xf16>
  pkb_tile.kernel @norm ops [] blocks 2 {
  ^bb0(%i: i32, %j: i32):
    pkb_tile.role compute warps 16 {
      // CHECK: arith.extf %[[X:[0-9]+]] : vector<64xf16>
      // CHECK: nvvm.barrier
      %at = arith.constant 0 : i64
      %x = pkb_tile.load @x[%at] strides 0, 1 vector 8 rows %i to %j columns %i to %j : !half
      %f = arith.extf %x : !half to !wide
      %sum = pkb_tile.reduce sum along rows %f : !wide -> !one

      // CHECK: nvvm.read.ptx.sreg.ctaid.y
      // CHECK: llvm.bitcast %[[X]] : vector<64xf16> to vector<32xi32>
      // CHECK: arith.xori
      // CHECK: %[[F:.*]] = arith.extf
      // CHECK: arith.subf %[[F]], %[[MEAN:[0-9]+]]
      // CHECK: nvvm.barrier
      %mean = pkb_tile.broadcast %sum : !one -> !wide
      %d = arith.subf %f, %mean : !wide
      %squares = arith.mulf %d, %d : !wide
      %variance = pkb_tile.reduce sum along rows %squares : !wide -> !one

      // CHECK: nvvm.read.ptx.sreg.ctaid.y
      // CHECK: llvm.bitcast %[[X]]
      // CHECK: %[[F:.*]] = arith.extf
      // CHECK: %[[D:.*]] = arith.subf %[[F]], %[[MEAN]]
      // CHECK: arith.mulf %[[D]],
      %scale = pkb_tile.broadcast %variance : !one -> !wide
      %y = arith.mulf %d, %scale : !wide
    }
  }
  pkb_tile.plan ranks [0] {
  }
}
