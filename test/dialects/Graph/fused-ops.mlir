// RUN: pkb-opt %s | pkb-opt | FileCheck %s
// RUN: pkb-opt %s --emit-bytecode | pkb-opt | FileCheck %s

module attributes {pkb.world_size = 2 : i32} {
  // CHECK: func.func @fused(%[[X:.*]]: tensor<4x8xbf16>)
  func.func @fused(%x: tensor<4x8xbf16>) -> tensor<8x8xbf16> {
    // CHECK: pkb.kernel -> tensor<8x8xbf16> {
    %y = pkb.kernel -> tensor<8x8xbf16> {
      // CHECK: %[[CHANNEL:.*]] = pkb.phase relay -> !pkb.channel<tensor<8x8xbf16>> attributes {tile = array<i64: 4, 8>} {
      %channel = pkb.phase relay -> !pkb.channel<tensor<8x8xbf16>>
          attributes {tile = array<i64: 4, 8>} {
        // CHECK: %[[SENT:.*]] = pkb.send %[[X]] concat 0 groups {{\[}}[1, 0]] via peer skip_self {id = 0 : i64, kind = "all_gather"} : tensor<4x8xbf16> -> <tensor<8x8xbf16>>
        // CHECK: pkb.yield %[[SENT]] : !pkb.channel<tensor<8x8xbf16>>
        %sent = pkb.send %x concat 0 groups [[1, 0]] via peer skip_self
            {id = 0, kind = "all_gather"} : tensor<4x8xbf16> -> <tensor<8x8xbf16>>
        pkb.yield %sent : !pkb.channel<tensor<8x8xbf16>>
      }
      // CHECK: pkb.phase gemm -> tensor<8x8xbf16> {
      %product = pkb.phase gemm -> tensor<8x8xbf16> {
        // CHECK: pkb.receive %[[CHANNEL]] own(%[[X]] : tensor<4x8xbf16>) : tensor<8x8xbf16>
        %whole = pkb.receive %channel own(%x : tensor<4x8xbf16>) : tensor<8x8xbf16>
        %c = pkb.gemm %whole, %whole : tensor<8x8xbf16>, tensor<8x8xbf16> -> tensor<8x8xbf16>
        pkb.yield %c : tensor<8x8xbf16>
      }
      pkb.yield %product : tensor<8x8xbf16>
    }
    return %y : tensor<8x8xbf16>
  }
}
