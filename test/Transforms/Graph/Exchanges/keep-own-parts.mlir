// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s --implicit-check-not=skip_self --implicit-check-not="own("

// A GEMM's tiles have 64 or 128 rows.

!part = tensor<128x64xbf16>
!whole = tensor<256x64xbf16>
!w = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @argument
  // CHECK-SAME: (%[[X:.*]]: tensor<128x64xbf16>,
  // CHECK: pkb.send %[[X]] concat 0 via peer skip_self
  // CHECK: pkb.receive %{{.*}} own(%[[X]] :
  func.func @argument(%x: !part, %w: !w) -> !whole {
    %whole = pkb.all_gather %x axis 0 : !part -> !whole
    %y = pkb.gemm %whole, %w : !whole, !w -> !whole
    return %y : !whole
  }
}

// -----

!part = tensor<128x64xbf16>
!whole = tensor<256x64xbf16>
!w = tensor<64x1024xbf16>
!y = tensor<256x1024xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @computed
  // CHECK:      %[[LOCAL:.*]] = pkb.phase rows
  // CHECK:      %[[GATHER:.*]] = pkb.phase relay
  // CHECK:        skip_self
  // CHECK:      pkb.phase gemm
  // CHECK-NEXT:   %[[OWN:.*]] = pkb.receive %[[LOCAL]]
  // CHECK-NEXT:   pkb.receive %[[GATHER]] own(%[[OWN]] :
  func.func @computed(%x: !part, %w: !w) -> !y {
    %norm = pkb.rms_norm %x epsilon 1.0e-5 : !part
    %whole = pkb.all_gather %norm axis 0 : !part -> !whole
    %y = pkb.gemm %whole, %w : !whole, !w -> !y
    return %y : !y
  }
}

// -----

!w = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @tile_spans_parts
  // CHECK: pkb.phase relay
  func.func @tile_spans_parts(%x: tensor<32x64xbf16>, %w: !w) -> !w {
    %whole = pkb.all_gather %x axis 0 : tensor<32x64xbf16> -> !w
    %y = pkb.gemm %whole, %w : !w, !w -> !w
    return %y : !w
  }
}

// -----

!part = tensor<128x64xbf16>
!whole = tensor<256x64xbf16>
!w = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @gathered_along_k
  // CHECK: pkb.send {{.*}} skip_self
  // CHECK: pkb.receive %{{.*}} own(
  func.func @gathered_along_k(%x: !part, %w: !whole) -> !w {
    %whole = pkb.all_gather %x axis 0 : !part -> !whole
    %y = pkb.gemm %whole transposed, %w : !whole, !whole -> !w
    return %y : !w
  }
}

// -----

!part = tensor<128x64xbf16>
!whole = tensor<256x64xbf16>
!w = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @also_read_by_the_epilogue
  // CHECK: pkb.phase relay
  func.func @also_read_by_the_epilogue(%x: !part, %w: !w) -> !whole {
    %whole = pkb.all_gather %x axis 0 : !part -> !whole
    %h = pkb.gemm %whole, %w : !whole, !w -> !whole
    %y = arith.addf %h, %whole : !whole
    return %y : !whole
  }
}

// -----

!part = tensor<128x64xbf16>
!whole = tensor<256x64xbf16>
!w = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @also_returned
  // CHECK: pkb.phase relay
  func.func @also_returned(%x: !part, %w: !w) -> (!whole, !whole) {
    %whole = pkb.all_gather %x axis 0 : !part -> !whole
    %y = pkb.gemm %whole, %w : !whole, !w -> !whole
    return %y, %whole : !whole, !whole
  }
}

// -----

!whole = tensor<256x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // TMA cannot read the argument's rows of 14 bytes.
  // CHECK-LABEL: @odd_rows
  // CHECK: pkb.phase relay
  func.func @odd_rows(%x: tensor<128x7xbf16>, %w: tensor<7x64xbf16>) -> !whole {
    %whole = pkb.all_gather %x axis 0 : tensor<128x7xbf16> -> tensor<256x7xbf16>
    %y = pkb.gemm %whole, %w : tensor<256x7xbf16>, tensor<7x64xbf16> -> !whole
    return %y : !whole
  }
}

// -----

!part = tensor<2048x64xbf16>
!whole = tensor<4096x64xbf16>
!w = tensor<64x64xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // The second GEMM's kernel cannot name the local channel of the first's.
  // CHECK-LABEL: @computed_in_another_kernel
  // CHECK: pkb.phase relay
  func.func @computed_in_another_kernel(%x: !part, %w: !w) -> (!whole, !whole) {
    %norm = pkb.rms_norm %x epsilon 1.0e-5 : !part
    %whole = pkb.all_gather %norm axis 0 : !part -> !whole
    %a = pkb.gemm %whole, %w : !whole, !w -> !whole
    %b = pkb.gemm %whole, %w transposed : !whole, !w -> !whole
    return %a, %b : !whole, !whole
  }
}
