// RUN: pkb-opt %s --pkb-budget --pkb-convert-tile-to-nvvm | FileCheck %s

#narrow = #pkb_tile.layout<warps = [4, 1], lanes = [4, 8], vector = 4>
#wide = #pkb_tile.layout<warps = [1, 4], lanes = [1, 32], vector = 2>
#long = #pkb_tile.layout<warps = [1, 32], lanes = [1, 32], vector = 1>

pkb_tile.program @lines world 1 transport peer : () -> () {
  // A thread adds in pairs, and then the eight lanes of a row do, nearest first.
  // CHECK-LABEL: llvm.func @in_one_warp
  // CHECK: %[[A:.*]] = llvm.extractelement %{{.*}}[%c0_i32
  // CHECK: %[[B:.*]] = llvm.extractelement %{{.*}}[%c1_i32
  // CHECK: %[[C:.*]] = llvm.extractelement %{{.*}}[%c2_i32
  // CHECK: %[[D:.*]] = llvm.extractelement %{{.*}}[%c3_i32
  // CHECK: %[[AB:.*]] = arith.addf %[[A]], %[[B]]
  // CHECK: %[[CD:.*]] = arith.addf %[[C]], %[[D]]
  // CHECK: %[[OWN:.*]] = arith.addf %[[AB]], %[[CD]]
  // CHECK: nvvm.shfl.sync bfly %{{.*}}, %[[OWN]], %c1_i32
  // CHECK: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c2_i32
  // CHECK: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c4_i32
  // CHECK-NOT: {{bfly|barrier}}
  pkb_tile.kernel @in_one_warp ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %tile = arith.constant dense<1.0> : tensor<16x32xf32, #narrow>
      %sums = pkb_tile.reduce sum along rows %tile
          : tensor<16x32xf32, #narrow> -> tensor<16x1xf32, #narrow>
    }
  }

  // The four lanes of a column are 8 apart, and 64 bits pass in halves.
  // CHECK-LABEL: llvm.func @down_columns
  // CHECK-COUNT-2: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c8_i32
  // CHECK: arith.minsi {{.*}} : i64
  // CHECK-COUNT-2: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c16_i32
  // CHECK-COUNT-4: llvm.store {{.*}} : i64, !llvm.ptr<3>
  // CHECK: nvvm.barrier id = %c1_i32{{.*}} number_of_threads = %c128_i32
  // CHECK-COUNT-4: llvm.load {{.*}} -> vector<4xi64>
  pkb_tile.kernel @down_columns ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %tile = arith.constant dense<1> : tensor<16x32xi64, #narrow>
      %least = pkb_tile.reduce min along columns %tile
          : tensor<16x32xi64, #narrow> -> tensor<1x32xi64, #narrow>
    }
  }

  // Eight lanes read four of the 32 warps' results each, and pass them round.
  // CHECK-LABEL: llvm.func @many_warps
  // CHECK: nvvm.barrier
  // CHECK: llvm.load {{.*}} -> vector<4xf32>
  // CHECK-COUNT-3: nvvm.shfl.sync bfly
  // CHECK-NOT: bfly
  pkb_tile.kernel @many_warps ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 32 {
      %tile = arith.constant dense<1.0> : tensor<1x1024xf32, #long>
      %most = pkb_tile.reduce max along rows %tile
          : tensor<1x1024xf32, #long> -> tensor<1x1xf32, #long>
    }
  }

  // A lane takes the sum to its left five times, and once more for what lies before its run.
  // CHECK-LABEL: llvm.func @scan
  // CHECK: arith.constant -0.0
  // CHECK-COUNT-6: arith.select
  // CHECK: llvm.store {{.*}} : f32, !llvm.ptr<3>
  // CHECK: nvvm.barrier
  // CHECK: llvm.load {{.*}} -> vector<4xf32>
  // CHECK-NOT: nvvm.barrier
  pkb_tile.kernel @scan ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %tile = arith.constant dense<1.0> : tensor<1x256xf32, #wide>
      %sums = pkb_tile.scan %tile : tensor<1x256xf32, #wide>
    }
  }

  // Nine stages share one step for each distance: in a thread, between warps, between lanes, and
  // in a vector.
  // CHECK-LABEL: llvm.func @argsort
  // CHECK: scf.for %{{.*}} = %c0_i32{{.*}} to %c9_i32
  // CHECK:   scf.if
  // CHECK:     llvm.shufflevector {{.*}} [2, 3, 0, 1] : vector<4xi64>
  // CHECK-COUNT-4: nvvm.barrier
  // CHECK-NOT: nvvm.barrier
  // CHECK:     nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c16_i32
  // CHECK:     nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c1_i32
  // CHECK:     llvm.shufflevector {{.*}} [1, 0, 3, 2] : vector<4xi64>
  pkb_tile.kernel @argsort ops [] {
  ^bb0(%begin: i32, %end: i32):
    pkb_tile.role compute warps 4 {
      %keys = arith.constant dense<1> : tensor<1x512xi64, #wide>
      %order = pkb_tile.argsort %keys : tensor<1x512xi64, #wide> -> tensor<1x512xi32, #wide>
    }
  }

  pkb_tile.plan ranks [0] {
  }
}
