// RUN: pkb-opt %s --pkb-to-tile --pkb-add-stamps | FileCheck %s
// RUN: pkb-opt %s --pkb-to-tile --pkb-add-stamps --pkb-convert-tile-to-nvvm | FileCheck %s --check-prefix=NVVM

// CHECK: -> (tensor<16xf32>, tensor<[[#SIZE:]]xi64>)
// CHECK: pkb_tile.buffer @timeline result at 1 : memref<[[#SIZE]]xi64>
// CHECK: stamp "put" @timeline[%[[ITEM:.*]]] offset [[#PUT:]] stride [[#STRIDE:]]
// CHECK: pkb_tile.store {{.*}} on
// CHECK: stamp "fence" @timeline[%[[ITEM]]] offset [[#PUT + 1]] stride [[#STRIDE]]
// CHECK-NEXT: pkb_tile.fence release_system
// CHECK: pkb_tile.signal
// CHECK: stamp "" @timeline[%[[ITEM]]] offset [[#PUT + 2]]
// CHECK-NEXT: pkb_tile.yield
// CHECK: stamp "wait"

// NVVM: nvvm.read.ptx.sreg.smid
// NVVM: nvvm.read.ptx.sreg.globaltimer
module attributes {pkb.world_size = 2 : i32} {
  func.func @main(%x: tensor<8xf32>) -> tensor<16xf32> {
    %y = pkb.all_gather %x axis 0 : tensor<8xf32> -> tensor<16xf32>
    return %y : tensor<16xf32>
  }
}
