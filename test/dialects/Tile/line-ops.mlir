// RUN: pkb-opt %s | pkb-opt | FileCheck %s
// RUN: pkb-opt %s --emit-bytecode | pkb-opt | FileCheck %s

#grid = #pkb_tile.layout<warps = [2, 2], lanes = [4, 8], vector = 2>

pkb_tile.program @lines world 3 transport peer : (tensor<64xf8E5M2>) -> tensor<8xi1> {
  // CHECK: pkb_tile.buffer @x argument at 0 ranks [0, 2] : memref<64xf8E5M2>
  // CHECK: pkb_tile.buffer @y result at 0 : memref<8xi1>
  // CHECK: pkb_tile.flags @some 1 groups {{\[}}[2, 0]] "without rank 1"
  pkb_tile.buffer @x argument at 0 ranks [0, 2] : memref<64xf8E5M2>
  pkb_tile.buffer @y result at 0 : memref<8xi1>
  pkb_tile.buffer @matrices workspace : memref<4096xf16>
  pkb_tile.flags @some 1 groups [[2, 0]] "without rank 1"

  // CHECK: pkb_tile.kernel @k ops [] blocks 4 {
  // CHECK-NEXT: ^bb0(%[[I:.*]]: i32, %[[J:.*]]: i32):
  pkb_tile.kernel @k ops [] blocks 4 {
  ^bb0(%i: i32, %j: i32):
    %at = arith.constant 0 : i64
    %stages = pkb_tile.shared : memref<1x8x64xf16>
    %full = pkb_tile.barriers 1 arrivals 1
    pkb_tile.role compute warps 4 {
      // CHECK: %[[ROWS:.*]] = pkb_tile.iota rows : tensor<8x1xi32, #[[L:.*]]>
      // CHECK: %[[COLUMNS:.*]] = pkb_tile.iota columns : tensor<1x32xi32, #[[L]]>
      // CHECK: %[[ALL:.*]] = pkb_tile.broadcast %[[COLUMNS]] : {{.*}} -> tensor<8x32xi32, #[[L]]>
      %rows = pkb_tile.iota rows : tensor<8x1xi32, #grid>
      %columns = pkb_tile.iota columns : tensor<1x32xi32, #grid>
      %all = pkb_tile.broadcast %columns : tensor<1x32xi32, #grid> -> tensor<8x32xi32, #grid>

      // CHECK: pkb_tile.reduce product along rows %[[ALL]] : {{.*}} -> tensor<8x1xi32, #[[L]]>
      // CHECK: %[[LAST:.*]] = pkb_tile.reduce max along columns %[[ROWS]] : {{.*}} -> tensor<1x1xi32, #[[L]]>
      // CHECK: pkb_tile.extract %[[LAST]] : tensor<1x1xi32, #[[L]]>
      // CHECK: %[[SUMS:.*]] = pkb_tile.scan %[[ALL]] : tensor<8x32xi32, #[[L]]>
      // CHECK: %[[ORDER:.*]] = pkb_tile.argsort %[[SUMS]] : {{.*}} -> tensor<8x32xi32, #[[L]]>
      %products = pkb_tile.reduce product along rows %all
          : tensor<8x32xi32, #grid> -> tensor<8x1xi32, #grid>
      %last = pkb_tile.reduce max along columns %rows
          : tensor<8x1xi32, #grid> -> tensor<1x1xi32, #grid>
      %scalar = pkb_tile.extract %last : tensor<1x1xi32, #grid>
      %sums = pkb_tile.scan %all : tensor<8x32xi32, #grid>
      %order = pkb_tile.argsort %sums : tensor<8x32xi32, #grid> -> tensor<8x32xi32, #grid>

      // CHECK: pkb_tile.check %[[MASK:.*]] "take" : tensor<8x32xi1, #[[L]]>
      // CHECK: pkb_tile.gather @x[%[[ORDER]]] within %[[AT:.*]] to %[[AT]] vector 2 mask %[[MASK]] : {{.*}} -> tensor<8x32xf8E5M2, #[[L]]>
      %mask = arith.cmpi slt, %all, %order : tensor<8x32xi32, #grid>
      pkb_tile.check %mask "take" : tensor<8x32xi1, #grid>
      %taken = pkb_tile.gather @x[%order] within %at to %at vector 2 mask %mask
          : tensor<8x32xi32, #grid> -> tensor<8x32xf8E5M2, #grid>

      // CHECK: pkb_tile.copy_async @matrices[%[[I]], %[[J]]] of 8 by 64 pitch 64 from 16 batch %[[J]] of 3 pitch 1024 into
      pkb_tile.copy_async @matrices[%i, %j] of 8 by 64 pitch 64 from 16 batch %j of 3 pitch 1024
          into %stages[%i] completes %full : memref<1x8x64xf16>
    }
  }

  pkb_tile.plan ranks [0, 1, 2] {
  }
}
