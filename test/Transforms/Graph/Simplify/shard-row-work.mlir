// RUN: pkb-opt %s --pkb-shard-row-work | FileCheck %s

!half = tensor<512x512xbf16>
!wide = tensor<512x512xf32>

module attributes {pkb.world_size = 4 : i32} {

// The f32 values in the middle would be twice the bytes.
// CHECK-LABEL: @norm
// CHECK-NEXT: %[[OWN:.*]] = pkb.reduce_scatter %arg0 axis 0 by mean groups {{\[}}[2, 0], [1, 3]]
// CHECK-NEXT: %[[RESIDUAL:.*]] = pkb.shard %arg1 axis 0 parts [1, 0, 0, 1]
// CHECK-NEXT: arith.addf %[[OWN]], %[[RESIDUAL]] : tensor<256x512xbf16>
// CHECK: pkb.reduce_axis sum %{{.*}} axis 1 : tensor<256x512xf32>
// CHECK: %[[Y:.*]] = arith.truncf
// CHECK-NEXT: %[[ALL:.*]] = pkb.all_gather %[[Y]] axis 0 groups {{\[}}[2, 0], [1, 3]]
// CHECK-NEXT: return %[[ALL]]
func.func @norm(%x: !half, %residual: !half {pkb.replicated}) -> !half {
  %all = pkb.all_reduce %x by mean groups [[2, 0], [1, 3]] : !half
  %h = arith.addf %all, %residual : !half
  %wide = arith.extf %h : !half to !wide
  %sum = pkb.reduce_axis sum %wide axis 1 : !wide -> tensor<512x1xf32>
  %sums = pkb.view %sum offsets [0, 0] axes [0, -1] steps [1, 0] : tensor<512x1xf32> -> !wide
  %scaled = arith.divf %wide, %sums : !wide
  %y = arith.truncf %scaled : !wide to !half
  return %y : !half
}

// Gathering both results would be more than the all-reduce gathers.
// CHECK-LABEL: @two_results
// CHECK: %[[H:.*]] = math.absf {{.*}} : tensor<128x512xbf16>
// CHECK-NEXT: %[[ALL:.*]] = pkb.all_gather %[[H]]
// CHECK-NEXT: math.exp %[[ALL]]
func.func @two_results(%x: !half) -> (!half, !half) {
  %all = pkb.all_reduce %x : !half
  %h = math.absf %all : !half
  %y = math.exp %h : !half
  return %h, %y : !half, !half
}

// The stream between the layers is never gathered.
// CHECK-LABEL: @residual_stream
// CHECK-NEXT: %[[FIRST:.*]] = pkb.reduce_scatter
// CHECK-NEXT: %[[IN:.*]] = math.exp %[[FIRST]]
// CHECK-NEXT: pkb.all_gather %[[IN]]
// CHECK-NEXT: pkb.gemm
// CHECK-NEXT: %[[SECOND:.*]] = pkb.reduce_scatter
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[FIRST]], %[[SECOND]]
// CHECK-NEXT: pkb.all_gather %[[SUM]]
func.func @residual_stream(%x: !half, %w: !half) -> !half {
  %first = pkb.all_reduce %x : !half
  %in = math.exp %first : !half
  %partial = pkb.gemm %in, %w : !half, !half -> !half
  %second = pkb.all_reduce %partial : !half
  %sum = arith.addf %first, %second : !half
  return %sum : !half
}

// CHECK-LABEL: @stays
// CHECK-NOT: pkb.reduce_scatter
func.func @stays(%x: !wide, %own: !wide, %small: tensor<64x64xf32>, %odd: tensor<511x512xf32>)
    -> (!wide, !wide, !wide, !wide, tensor<1x512xf32>, tensor<64x64xf32>, tensor<511x512xf32>) {
  // The other operand differs between ranks.
  %0 = pkb.all_reduce %x : !wide
  %differs = arith.addf %0, %own : !wide

  %1 = pkb.all_reduce %x : !wide
  %rank = pkb.rank : i32
  %number = arith.sitofp %rank : i32 to f32
  %numbers = tensor.splat %number : !wide
  %by_rank = arith.addf %1, %numbers : !wide

  // It is the same only within each half of the group.
  %halves = pkb.broadcast %own root 0 groups [[0, 1], [2, 3]] : !wide
  %2 = pkb.all_reduce %x : !wide
  %by_half = arith.addf %2, %halves : !wide

  // Rank 3 must get the exp of zero.
  %3 = pkb.all_reduce %x groups [[0, 1]] : !wide
  %outside = math.exp %3 : !wide

  %4 = pkb.all_reduce %x : !wide
  %columns = pkb.reduce_axis sum %4 axis 0 : !wide -> tensor<1x512xf32>

  %5 = pkb.all_reduce %small : tensor<64x64xf32>
  %one_exchange = math.exp %5 : tensor<64x64xf32>

  %6 = pkb.all_reduce %odd : tensor<511x512xf32>
  %uneven = math.exp %6 : tensor<511x512xf32>
  return %differs, %by_rank, %by_half, %outside, %columns, %one_exchange, %uneven
      : !wide, !wide, !wide, !wide, tensor<1x512xf32>, tensor<64x64xf32>, tensor<511x512xf32>
}

}
