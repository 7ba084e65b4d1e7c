// RUN: pkb-opt %s --split-input-file --pkb-fuse | FileCheck %s
// RUN: pkb-opt %s --split-input-file --pkb-fuse=transport=nccl \
// RUN:   | FileCheck %s --check-prefix=NCCL
// RUN: pkb-opt %s --split-input-file --pkb-to-tile --pkb-verify-protocol -o /dev/null

// NCCL-NOT: lag =

!t = tensor<33554432xbf16>
module attributes {pkb.world_size = 4 : i32} {
  // CHECK-LABEL: @large_all_reduce
  // CHECK: pkb.phase map
  // CHECK-NOT: lag =
  // CHECK-SAME: round =
  // CHECK-COUNT-2: pkb.phase map {{.*}}lag = {{.*}}round =
  func.func @large_all_reduce(%x: !t) -> !t {
    %y = pkb.all_reduce %x : !t
    return %y : !t
  }
}

// -----

!t = tensor<524288xbf16>
module attributes {pkb.world_size = 4 : i32} {
  // CHECK-LABEL: @fits_the_cache
  // CHECK-NOT: round =
  func.func @fits_the_cache(%x: !t) -> !t {
    %y = pkb.all_reduce %x : !t
    return %y : !t
  }
}

// -----

!t = tensor<8192x8192xbf16>
module attributes {pkb.world_size = 4 : i32} {
  // The first rows of the result need the last rows of the sum.
  // CHECK-LABEL: @transposed
  // CHECK-NOT: round =
  func.func @transposed(%x: !t, %b: !t) -> !t {
    %sum = pkb.all_reduce %x : !t
    %shape = tensor.empty() : !t
    %turned = linalg.transpose ins(%sum : !t) outs(%shape : !t) permutation = [1, 0]
    %y = arith.addf %turned, %sum : !t
    return %y : !t
  }
}
