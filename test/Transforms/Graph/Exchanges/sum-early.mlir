// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s
// RUN: pkb-opt %s --split-input-file --pkb-fuse=transport=nccl | FileCheck %s --check-prefix=NCCL

// NCCL-NOT: {{early_items|order_slab}}

// The 16 columns of tiles make four slabs. The sums follow them, in tiles no wider than a slab.
// CHECK-LABEL: @scatter
// CHECK: pkb.phase gemm {{.*}} order_run = 1 : i64, order_slab = 4 : {{.*}} tile = array<i64: 128, 256>
// CHECK: pkb.phase map {{.*}}early_items = {{.*}} early_step = array<i64: 2, {{.*}} order_axis = 1 : {{.*}} tile = array<i64: {{[0-9]+}}, 1024>
module attributes {pkb.world_size = 4 : i32} {
  func.func @scatter(%x: tensor<8192x4096xbf16>, %w: tensor<4096x4096xbf16>) -> tensor<2048x4096xbf16> {
    %c = pkb.gemm %x, %w : tensor<8192x4096xbf16>, tensor<4096x4096xbf16> -> tensor<8192x4096xbf16>
    %y = pkb.reduce_scatter %c axis 0 : tensor<8192x4096xbf16> -> tensor<2048x4096xbf16>
    return %y : tensor<2048x4096xbf16>
  }
}

// -----

// One exchange arrives row by row, and needs no slabs.
// CHECK-LABEL: @one_exchange
// CHECK-NOT: order_slab
// CHECK: pkb.phase map {{.*}}early_items = {{.*}} order_axis = 0 :
module attributes {pkb.world_size = 2 : i32} {
  func.func @one_exchange(%x: tensor<8192x4096xbf16>, %w: tensor<4096x4096xbf16>) -> tensor<8192x4096xbf16> {
    %c = pkb.gemm %x, %w : tensor<8192x4096xbf16>, tensor<4096x4096xbf16> -> tensor<8192x4096xbf16>
    %y = pkb.all_reduce %c : tensor<8192x4096xbf16>
    return %y : tensor<8192x4096xbf16>
  }
}

// -----

// Two warps could not keep up with a GEMM this shallow.
// CHECK-LABEL: @shallow
// CHECK-NOT: {{early_items|order_slab}}
module attributes {pkb.world_size = 4 : i32} {
  func.func @shallow(%x: tensor<8192x128xbf16>, %w: tensor<128x4096xbf16>) -> tensor<2048x4096xbf16> {
    %c = pkb.gemm %x, %w : tensor<8192x128xbf16>, tensor<128x4096xbf16> -> tensor<8192x4096xbf16>
    %y = pkb.reduce_scatter %c axis 0 : tensor<8192x4096xbf16> -> tensor<2048x4096xbf16>
    return %y : tensor<2048x4096xbf16>
  }
}

// -----

// All tiles of this one are under way at once.
// CHECK-LABEL: @one_wave
// CHECK-NOT: {{early_items|order_slab}}
module attributes {pkb.world_size = 4 : i32} {
  func.func @one_wave(%x: tensor<1024x4096xbf16>, %w: tensor<4096x4096xbf16>) -> tensor<256x4096xbf16> {
    %c = pkb.gemm %x, %w : tensor<1024x4096xbf16>, tensor<4096x4096xbf16> -> tensor<1024x4096xbf16>
    %y = pkb.reduce_scatter %c axis 0 : tensor<1024x4096xbf16> -> tensor<256x4096xbf16>
    return %y : tensor<256x4096xbf16>
  }
}
