// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

#row = #pkb_tile.layout<warps = [1, 1], lanes = [1, 32], vector = 4>
!tile = tensor<1x1024xf32, #row>

pkb_tile.program @runs world 1 transport peer : () -> () {
  pkb_tile.buffer @x workspace at 0 : memref<1024xf32>

  // CHECK-LABEL: llvm.func @light
  // CHECK-NOT: scf.for
  // CHECK: math.tanh %{{.*}} : vector<32xf32>
  pkb_tile.kernel @light ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      %x = pkb_tile.load @x[%at] strides 0, 1 vector 4 rows %begin to %end columns %begin to %end : !tile
      %y = math.tanh %x : !tile
      pkb_tile.store %y, @x[%at] strides 0, 1 vector 4 rows %begin to %end columns %begin to %end : !tile
    }
  }

  // The loop carries the input and the output, but not the constant.
  // CHECK-LABEL: llvm.func @heavy
  // CHECK: %[[DONE:.*]]:2 = scf.for {{.*}} to %c8_i32{{.*}} iter_args(%[[IN:.*]] = %{{.*}}, %[[OUT:.*]] = %{{.*}}) ->
  // CHECK:   %[[PIECE:.*]] = llvm.shufflevector %[[IN]], %[[IN]] [0, 1, 2, 3]
  // CHECK:   arith.extf %[[PIECE]] : vector<4xf32> to vector<4xf64>
  // CHECK:   %[[SUM:.*]] = arith.addf %{{.*}}, %[[PIECE]] : vector<4xf32>
  // CHECK:   llvm.shufflevector %[[IN]], %{{.*}} [4, 5, {{.*}}, 35]
  // CHECK:   %[[LAST:.*]] = llvm.shufflevector %[[SUM]], %[[SUM]] [0, 1, 2, 3, 0,
  // CHECK:   llvm.shufflevector %[[OUT]], %[[LAST]] [4, 5, {{.*}}, 35]
  // CHECK: } {loop_annotation =
  // CHECK: llvm.bitcast %[[DONE]]#1
  pkb_tile.kernel @heavy ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 1 {
      %at = arith.constant 0 : i64
      %x = pkb_tile.load @x[%at] strides 0, 1 vector 4 rows %begin to %end columns %begin to %end : !tile
      %tanh = math.tanh %x {precise} : !tile
      %one = arith.constant dense<1.0> : !tile
      %y = arith.addf %tanh, %one : !tile
      %z = arith.addf %y, %x : !tile
      pkb_tile.store %z, @x[%at] strides 0, 1 vector 4 rows %begin to %end columns %begin to %end : !tile
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
