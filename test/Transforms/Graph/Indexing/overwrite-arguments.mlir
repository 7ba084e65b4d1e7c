// RUN: pkb-opt %s --pkb-overwrite-arguments | FileCheck %s

!new = tensor<2x8xf32>
!indices = tensor<2x8xi32>
!cache = tensor<64x8xf32>

// CHECK-LABEL: @cache
// CHECK-SAME: (%[[NEW:[^:]*]]: tensor<2x8xf32>, %[[CACHE:[^:]*]]: tensor<64x8xf32>,
// CHECK: pkb.require
// CHECK: %[[Y:.*]] = pkb.overwrite %[[NEW]] into %[[CACHE]][%{{.*}}] axis 0 size 64 strides [8, 1]
// CHECK: %[[SENT:.*]] = pkb.send %[[Y]] local in_place
// CHECK: %[[READ:.*]] = pkb.receive %[[SENT]]
// CHECK: %[[Z:.*]] = math.exp %[[READ]]
// CHECK: return %[[Y]], %[[Z]]
func.func @cache(%new: !new, %cache: !cache, %i: !indices) -> (!cache, !cache) {
  %y = pkb.put %new into %cache[%i] axis 0 : !new, !cache, !indices
  %z = math.exp %y : !cache
  return %y, %z : !cache, !cache
}

// CHECK-LABEL: @old_values_are_read
// CHECK-NOT: pkb.overwrite
func.func @old_values_are_read(%new: !new, %cache: !cache, %i: !indices) -> (!cache, !cache) {
  %y = pkb.put %new into %cache[%i] axis 0 : !new, !cache, !indices
  %z = math.exp %cache : !cache
  return %y, %z : !cache, !cache
}

// CHECK-LABEL: @not_returned
// CHECK-NOT: pkb.overwrite
func.func @not_returned(%new: !new, %cache: !cache, %i: !indices) -> !cache {
  %y = pkb.put %new into %cache[%i] axis 0 : !new, !cache, !indices
  %z = math.exp %y : !cache
  return %z : !cache
}

// CHECK-LABEL: @sums
// CHECK-NOT: pkb.overwrite
func.func @sums(%new: !new, %cache: !cache, %i: !indices) -> !cache {
  %y = pkb.put %new into %cache[%i] axis 0 by sum : !new, !cache, !indices
  return %y : !cache
}
