// RUN: pkb-compile %s --emit=ptx 2>&1 | FileCheck %s --implicit-check-not=warning \
// RUN:   --implicit-check-not=atom. --implicit-check-not=fence --implicit-check-not=.local \
// RUN:   --implicit-check-not="{{(div|rem)\.[su]}}" --implicit-check-not="{{global(\.nc)?\.(v2\.)?b}}"

// A norm on one rank has no state, moves 16 bytes at a time, and has one barrier for each of its
// two reductions.
// CHECK: .entry
// CHECK: ld.global.nc.v4.b32
// CHECK-COUNT-2: bar.sync
// CHECK-NOT: bar.sync
// CHECK: st.global.v4.b32

!x = tensor<4096x8192xbf16>
!w = tensor<8192xbf16>
func.func @norm(%x: !x, %w: !w, %b: !w) -> !x {
  %y = pkb.layer_norm %x weight %w bias %b epsilon 1.0e-5 : !x
  return %y : !x
}
