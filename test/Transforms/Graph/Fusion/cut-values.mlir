// RUN: pkb-opt %s --pkb-split-collectives --pkb-cut-values \
// RUN:   | FileCheck %s --implicit-check-not=" local"
// RUN: pkb-opt %s --pkb-split-collectives --pkb-cut-values=fuse=false \
// RUN:   | FileCheck %s --check-prefix=APART

// Every local channel is named below, so a case without one checks that nothing is cut.

!t = tensor<8x8xbf16>
!half = tensor<8x8xf16>
!wide = tensor<8x8xf32>
!mask = tensor<8x8xi1>

module attributes {pkb.world_size = 4 : i32} {
  // CHECK-LABEL: @gemm_of_gemm
  // CHECK: %[[H:.*]] = pkb.gemm
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[H]] local
  // CHECK: %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: pkb.gemm %[[STORED]], %[[STORED]]
  // CHECK: return %{{.*}}, %[[H]]
  func.func @gemm_of_gemm(%x: !t) -> (!t, !t) {
    %h = pkb.gemm %x, %x : !t, !t -> !t
    %y = pkb.gemm %h, %h : !t, !t -> !t
    return %y, %h : !t, !t
  }

  // CHECK-LABEL: @gemm_of_constant
  // CHECK: %[[ONES:.*]] = arith.constant
  // CHECK: pkb.send %[[ONES]] local
  func.func @gemm_of_constant(%x: !t) -> !t {
    %ones = arith.constant dense<1.0> : !t
    %y = pkb.gemm %x, %ones : !t, !t -> !t
    return %y : !t
  }

  // TMA needs rows that start on 16 bytes.
  // CHECK-LABEL: @gemm_of_odd_rows
  // CHECK-SAME: (%[[X:.*]]: tensor<8x7xbf16>, %[[W:.*]]: tensor<7x8xbf16>)
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[X]] local
  // CHECK: %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: pkb.gemm %[[STORED]], %[[W]]
  func.func @gemm_of_odd_rows(%x: tensor<8x7xbf16>, %w: tensor<7x8xbf16>) -> !t {
    %y = pkb.gemm %x, %w : tensor<8x7xbf16>, tensor<7x8xbf16> -> !t
    return %y : !t
  }

  // A gather lies in memory as it is, but a sum lies there as its terms.
  // CHECK-LABEL: @gemm_of_collectives
  // CHECK: %[[WHOLE:.*]] = pkb.receive
  // CHECK: %[[SUM:.*]] = pkb.receive
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[SUM]] local
  // CHECK: %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: pkb.gemm %[[WHOLE]], %[[STORED]]
  func.func @gemm_of_collectives(%part: tensor<2x8xbf16>, %x: !t) -> !t {
    %whole = pkb.all_gather %part axis 0 : tensor<2x8xbf16> -> !t
    %sum = pkb.all_reduce %x : !t
    %y = pkb.gemm %whole, %sum : !t, !t -> !t
    return %y : !t
  }

  // CHECK-LABEL: @norm_of_gemm
  // CHECK: %[[ACTIVE:.*]] = math.tanh
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[ACTIVE]] local
  // CHECK: %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: pkb.rms_norm %[[STORED]]
  func.func @norm_of_gemm(%x: !t) -> !t {
    %h = pkb.gemm %x, %x : !t, !t -> !t
    %active = math.tanh %h : !t
    %y = pkb.rms_norm %active epsilon 1.0e-5 : !t
    return %y : !t
  }

  // CHECK-LABEL: @broadcast_of_norm
  // CHECK: %[[ROW:.*]] = pkb.layer_norm
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[ROW]] local
  // CHECK: %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: linalg.broadcast ins(%[[STORED]] :
  func.func @broadcast_of_norm(%x: tensor<8xbf16>) -> !t {
    %row = pkb.layer_norm %x epsilon 1.0e-5 : tensor<8xbf16>
    %shape = tensor.empty() : !t
    %y = linalg.broadcast ins(%row : tensor<8xbf16>) outs(%shape : !t) dimensions = [0]
    return %y : !t
  }

  // CHECK-LABEL: @pointwise_is_recomputed
  func.func @pointwise_is_recomputed(%x: !t) -> (!t, !t) {
    %shared = math.exp %x : !t
    %a = pkb.rms_norm %shared epsilon 1.0e-5 : !t
    %b = arith.negf %shared : !t
    return %a, %b : !t, !t
  }

  // CHECK-LABEL: @two_roots
  // CHECK: %[[H:.*]] = pkb.gemm
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[H]] local
  // CHECK: %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: math.sin %[[STORED]]
  // CHECK: math.cos %[[STORED]]
  func.func @two_roots(%x: !t) -> (!t, !t) {
    %h = pkb.gemm %x, %x : !t, !t -> !t
    %a = math.sin %h : !t
    %b = math.cos %h : !t
    return %a, %b : !t, !t
  }

  // CHECK-LABEL: @two_paths_to_one_root
  // APART-LABEL: @two_paths_to_one_root
  // APART: %[[H:.*]] = pkb.gemm
  // APART: pkb.send %[[H]] local
  // APART: %[[A:.*]] = math.sin
  // APART: pkb.send %[[A]] local
  // APART: %[[Y:.*]] = arith.mulf
  // APART-NEXT: return %[[Y]]
  func.func @two_paths_to_one_root(%x: !t) -> !t {
    %h = pkb.gemm %x, %x : !t, !t -> !t
    %a = math.sin %h : !t
    %y = arith.mulf %a, %h : !t
    return %y : !t
  }

  // A mask cannot be stored, so what it is made from is.
  // CHECK-LABEL: @mask_with_two_roots
  // CHECK: %[[H:.*]] = pkb.gemm
  // CHECK: %[[CHANNEL:.*]] = pkb.send %[[H]] local
  // CHECK: %[[STORED:.*]] = pkb.receive %[[CHANNEL]]
  // CHECK: arith.cmpf ogt, %[[STORED]],
  func.func @mask_with_two_roots(%x: !t, %z: !t) -> (!t, !t) {
    %h = pkb.gemm %x, %x : !t, !t -> !t
    %mask = arith.cmpf ogt, %h, %z : !t
    %a = arith.select %mask, %x, %z : !mask, !t
    %b = arith.select %mask, %z, %x : !mask, !t
    return %a, %b : !t, !t
  }

  // Two GEMMs share a phase, but not three.
  // CHECK-LABEL: @three_gemms
  // CHECK: %[[A:.*]] = pkb.gemm
  // CHECK: pkb.send %[[A]] local
  // CHECK-COUNT-2: pkb.gemm
  func.func @three_gemms(%x: !t, %w: !t) -> !t {
    %a = pkb.gemm %x, %x : !t, !t -> !t
    %b = pkb.gemm %x, %w : !t, !t -> !t
    %c = pkb.gemm %w, %w : !t, !t -> !t
    %ab = arith.addf %a, %b : !t
    %y = arith.addf %ab, %c : !t
    return %y : !t
  }

  // CHECK-LABEL: @gemms_of_different_depths
  // CHECK: %[[A:.*]] = pkb.gemm
  // CHECK: pkb.send %[[A]] local
  func.func @gemms_of_different_depths(%x: !t, %w: tensor<8x16xbf16>) -> !t {
    %a = pkb.gemm %x, %x : !t, !t -> !t
    %b = pkb.gemm %w, %w transposed : tensor<8x16xbf16>, tensor<8x16xbf16> -> !t
    %y = arith.addf %a, %b : !t
    return %y : !t
  }

  // CHECK-LABEL: @gemms_of_different_types
  // CHECK: %[[A:.*]] = pkb.gemm
  // CHECK: pkb.send %[[A]] local
  func.func @gemms_of_different_types(%x: !t, %w: !half) -> !wide {
    %a = pkb.gemm %x, %x : !t, !t -> !t
    %b = pkb.gemm %w, %w : !half, !half -> !half
    %a32 = arith.extf %a : !t to !wide
    %b32 = arith.extf %b : !half to !wide
    %y = arith.addf %a32, %b32 : !wide
    return %y : !wide
  }

  // CHECK-LABEL: @norm_beside_gemm
  // CHECK: %[[NORM:.*]] = pkb.rms_norm
  // CHECK: pkb.send %[[NORM]] local
  func.func @norm_beside_gemm(%x: !t) -> !t {
    %norm = pkb.rms_norm %x epsilon 1.0e-5 : !t
    %h = pkb.gemm %x, %x : !t, !t -> !t
    %y = arith.addf %norm, %h : !t
    return %y : !t
  }

  // Without fusion a collective is cut off on both sides, but stays one op.
  // CHECK-LABEL: @collective_between_ops
  // APART-LABEL: @collective_between_ops
  // APART: %[[A:.*]] = math.sin
  // APART-NEXT: pkb.send %[[A]] local
  // APART: pkb.send %{{.*}} scatter
  // APART-NOT: local
  // APART: pkb.send %{{.*}} gather
  // APART-NEXT: %[[SUM:.*]] = pkb.receive
  // APART-NEXT: pkb.send %[[SUM]] local
  func.func @collective_between_ops(%x: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
    %a = math.sin %x : tensor<1024x1024xf32>
    %sum = pkb.all_reduce %a : tensor<1024x1024xf32>
    %y = math.cos %sum : tensor<1024x1024xf32>
    return %y : tensor<1024x1024xf32>
  }
}
