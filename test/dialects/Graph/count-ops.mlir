// RUN: pkb-opt %s | pkb-opt | FileCheck %s
// RUN: pkb-opt %s --mlir-print-op-generic | pkb-opt | FileCheck %s
// RUN: pkb-opt %s --emit-bytecode | pkb-opt | FileCheck %s

!x = tensor<8x4xf32>
!w = tensor<2x4x4xf32>
!n = tensor<2xi32>

module attributes {pkb.world_size = 4 : i32} {
  func.func @ops(%x: !x, %w: !w, %n: !n, %ok: tensor<2xi1>, %count: tensor<i32>) {
    // CHECK: pkb.grouped_gemm %arg0, %arg1 transposed sizes %arg2 :
    %y = pkb.grouped_gemm %x, %w transposed sizes %n : !x, !w, !n -> !x
    // CHECK: pkb.grouped_gemm %arg0 transposed, %arg0 sizes %arg2 :
    %dw = pkb.grouped_gemm %x transposed, %x sizes %n : !x, !x, !n -> !w
    // CHECK: %[[P:.*]] = pkb.gemm %arg0, %arg1 ends(%arg2 : tensor<2xi32>) :
    %p = pkb.gemm %x, %w ends(%n : !n) : !x, !w -> !x
    // CHECK: pkb.gemm %arg0, %arg1 plus %[[P]] ends(%arg2 : tensor<2xi32>) :
    %q = pkb.gemm %x, %w plus %p ends(%n : !n) : !x, !w -> !x
    // CHECK: pkb.ragged_all_to_all %arg0 sizes %arg2 groups {{\[\[}}0, 3]] : {{.*}} -> tensor<9x4xf32>
    %rows, %received = pkb.ragged_all_to_all %x sizes %n groups [[0, 3]] : !x, !n -> tensor<9x4xf32>
    // CHECK: pkb.require %arg2 if %arg3 "a \22b\22" :
    %checked = pkb.require %n if %ok "a \"b\"" : !n, tensor<2xi1>
    // CHECK: pkb.limit %arg0 to %arg4 :
    %used = pkb.limit %x to %count : !x, tensor<i32>
    // The generic form of a plain gemm needs no sizes of operand lists.
    // CHECK: pkb.gemm %arg0, %arg1 :
    %plain = "pkb.gemm"(%x, %w) : (!x, !w) -> tensor<2x8x4xf32>
    return
  }
}
