// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

#rows = #pkb_tile.layout<warps = [4, 1], lanes = [4, 8], vector = 8>

pkb_tile.program @memory world 1 transport peer
    : (tensor<32x64xf16>, tensor<64xi1>, tensor<64xf64>) -> () {
  pkb_tile.buffer @x argument at 0 : memref<2048xf16>
  pkb_tile.buffer @bools argument at 1 : memref<64xi1>
  pkb_tile.buffer @doubles argument at 2 : memref<64xf64>
  pkb_tile.buffer @kept workspace at 0 : memref<2048xf16>
  pkb_tile.buffer @mask workspace at 4096 : memref<64xi1>

  // CHECK-LABEL: llvm.func @whole_and_ragged
  pkb_tile.kernel @whole_and_ragged ops [] {
  ^bb0(%begin: i32, %rows: i32):
    pkb_tile.role compute warps 4 {
      %at = arith.constant 0 : i64
      %c0 = arith.constant 0 : i32
      %c64 = arith.constant 64 : i32

      // Other blocks write the workspace. A thread's pieces differ by a constant.
      // CHECK: "ld.global.v4.b32 {$0, $1, $2, $3}, [$4+$5];", "=r,=r,=r,=r,l,n,~{memory}" %[[FIRST:[0-9]+]], %c0_i32
      // CHECK: "ld.global.v4.b32 {{.*}}" %[[FIRST]], %c512_i32
      %whole = pkb_tile.load @kept[%at] strides 64, 1 vector 8
          rows %c0 to %c64 columns %c0 to %c64 : tensor<32x64xf16, #rows>

      // Outside the window, the registers keep their zeros.
      // CHECK: %[[ZERO:.*]] = llvm.mlir.zero : i32
      // CHECK-COUNT-2: "@$6 ld.global.nc.v4.b32 {{.*}}", "=r,=r,=r,=r,l,n,b,0,1,2,3" {{.*}}, %[[ZERO]] :
      %ragged = pkb_tile.load @x[%at] strides 64, 1 vector 8
          rows %c0 to %rows columns %c0 to %c64 : tensor<32x64xf16, #rows>

      // CHECK: arith.addf %{{.*}} : vector<16xf16>
      // CHECK-COUNT-8: "@$3 st.global.b32 [$1+$2], {$0};", "r,l,n,b,~{memory}"
      %sum = arith.addf %whole, %ragged : tensor<32x64xf16, #rows>
      pkb_tile.store %sum, @kept[%at] strides 64, 1 vector 2
          rows %c0 to %rows columns %c0 to %c64 : tensor<32x64xf16, #rows>
    }
  }

  // CHECK-LABEL: llvm.func @pull
  // CHECK: %[[PEER:.*]] = llvm.load
  // CHECK: arith.muli %[[PEER]], %c24_i32
  // CHECK: "@$6 ld.global.v4.b32 {{.*}}~{memory}"
  pkb_tile.kernel @pull ops [] {
  ^bb0(%peer: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %at = arith.constant 0 : i64
      %tile = pkb_tile.load @kept[%at] strides 64, 1 vector 8
          rows %peer to %end columns %peer to %end on %peer : tensor<16x64xf16, #rows>
    }
  }

  // All threads of a row load its bool, and the first stores it.
  // CHECK-LABEL: llvm.func @compact
  // CHECK: "ld.global.nc.u8 {$0}, [$1+$2];", "=h,l,n"
  // CHECK: arith.cmpi ne, {{.*}} : vector<1xi8>
  // CHECK: %[[LANE_IN_ROW:.*]] = arith.remui %{{.*}}, %c8_i32
  // CHECK: arith.cmpi eq, %[[LANE_IN_ROW]], %c0_i32
  // CHECK: arith.extui {{.*}} : vector<1xi1> to vector<1xi8>
  // CHECK: "@$3 st.global.u8 [$1+$2], {$0};"
  pkb_tile.kernel @compact ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %at = arith.constant 0 : i64
      %c0 = arith.constant 0 : i32
      %c16 = arith.constant 16 : i32
      %tile = pkb_tile.load @bools[%at] strides 1, 0 vector 1
          rows %c0 to %c16 columns %c0 to %c16 : tensor<16x1xi1, #rows>
      pkb_tile.store %tile, @mask[%at] strides 1, 0 vector 1
          rows %c0 to %c16 columns %c0 to %c16 : tensor<16x1xi1, #rows>
    }
  }

  // A run of four doubles is two loads, with the offset and the mask of its first column.
  // CHECK-LABEL: llvm.func @gather
  // CHECK: "@$6 ld.global.nc.v4.b32 {{.*}}" %[[FIRST:[0-9]+]], %c0_i32{{[_0-9]*}}, %[[MASK:[0-9]+]],
  // CHECK: "@$6 ld.global.nc.v4.b32 {{.*}}" %[[FIRST]], %c16_i32{{[_0-9]*}}, %[[MASK]],
  // CHECK-COUNT-2: ld.global
  // CHECK: llvm.bitcast {{.*}} : vector<16xi32> to vector<8xf64>
  pkb_tile.kernel @gather ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %c0 = arith.constant 0 : i64
      %c64 = arith.constant 64 : i64
      %offsets = pkb_tile.iota columns : tensor<1x64xi32, #rows>
      %mask = arith.constant dense<true> : tensor<1x64xi1, #rows>
      %tile = pkb_tile.gather @doubles[%offsets] within %c0 to %c64 vector 4 mask %mask
          : tensor<1x64xi32, #rows> -> tensor<1x64xf64, #rows>
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
