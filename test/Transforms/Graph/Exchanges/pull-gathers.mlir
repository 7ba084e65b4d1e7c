// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s

// CHECK-LABEL: @large
// CHECK: concat 0 via peer pull
module attributes {pkb.world_size = 4 : i32} {
  func.func @large(%x: tensor<256x256xf16>) -> tensor<1024x256xf16> {
    %whole = pkb.all_gather %x axis 0 : tensor<256x256xf16> -> tensor<1024x256xf16>
    %y = arith.negf %whole : tensor<1024x256xf16>
    return %y : tensor<1024x256xf16>
  }
}

// -----

// CHECK-LABEL: @small
// CHECK: concat 0 via peer {{(skip_self )?[{]}}
module attributes {pkb.world_size = 4 : i32} {
  func.func @small(%x: tensor<128x256xf16>) -> tensor<512x256xf16> {
    %whole = pkb.all_gather %x axis 0 : tensor<128x256xf16> -> tensor<512x256xf16>
    %y = arith.negf %whole : tensor<512x256xf16>
    return %y : tensor<512x256xf16>
  }
}

// -----

// CHECK-LABEL: @tile_spans_parts
// CHECK: concat 0 via peer {{(skip_self )?[{]}}
module attributes {pkb.world_size = 4 : i32} {
  func.func @tile_spans_parts(%x: tensor<255x256xf16>) -> tensor<1020x256xf16> {
    %whole = pkb.all_gather %x axis 0 : tensor<255x256xf16> -> tensor<1020x256xf16>
    %y = arith.negf %whole : tensor<1020x256xf16>
    return %y : tensor<1020x256xf16>
  }
}

// -----

// CHECK-LABEL: @beside_a_gemm
// CHECK: concat 0 via peer {{(skip_self )?[{]}}
module attributes {pkb.world_size = 4 : i32} {
  func.func @beside_a_gemm(%x: tensor<256x256xf16>, %w: tensor<256x256xf16>) -> tensor<1024x256xf16> {
    %whole = pkb.all_gather %x axis 0 : tensor<256x256xf16> -> tensor<1024x256xf16>
    %y = pkb.gemm %whole, %w : tensor<1024x256xf16>, tensor<256x256xf16> -> tensor<1024x256xf16>
    return %y : tensor<1024x256xf16>
  }
}
