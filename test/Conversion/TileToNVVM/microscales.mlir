// RUN: pkb-opt %s --split-input-file --pkb-to-tile=target=sm_100 --pkb-convert-tile-to-nvvm \
// RUN:   --canonicalize --cse | FileCheck %s
// RUN: not pkb-opt %s --split-input-file --pkb-to-tile=target=sm_100 --pkb-set-target=target=sm_90a \
// RUN:   --pkb-convert-tile-to-nvvm 2>&1 | FileCheck %s --check-prefix=HOPPER

// HOPPER: 'pkb_tile.mma' op expected scales only on sm_100

// The instruction's word for 128x256, e4m3 by e5m2 with e8m0 scales, is
// 0x08c00400. Each step adds 1 to the scales' bytes, at bits 29 and 4.
// CHECK-LABEL: llvm.func @pkb_scaled_gemm
// CHECK-DAG: %[[WORD0:.*]] = arith.constant [[#0x08c00400]] : i32
// CHECK-DAG: %[[WORD1:.*]] = arith.constant [[#0x28c00410]] : i32
// CHECK-DAG: %[[WORD2:.*]] = arith.constant [[#0x48c00420]] : i32
// CHECK-DAG: %[[WORD3:.*]] = arith.constant [[#0x68c00430]] : i32
// A sheet's descriptor has version 1, no swizzle, and 128 bytes to each 8 rows.
// CHECK-DAG: %[[PLAIN:.*]] = arith.constant [[#0x400800000000]] : i64
// CHECK: nvvm.tcgen05.alloc %{{.*}}, %c512_i32

// The product before the last has ended before its slot is written again.
// CHECK: %[[BEFORE_LAST:.*]] = arith.subi %{{.*}}, %c2_i32
// CHECK: arith.remui %[[BEFORE_LAST]], %c8_i32
// CHECK: nvvm.mbarrier.try_wait
// CHECK: %[[SLOT:.*]] = arith.remui %{{.*}}, %c2_i32
// CHECK-NEXT: arith.muli %[[SLOT]], %c6144_i32

// Row r is word 4 * (r % 32) + r / 32 of its sheet.
// CHECK: %[[LANE:.*]] = arith.remui %[[ROW:.*]], %c32_i32
// CHECK-NEXT: %[[FIRST:.*]] = arith.muli %[[LANE]], %c4_i32
// CHECK-NEXT: %[[IN_SHEET:.*]] = arith.remui %[[ROW]], %c128_i32
// CHECK-NEXT: %[[COLUMN:.*]] = arith.divui %[[IN_SHEET]], %c32_i32
// CHECK-NEXT: %[[INDEX:.*]] = arith.addi %[[FIRST]], %[[COLUMN]]
// CHECK: arith.muli %[[INDEX]], %c4_i32
// CHECK-COUNT-3: llvm.store {{.*}} : i16, !llvm.ptr<3>
// CHECK-NEXT: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
// CHECK-NEXT: nvvm.tcgen05.fence <before>
// CHECK-NEXT: nvvm.barrier
// CHECK-NEXT: nvvm.tcgen05.fence <after>

// One thread copies three sheets behind the sums, and multiplies.
// CHECK: nvvm.elect.sync
// CHECK: %[[BEHIND:.*]] = arith.addi %[[SUMS:.*]], %c256_i32
// CHECK-NEXT: %[[TURN:.*]] = arith.muli %{{.*}}, %c48_i32
// CHECK-NEXT: %[[A:.*]] = arith.addi %[[BEHIND]], %[[TURN]]
// CHECK-NEXT: %[[TO:.*]] = llvm.inttoptr %[[A]]
// CHECK: %[[FROM:.*]] = arith.addi %{{.*}}, %[[PLAIN]]
// CHECK-NEXT: nvvm.tcgen05.cp %[[TO]], %[[FROM]] {multicast = #nvvm.tcgen05_cp_multicast<warpx4>, shape = #nvvm.tcgen05_cp_shape<shape_32x128b>}
// CHECK-NEXT: %[[B:.*]] = arith.addi %[[A]], %c4_i32
// CHECK: nvvm.tcgen05.cp
// CHECK-NEXT: arith.addi %[[A]], %c8_i32
// CHECK: nvvm.tcgen05.cp
// CHECK-NEXT: "tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale.scale_vec::1X [$0], $1, $2, $3, [$5], [$6], $4;"
// CHECK-SAME: %[[SUMS]], {{.*}}, %[[WORD0]], %false, %[[A]], %[[B]] :
// CHECK: mxf8f6f4{{.*}}, %[[WORD1]], %true, %[[A]], %[[B]] :
// CHECK: mxf8f6f4{{.*}}, %[[WORD2]], %true, %[[A]], %[[B]] :
// CHECK: mxf8f6f4{{.*}}, %[[WORD3]], %true, %[[A]], %[[B]] :
// CHECK: nvvm.tcgen05.commit
// CHECK: scf.for
// CHECK: mxf8f6f4{{.*}}, %[[WORD0]], %true
!x = tensor<4096x4096xf8E4M3FN>
!w = tensor<4096x4096xf8E5M2>
!s = tensor<4096x128xf8E8M0FNU>
!y = tensor<4096x4096xbf16>
func.func @f(%x: !x, %w: !w, %sx: !s, %sw: !s) -> !y {
  %y = pkb.scaled_gemm %x by %sx, %w transposed by %sw : !x, !s, !w, !s -> !y
  return %y : !y
}

// -----

// Two e2m1 operands with e4m3 scales, which lose their signs.
// CHECK-LABEL: llvm.func @pkb_scaled_gemm
// CHECK-DAG: %[[WORD:.*]] = arith.constant [[#0x08400480]] : i32
// CHECK-DAG: %[[MAGNITUDE:.*]] = arith.constant dense<127> : vector<8xi8>
// CHECK: arith.andi %{{.*}}, %[[MAGNITUDE]]
// CHECK-COUNT-6: llvm.store {{.*}} : i32, !llvm.ptr<3>
// CHECK-NEXT: nvvm.fence.proxy

// Each instruction has a sheet of the left operand, and two of the right.
// CHECK: %[[TURN:.*]] = arith.muli %{{.*}}, %c48_i32
// CHECK-NEXT: %[[A0:.*]] = arith.addi %{{.*}}, %[[TURN]]
// CHECK: %[[A1:.*]] = arith.addi %[[A0]], %c4_i32
// CHECK: %[[A2:.*]] = arith.addi %[[A0]], %c8_i32
// CHECK: %[[A3:.*]] = arith.addi %[[A0]], %c12_i32
// CHECK: %[[B0:.*]] = arith.addi %[[A0]], %c16_i32
// CHECK: %[[B1:.*]] = arith.addi %[[A0]], %c24_i32
// CHECK: %[[B2:.*]] = arith.addi %[[A0]], %c32_i32
// CHECK: %[[B3:.*]] = arith.addi %[[A0]], %c40_i32
// CHECK: arith.addi %[[A0]], %c44_i32
// CHECK: nvvm.tcgen05.cp
// CHECK-NEXT: "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.scale_vec::4X [$0], $1, $2, $3, [$5], [$6], $4;"
// CHECK-SAME: %[[WORD]], %false, %[[A0]], %[[B0]] :
// CHECK: mxf4nvf4{{.*}}, %[[WORD]], %true, %[[A1]], %[[B1]] :
// CHECK: mxf4nvf4{{.*}}, %[[WORD]], %true, %[[A2]], %[[B2]] :
// CHECK: mxf4nvf4{{.*}}, %[[WORD]], %true, %[[A3]], %[[B3]] :
!x = tensor<4096x4096xi8>
!s = tensor<4096x512xf8E4M3FN>
!y = tensor<4096x4096xbf16>
func.func @f(%x: !x, %w: !x, %sx: !s, %sw: !s) -> !y {
  %y = pkb.scaled_gemm %x by %sx, %w transposed by %sw : !x, !s, !x, !s -> !y
  return %y : !y
}
