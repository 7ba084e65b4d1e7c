// DEFINE: %{rest} = --pkb-stage-operands --pkb-form-phases --pkb-form-kernels --pkb-relay-gathers
// RUN: pkb-opt %s --pkb-split-collectives %{rest} | FileCheck %s --implicit-check-not=relay
// RUN: pkb-opt %s --pkb-split-collectives=transport=nccl %{rest} \
// RUN:   | FileCheck %s --check-prefix=NCCL --implicit-check-not=relay

// NCCL: concat 0 via nccl

!t = tensor<8x8xbf16>
!part = tensor<4x8xbf16>
!wide = tensor<8x4096xbf16>

module attributes {pkb.world_size = 2 : i32} {
  // CHECK-LABEL: @argument
  // CHECK-SAME: (%[[X:.*]]: tensor<4x8xbf16>,
  // CHECK:      %[[CHANNEL:.*]] = pkb.phase relay
  // CHECK-NEXT:   pkb.send %[[X]] concat 0
  // CHECK:      pkb.phase gemm
  // CHECK-NEXT:   pkb.receive %[[CHANNEL]]
  func.func @argument(%x: !part, %w: !t) -> !t {
    %whole = pkb.all_gather %x axis 0 : !part -> !t
    %y = pkb.gemm %whole, %w : !t, !t -> !t
    return %y : !t
  }

  // CHECK-LABEL: @computed
  // CHECK:      %[[LOCAL:.*]] = pkb.phase map -> !pkb.channel<tensor<4x8xbf16>>
  // CHECK-NEXT:   %[[NEGATIVE:.*]] = arith.negf
  // CHECK-NEXT:   pkb.send %[[NEGATIVE]] local
  // CHECK:      %[[CHANNEL:.*]] = pkb.phase relay
  // CHECK-NEXT:   %[[STORED:.*]] = pkb.receive %[[LOCAL]]
  // CHECK-NEXT:   pkb.send %[[STORED]] concat 0
  // CHECK:      pkb.phase gemm
  // CHECK-NEXT:   pkb.receive %[[CHANNEL]]
  func.func @computed(%x: !part, %w: !wide) -> !wide {
    %negative = arith.negf %x : !part
    %whole = pkb.all_gather %negative axis 0 : !part -> !t
    %y = pkb.gemm %whole, %w : !t, !wide -> !wide
    return %y : !wide
  }

  // CHECK-LABEL: @computed_for_a_small_gemm
  func.func @computed_for_a_small_gemm(%x: !part, %w: !t) -> !t {
    %negative = arith.negf %x : !part
    %whole = pkb.all_gather %negative axis 0 : !part -> !t
    %y = pkb.gemm %whole, %w : !t, !t -> !t
    return %y : !t
  }

  // A relay has one result, so this phase cannot become one.
  // CHECK-LABEL: @argument_that_is_also_returned
  // CHECK:      %[[COPY:.*]]:2 = pkb.phase map
  // CHECK:      pkb.phase relay
  // CHECK-NEXT:   pkb.receive %[[COPY]]#0
  func.func @argument_that_is_also_returned(%x: !part, %w: !wide) -> (!wide, !part) {
    %whole = pkb.all_gather %x axis 0 : !part -> !t
    %y = pkb.gemm %whole, %w : !t, !wide -> !wide
    return %y, %x : !wide, !part
  }

  // CHECK-LABEL: @any_send_without_a_reduction
  // CHECK:      pkb.phase relay
  // CHECK-NEXT:   pkb.view
  // CHECK-NEXT:   pkb.send %{{.*}} split 0 concat 1
  func.func @any_send_without_a_reduction(%x: !t, %w: tensor<16x8xbf16>) -> !part {
    %turned = pkb.view %x offsets [0, 0] axes [1, 0] steps [1, 1] : !t -> !t
    %mixed = pkb.all_to_all %turned split 0 concat 1 : !t -> tensor<4x16xbf16>
    %y = pkb.gemm %mixed, %w : tensor<4x16xbf16>, tensor<16x8xbf16> -> !part
    return %y : !part
  }

  // CHECK-LABEL: @sum_before_and_gather_after
  func.func @sum_before_and_gather_after(%x: !part, %w: !t) -> !t {
    %sum = pkb.all_reduce %x : !part
    %h = pkb.gemm %sum, %w : !part, !t -> !part
    %y = pkb.all_gather %h axis 0 : !part -> !t
    return %y : !t
  }

  // CHECK-LABEL: @no_gemm
  func.func @no_gemm(%x: !part) -> !t {
    %y = pkb.all_gather %x axis 0 : !part -> !t
    return %y : !t
  }
}
