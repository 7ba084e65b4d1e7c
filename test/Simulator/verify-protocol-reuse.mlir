// Each rank keeps a value in @own, and then its peer puts into @inbox, at the same bytes.
// Each case edits the labelled lines.

// DEFINE: %{refuse} = not pkb-opt --pkb-verify-protocol 2>&1 | FileCheck %s --check-prefix

// RUN: pkb-opt %s --pkb-plan-workspace --pkb-verify-protocol | FileCheck %s --check-prefix SOUND
// SOUND: workspace_bytes = 1024

// The put may come as soon as the kernel that announces it starts.
// RUN: sed 's|^ *// \(.*\) // late$|\1|' %s | %{refuse} EAGER
// RUN: sed '/announce$/d;s|^ *// \(.*\) // early$|\1|' %s | %{refuse} EAGER
// EAGER: error: {{.*}} which races with another access to the same bytes

// RUN: sed 's|^ *// \(.*\) // late$|\1|' %s | pkb-opt --pkb-plan-workspace --pkb-verify-protocol \
// RUN:   | FileCheck %s --check-prefix APART
// APART: workspace_bytes = 2048

!tile = tensor<1x1xf32, #pkb_tile.layout<warps = [1, 1], lanes = [1, 32], vector = 1>>

pkb_tile.program @reuse world 2 transport peer : () -> () attributes {workspace_bytes = 16} {
  pkb_tile.buffer @own workspace at 0 : memref<1xf32>
  pkb_tile.buffer @inbox workspace at 0 : memref<1xf32>
  pkb_tile.flags @ready 1 groups [[0, 1]] "permute"
  pkb_tile.flags @arrived 1 groups [[0, 1]] "permute"

  pkb_tile.kernel @keep ops [] {
  ^bb0(%c0: i32, %c1: i32):
    %at = arith.constant 0 : i64
    %rank = pkb_tile.rank
    %peer = arith.subi %c1, %rank : i32
    %once = pkb_tile.queue claimed %c0 to %c1
    pkb_tile.role compute warps 1 {
      pkb_tile.work %once {
      ^bb0(%item: i32):
        // pkb_tile.signal @ready[%rank] on %peer // early
        %one = arith.constant dense<1.0> : !tile
        pkb_tile.store %one, @own[%at] strides 1, 1 vector 1 rows %c0 to %c1 columns %c0 to %c1 : !tile
        pkb_tile.yield
      }
    }
  }

  pkb_tile.kernel @swap ops [] {
  ^bb0(%c0: i32, %c1: i32):
    %at = arith.constant 0 : i64
    %rank = pkb_tile.rank
    %peer = arith.subi %c1, %rank : i32
    %announce = pkb_tile.queue claimed %c0 to %c1
    %put = pkb_tile.queue claimed %c0 to %c1
    %receive = pkb_tile.queue claimed %c0 to %c1
    pkb_tile.role compute warps 1 {
      pkb_tile.work %announce {
      ^bb0(%item: i32):
        pkb_tile.signal @ready[%rank] on %peer // announce
        // %kept = pkb_tile.load @own[%at] strides 1, 1 vector 1 rows %c0 to %c1 columns %c0 to %c1 : !tile // late
        pkb_tile.yield
      }
      pkb_tile.work %put {
      ^bb0(%item: i32):
        pkb_tile.wait @ready[%peer] counts [] strides []
        %two = arith.constant dense<2.0> : !tile
        pkb_tile.store %two, @inbox[%at] strides 1, 1 vector 1 rows %c0 to %c1 columns %c0 to %c1
            on %peer : !tile
        pkb_tile.fence release_system
        pkb_tile.signal @arrived[%rank] on %peer
        pkb_tile.yield
      }
      pkb_tile.work %receive {
      ^bb0(%item: i32):
        pkb_tile.wait @arrived[%peer] counts [] strides []
        pkb_tile.yield
      }
    }
  }

  pkb_tile.plan ranks [0, 1] {
    %kept = pkb_tile.launch @keep items 0 to 1
    %swapped = pkb_tile.launch @swap items 0 to 1
  }
}
