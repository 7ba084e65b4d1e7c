// RUN: pkb-opt %s --pkb-order-tiles | FileCheck %s --check-prefixes=CHECK,WHOLE
// RUN: pkb-opt %s --pkb-order-tiles=machine=h100-shared | FileCheck %s --check-prefixes=CHECK,SHARED
// RUN: not pkb-opt %s --pkb-order-tiles=machine=abacus 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: unknown machine 'abacus'

!part = tensor<256x64xbf16>
!whole = tensor<1024x64xbf16>
!w = tensor<64x64xbf16>
!large = tensor<8192x8192xbf16>
!wide = tensor<128x6144xbf16>

module attributes {pkb.world_size = 4 : i32} {
  // CHECK-LABEL: @scatter_starts_at_the_next_part
  // CHECK: order_axis = 0 : i64, order_starts = array<i32: 2, 4, 6, 0>
  func.func @scatter_starts_at_the_next_part(%x: !whole) -> !pkb.channel<!part> {
    %channel = pkb.phase map -> !pkb.channel<!part> attributes {tile = array<i64: 128, 64>} {
      %sent = pkb.send %x split 0 by sum via peer {id = 0, kind = "sum"} : !whole -> <!part>
      pkb.yield %sent : !pkb.channel<!part>
    }
    return %channel : !pkb.channel<!part>
  }

  // The parts lie along the columns of the product, and ranks 2 and 1 come first in their groups.
  // CHECK-LABEL: @gather_starts_at_its_own_part
  // CHECK: order_axis = 1 : i64, order_run = 4 : i64, order_starts = array<i32: 4, 0, 0, 4>
  func.func @gather_starts_at_its_own_part(%x: !w, %w: !part) -> tensor<64x512xbf16> {
    %channel = pkb.send %w concat 0 groups [[2, 0], [1, 3]] via peer {id = 0, kind = "gather"}
        : !part -> <tensor<512x64xbf16>>
    %y = pkb.phase gemm -> tensor<64x512xbf16> attributes {tile = array<i64: 64, 64>} {
      %whole = pkb.receive %channel : tensor<512x64xbf16>
      %h = pkb.gemm %x, %whole transposed : !w, tensor<512x64xbf16> -> tensor<64x512xbf16>
      pkb.yield %h : tensor<64x512xbf16>
    }
    return %y : tensor<64x512xbf16>
  }

  // With 96 rows in a tile, one that spans two parts is read last, but sent first. A phase that
  // does both follows its scatter.
  // CHECK-LABEL: @tiles_that_span_parts
  // CHECK: order_starts = array<i32: 0, 3, 6, 8>
  // CHECK: order_starts = array<i32: 2, 5, 8, 0>
  func.func @tiles_that_span_parts(%x: !part) -> (!whole, !pkb.channel<!part>) {
    %gather = pkb.send %x concat 0 via peer {id = 0, kind = "gather"} : !part -> <!whole>
    %y = pkb.phase map -> !whole attributes {tile = array<i64: 96, 64>} {
      %whole = pkb.receive %gather : !whole
      %negative = arith.negf %whole : !whole
      pkb.yield %negative : !whole
    }
    %scatter = pkb.phase map -> !pkb.channel<!part> attributes {tile = array<i64: 96, 64>} {
      %whole = pkb.receive %gather : !whole
      %sent = pkb.send %whole split 0 by sum via peer {id = 1, kind = "sum"} : !whole -> <!part>
      pkb.yield %sent : !pkb.channel<!part>
    }
    return %y, %scatter : !whole, !pkb.channel<!part>
  }

  // Every tile needs every part, so no start is better than another.
  // CHECK-LABEL: @gathered_along_k
  // CHECK-NOT: order_starts
  // CHECK: return
  func.func @gathered_along_k(%x: !part, %w: !whole) -> !w {
    %channel = pkb.send %x concat 0 via peer {id = 0, kind = "gather"} : !part -> <!whole>
    %y = pkb.phase gemm -> !w attributes {tile = array<i64: 64, 64>} {
      %whole = pkb.receive %channel : !whole
      %h = pkb.gemm %whole transposed, %w : !whole, !whole -> !w
      pkb.yield %h : !w
    }
    return %y : !w
  }

  // Rank 0 sends rows 100 on to rank 1, and rank 3 starts with what it sends to rank 0.
  // CHECK-LABEL: @uneven_parts
  // CHECK: order_starts = array<i32: 1, 4, 0, 0>
  func.func @uneven_parts(%x: !whole) -> !pkb.channel<!whole> {
    %channel = pkb.phase map -> !pkb.channel<!whole> attributes {tile = array<i64: 64, 64>} {
      %sent = pkb.send %x split 0 concat 0
          sizes [[100, 5, 5, 5], [128, 128, 1, 1], [0, 0, 0, 9], [7, 7, 7, 7]]
          via peer {id = 0, kind = "all_to_all"} : !whole -> <!whole>
      pkb.yield %sent : !pkb.channel<!whole>
    }
    return %channel : !pkb.channel<!whole>
  }

  // The joined rows become 8 batches, of which each member gives 2.
  // CHECK-LABEL: @through_a_view
  // CHECK: order_axis = 1 : i64, order_starts = array<i32: 0, 2, 4, 6>
  func.func @through_a_view(%x: !part) -> tensor<128x8x64xbf16> {
    %channel = pkb.send %x concat 0 via peer {id = 0, kind = "gather"} : !part -> <!whole>
    %y = pkb.phase map -> tensor<128x8x64xbf16> attributes {tile = array<i64: 1, 64>} {
      %whole = pkb.receive %channel : !whole
      %batches = pkb.view %whole offsets [0, 0] axes [0, 0, 1] steps [1, 128, 1]
          : !whole -> tensor<128x8x64xbf16>
      pkb.yield %batches : tensor<128x8x64xbf16>
    }
    return %y : tensor<128x8x64xbf16>
  }

  // One wave is a square: 16 by 8 tiles on 132 SMs, and 8 by 4 on a quarter of them.
  // CHECK-LABEL: @runs
  // WHOLE: order_run = 16
  // SHARED: order_run = 8
  func.func @runs(%x: !large) -> !large {
    %y = pkb.phase gemm -> !large attributes {tile = array<i64: 128, 256>} {
      %h = pkb.gemm %x, %x : !large, !large -> !large
      pkb.yield %h : !large
    }
    return %y : !large
  }

  // Each run reads all of the weights. Where L2 cannot hold them, a run of one part would wait
  // for memory.
  // CHECK-LABEL: @runs_that_span_parts
  // WHOLE: order_run = 1 : i64
  // SHARED: order_run = 4 : i64
  // CHECK: order_run = 1 : i64
  func.func @runs_that_span_parts(%x: tensor<512x2048xbf16>, %w: tensor<2048x6144xbf16>,
      %y: tensor<512x64xbf16>, %v: tensor<64x6144xbf16>) -> (!pkb.channel<!wide>, !pkb.channel<!wide>) {
    %large = pkb.phase gemm -> !pkb.channel<!wide> attributes {tile = array<i64: 128, 256>} {
      %h = pkb.gemm %x, %w : tensor<512x2048xbf16>, tensor<2048x6144xbf16> -> tensor<512x6144xbf16>
      %sent = pkb.send %h split 0 by sum via peer {id = 0, kind = "sum"} : tensor<512x6144xbf16> -> <!wide>
      pkb.yield %sent : !pkb.channel<!wide>
    }
    %small = pkb.phase gemm -> !pkb.channel<!wide> attributes {tile = array<i64: 128, 256>} {
      %h = pkb.gemm %y, %v : tensor<512x64xbf16>, tensor<64x6144xbf16> -> tensor<512x6144xbf16>
      %sent = pkb.send %h split 0 by sum via peer {id = 1, kind = "sum"} : tensor<512x6144xbf16> -> <!wide>
      pkb.yield %sent : !pkb.channel<!wide>
    }
    return %large, %small : !pkb.channel<!wide>, !pkb.channel<!wide>
  }

  // Whole parts would leave only after a quarter of the tiles, so NCCL sends halves.
  // CHECK-LABEL: @pieces
  // CHECK: order_run = 2
  // CHECK: via nccl {cuts = array<i64: 128>,
  // CHECK: order_run = 4
  // CHECK: via peer {id
  func.func @pieces(%x: !whole, %w: !w) -> (!pkb.channel<!part>, !pkb.channel<!part>) {
    %nccl = pkb.phase gemm -> !pkb.channel<!part> attributes {tile = array<i64: 64, 64>} {
      %h = pkb.gemm %x, %w : !whole, !w -> !whole
      %sent = pkb.send %h split 0 by sum via nccl {id = 0, kind = "sum"} : !whole -> <!part>
      pkb.yield %sent : !pkb.channel<!part>
    }
    %peer = pkb.phase gemm -> !pkb.channel<!part> attributes {tile = array<i64: 64, 64>} {
      %h = pkb.gemm %x, %w : !whole, !w -> !whole
      %sent = pkb.send %h split 0 by sum via peer {id = 1, kind = "sum"} : !whole -> <!part>
      pkb.yield %sent : !pkb.channel<!part>
    }
    return %nccl, %peer : !pkb.channel<!part>, !pkb.channel<!part>
  }

  // CHECK-LABEL: @one_row_of_tiles_in_a_part
  // CHECK: via nccl {id
  func.func @one_row_of_tiles_in_a_part(%x: !part, %w: !w) -> !pkb.channel<!w> {
    %channel = pkb.phase gemm -> !pkb.channel<!w> attributes {tile = array<i64: 64, 64>} {
      %h = pkb.gemm %x, %w : !part, !w -> !part
      %sent = pkb.send %h split 0 by sum via nccl {id = 0, kind = "sum"} : !part -> <!w>
      pkb.yield %sent : !pkb.channel<!w>
    }
    return %channel : !pkb.channel<!w>
  }

  // CHECK-LABEL: @no_axes
  // CHECK-NOT: order_
  func.func @no_axes(%x: tensor<f32>) -> tensor<f32> {
    %y = pkb.phase map -> tensor<f32> attributes {tile = array<i64: 1, 8>} {
      pkb.yield %x : tensor<f32>
    }
    return %y : tensor<f32>
  }
}
