// RUN: pkb-opt %s --pkb-set-target=target=sm_80 | FileCheck %s --check-prefix OTHER
// RUN: pkb-opt %s --pkb-set-target | FileCheck %s --implicit-check-not=target
// RUN: not pkb-opt %s --pkb-set-target=target=sm_75 2>&1 | FileCheck %s --check-prefix UNKNOWN

// OTHER: module attributes {pkb_tile.target = "sm_80"}
// CHECK: module {
// UNKNOWN: error: unknown target 'sm_75'; expected one of sm_90a, sm_80, sm_100
module attributes {pkb_tile.target = "sm_100"} {}
