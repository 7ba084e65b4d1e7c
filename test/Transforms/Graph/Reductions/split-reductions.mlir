// RUN: pkb-opt %s --pkb-split-reductions | FileCheck %s

module attributes {pkb.world_size = 1 : i32} {
  // CHECK-LABEL: @short_lines
  // CHECK-NOT: chunk
  func.func @short_lines(%x: tensor<4x8192xf32>, %y: tensor<512x64xf32>)
      -> (tensor<4x1xf32>, tensor<1x64xf32>) {
    %rows = pkb.reduce_axis sum %x axis 1 : tensor<4x8192xf32> -> tensor<4x1xf32>
    %columns = pkb.reduce_axis sum %y axis 0 : tensor<512x64xf32> -> tensor<1x64xf32>
    return %rows, %columns : tensor<4x1xf32>, tensor<1x64xf32>
  }

  // CHECK-LABEL: @long_rows
  // CHECK: %[[PARTS:.*]] = pkb.reduce_axis max %arg0 axis 1 chunk
  // CHECK: pkb.reduce_axis max %[[PARTS]] axis 1 :
  // CHECK: pkb.reduce_axis max %arg1 axis 1 :
  func.func @long_rows(%few: tensor<4x50000xf32>, %many: tensor<400x50000xf32>)
      -> (tensor<4x1xf32>, tensor<400x1xf32>) {
    %a = pkb.reduce_axis max %few axis 1 : tensor<4x50000xf32> -> tensor<4x1xf32>
    %b = pkb.reduce_axis max %many axis 1 : tensor<400x50000xf32> -> tensor<400x1xf32>
    return %a, %b : tensor<4x1xf32>, tensor<400x1xf32>
  }

  // CHECK-LABEL: @long_columns
  // CHECK: %[[PARTS:.*]] = pkb.reduce_axis sum %arg0 axis 0 chunk
  // CHECK: pkb.reduce_axis sum %[[PARTS]] axis 0 :
  func.func @long_columns(%x: tensor<8192x256xi32>) -> tensor<1x256xi32> {
    %y = pkb.reduce_axis sum %x axis 0 : tensor<8192x256xi32> -> tensor<1x256xi32>
    return %y : tensor<1x256xi32>
  }

  // Even short columns are split, alike, so that one phase can read the tensor for all three.
  // CHECK-LABEL: @both_ways
  // CHECK: pkb.reduce_axis sum %arg0 axis 1 :
  // CHECK: pkb.reduce_axis sum %arg0 axis 0 chunk [[#CHUNK:]]
  // CHECK: pkb.reduce_axis min %arg0 axis 0 chunk [[#CHUNK]]
  func.func @both_ways(%x: tensor<512x64xf32>)
      -> (tensor<512x1xf32>, tensor<1x64xf32>, tensor<1x64xf32>) {
    %rows = pkb.reduce_axis sum %x axis 1 : tensor<512x64xf32> -> tensor<512x1xf32>
    %sums = pkb.reduce_axis sum %x axis 0 : tensor<512x64xf32> -> tensor<1x64xf32>
    %lows = pkb.reduce_axis min %x axis 0 : tensor<512x64xf32> -> tensor<1x64xf32>
    return %rows, %sums, %lows : tensor<512x1xf32>, tensor<1x64xf32>, tensor<1x64xf32>
  }

  // CHECK-LABEL: @long_cumsum
  // CHECK: %[[CHUNKS:.*]] = pkb.view {{.*}} -> tensor<10x4096xi64>
  // CHECK: pkb.reduce_axis sum %[[CHUNKS]] axis 1
  // CHECK: pkb.cumsum {{.*}} : tensor<10xi64>
  // CHECK: pkb.cumsum %[[CHUNKS]]
  // CHECK: pkb.cumsum {{.*}} : tensor<40xi64>
  // CHECK: tensor.concat {{.*}} -> tensor<41000xi64>
  func.func @long_cumsum(%x: tensor<41000xi64>) -> tensor<41000xi64> {
    %y = pkb.cumsum %x axis 0 : tensor<41000xi64>
    return %y : tensor<41000xi64>
  }
}
