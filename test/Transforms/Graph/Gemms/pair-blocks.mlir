// RUN: pkb-opt %s --pkb-set-target=target=sm_100 --pkb-pair-blocks | FileCheck %s
// RUN: pkb-opt %s --pkb-pair-blocks | FileCheck %s --check-prefix=HOPPER
// RUN: pkb-opt %s --pkb-pair-blocks=machine=h100-shared | FileCheck %s --check-prefix=ALONE
// RUN: pkb-opt %s --pkb-set-target=target=sm_80 --pkb-pair-blocks | FileCheck %s --check-prefix=ALONE
// RUN: pkb-opt %s --pkb-set-target=target=sm_100 --pkb-pair-blocks=transport=nccl \
// RUN:   | FileCheck %s --check-prefix=ALONE

// ALONE: @rows_share_the_right_operand
// ALONE-NOT: shared_side

!m = tensor<384x384xbf16>
!few = tensor<16x384xbf16>
!large = tensor<4096x4096xbf16>
!lines = tensor<4096x1792xbf16>
!odd = tensor<4096x1800xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @rows_share_the_right_operand
  // CHECK: shared_side = 1
  func.func @rows_share_the_right_operand(%x: !m) -> !m {
    %y = pkb.kernel -> !m {
      %p = pkb.phase gemm -> !m attributes {tile = array<i64: 64, 128>, order_axis = 0, order_run = 4} {
        %h = pkb.gemm %x, %x : !m, !m -> !m
        pkb.yield %h : !m
      }
      pkb.yield %p : !m
    }
    return %y : !m
  }

  // With runs of one tile, neighbours lie across the order's axis.
  // CHECK-LABEL: @columns_share_the_left_operand
  // CHECK: shared_side = 0
  func.func @columns_share_the_left_operand(%x: !m) -> !m {
    %y = pkb.kernel -> !m {
      %p = pkb.phase gemm -> !m attributes {tile = array<i64: 128, 64>, order_axis = 0, order_run = 1} {
        %h = pkb.gemm %x, %x : !m, !m -> !m
        pkb.yield %h : !m
      }
      pkb.yield %p : !m
    }
    return %y : !m
  }

  // CHECK-LABEL: @odd_run
  // CHECK: order_run = 4 : i64, shared_side = 1
  func.func @odd_run(%x: !m) -> !m {
    %y = pkb.kernel -> !m {
      %p = pkb.phase gemm -> !m attributes {tile = array<i64: 64, 64>, order_axis = 0, order_run = 3} {
        %h = pkb.gemm %x, %x : !m, !m -> !m
        pkb.yield %h : !m
      }
      pkb.yield %p : !m
    }
    return %y : !m
  }

  // CHECK-LABEL: @odd_last_run
  // CHECK-NOT: shared_side
  func.func @odd_last_run(%x: !m) -> !m {
    %y = pkb.kernel -> !m {
      %p = pkb.phase gemm -> !m attributes {tile = array<i64: 128, 64>, order_axis = 0, order_run = 2} {
        %h = pkb.gemm %x, %x : !m, !m -> !m
        pkb.yield %h : !m
      }
      pkb.yield %p : !m
    }
    return %y : !m
  }

  // CHECK-LABEL: @few_rows
  // CHECK-NOT: shared_side
  func.func @few_rows(%x: !few, %w: !m) -> !few {
    %y = pkb.kernel -> !few {
      %p = pkb.phase gemm -> !few attributes {tile = array<i64: 64, 64>, order_axis = 0, order_run = 1} {
        %h = pkb.gemm %x, %w : !few, !m -> !few
        pkb.yield %h : !few
      }
      pkb.yield %p : !few
    }
    return %y : !few
  }

  // Items 2 and 3 are the end of one column's run, and the start of the next's.
  // CHECK-LABEL: @odd_run_of_an_exchange
  // CHECK-NOT: shared_side
  func.func @odd_run_of_an_exchange(%x: !m) -> !m {
    %y = pkb.kernel -> !m {
      %p = pkb.phase gemm -> !m attributes {tile = array<i64: 64, 64>, order_axis = 0, order_run = 3,
          order_starts = array<i32: 0, 3>} {
        %h = pkb.gemm %x, %x : !m, !m -> !m
        pkb.yield %h : !m
      }
      pkb.yield %p : !m
    }
    return %y : !m
  }

  // CHECK-LABEL: @whole_lines
  // HOPPER-NOT: shared_side
  func.func @whole_lines(%x: !lines) -> !large {
    %y = pkb.kernel -> !large {
      %p = pkb.phase gemm -> !large attributes {tile = array<i64: 128, 256>, order_axis = 0, order_run = 16} {
        %h = pkb.gemm %x, %x transposed : !lines, !lines -> !large
        pkb.yield %h : !large
      }
      pkb.yield %p : !large
    }
    return %y : !large
  }

  // HOPPER-LABEL: @straddled_lines
  // HOPPER: shared_side = 1
  func.func @straddled_lines(%x: !odd) -> !large {
    %y = pkb.kernel -> !large {
      %p = pkb.phase gemm -> !large attributes {tile = array<i64: 128, 256>, order_axis = 0, order_run = 16} {
        %h = pkb.gemm %x, %x transposed : !odd, !odd -> !large
        pkb.yield %h : !large
      }
      pkb.yield %p : !large
    }
    return %y : !large
  }
}
