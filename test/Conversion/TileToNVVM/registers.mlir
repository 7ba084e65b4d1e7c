// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

#rows = #pkb_tile.layout<warps = [4, 1], lanes = [4, 8], vector = 8>
#sums = #pkb_tile.layout<warps = [4, 1], lanes = [8, 4], vector = 2>

pkb_tile.program @registers world 1 transport peer : () -> () {
  // A thread has two rows, four apart, of eight columns each.
  // CHECK-LABEL: llvm.func @compact
  pkb_tile.kernel @compact ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      // CHECK: %[[SECOND:.*]] = arith.addi %[[FIRST:[0-9]+]], %c4_i32
      // CHECK: llvm.insertelement %[[FIRST]],
      // CHECK: %[[ROWS:.*]] = llvm.insertelement %[[SECOND]],
      // CHECK: llvm.shufflevector %[[ROWS]], %[[ROWS]] [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]
      %rows = pkb_tile.iota rows : tensor<32x1xi32, #rows>
      %across = pkb_tile.broadcast %rows : tensor<32x1xi32, #rows> -> tensor<32x64xi32, #rows>
      // CHECK: llvm.shufflevector {{.*}} [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7]
      %columns = pkb_tile.iota columns : tensor<1x64xi32, #rows>
      %down = pkb_tile.broadcast %columns : tensor<1x64xi32, #rows> -> tensor<32x64xi32, #rows>
      // CHECK: %[[ONE:.*]] = llvm.shufflevector {{.*}} [0] : vector<1xi32>
      // CHECK: llvm.extractelement %[[ONE]]
      %one = pkb_tile.broadcast %end : i32 -> tensor<1x1xi32, #rows>
      %scalar = pkb_tile.extract %one : tensor<1x1xi32, #rows>
    }
  }

  // A warp waits for its earlier reads before it writes, and for its writes before it reads.
  // CHECK-LABEL: llvm.func @relayout
  // CHECK: nvvm.bar.warp.sync
  // CHECK-COUNT-4: nvvm.stmatrix
  // CHECK: nvvm.bar.warp.sync
  // CHECK-COUNT-4: llvm.load {{.*}} !llvm.ptr<3> -> vector<4xi32>
  pkb_tile.kernel @relayout ops [] {
  ^bb0(%begin: i32, %end: i32):
    %scratch = pkb_tile.shared : memref<1x64x64xf16>
    pkb_tile.role compute warps 4 {
      %one = arith.constant 1.0 : f16
      %tile = pkb_tile.broadcast %one : f16 -> tensor<64x64xf16, #sums>
      %wide = pkb_tile.relayout %tile via %scratch
          : memref<1x64x64xf16>, tensor<64x64xf16, #sums> -> tensor<64x64xf16, #rows>
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
