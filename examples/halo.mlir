// A stencil on a grid whose rows are split over 4 ranks:
//
//   y[i] = x[i - 1] + x[i] + x[i + 1]
//
// Each rank needs one row from either neighbour. The ranks at the ends have one
// neighbour and a given boundary row instead, so each has a function of its own.
// A send never blocks, and so every rank can send before it receives.

!strip = tensor<128x256xf32>  // this rank's rows
!row = tensor<1x256xf32>
!haloed = tensor<130x256xf32>

module attributes {pkb.world_size = 4 : i32} {
  func.func @halo_top(%x: !strip {pkb.name = "x"}, %above: !row {pkb.name = "boundary"})
      -> (!strip {pkb.name = "y"}) attributes {pkb.ranks = [0]} {
    %last = tensor.extract_slice %x[127, 0] [1, 256] [1, 1] : !strip to !row
    pkb.send_to %last pairs [[0, 1]] : !row
    %below = pkb.receive_from pairs [[1, 0]] : !row

    %all = tensor.concat dim(0) %above, %x, %below : (!row, !strip, !row) -> !haloed
    %before = tensor.extract_slice %all[0, 0] [128, 256] [1, 1] : !haloed to !strip
    %after = tensor.extract_slice %all[2, 0] [128, 256] [1, 1] : !haloed to !strip
    %two = arith.addf %before, %x : !strip
    %y = arith.addf %two, %after : !strip
    return %y : !strip
  }

  func.func @halo_inner(%x: !strip {pkb.name = "x"})
      -> (!strip {pkb.name = "y"}) attributes {pkb.ranks = [1, 2]} {
    %first = tensor.extract_slice %x[0, 0] [1, 256] [1, 1] : !strip to !row
    %last = tensor.extract_slice %x[127, 0] [1, 256] [1, 1] : !strip to !row
    pkb.send_to %first pairs [[1, 0], [2, 1]] : !row
    pkb.send_to %last pairs [[1, 2], [2, 3]] : !row
    %above = pkb.receive_from pairs [[0, 1], [1, 2]] : !row
    %below = pkb.receive_from pairs [[2, 1], [3, 2]] : !row

    %all = tensor.concat dim(0) %above, %x, %below : (!row, !strip, !row) -> !haloed
    %before = tensor.extract_slice %all[0, 0] [128, 256] [1, 1] : !haloed to !strip
    %after = tensor.extract_slice %all[2, 0] [128, 256] [1, 1] : !haloed to !strip
    %two = arith.addf %before, %x : !strip
    %y = arith.addf %two, %after : !strip
    return %y : !strip
  }

  func.func @halo_bottom(%x: !strip {pkb.name = "x"}, %below: !row {pkb.name = "boundary"})
      -> (!strip {pkb.name = "y"}) attributes {pkb.ranks = [3]} {
    %first = tensor.extract_slice %x[0, 0] [1, 256] [1, 1] : !strip to !row
    pkb.send_to %first pairs [[3, 2]] : !row
    %above = pkb.receive_from pairs [[2, 3]] : !row

    %all = tensor.concat dim(0) %above, %x, %below : (!row, !strip, !row) -> !haloed
    %before = tensor.extract_slice %all[0, 0] [128, 256] [1, 1] : !haloed to !strip
    %after = tensor.extract_slice %all[2, 0] [128, 256] [1, 1] : !haloed to !strip
    %two = arith.addf %before, %x : !strip
    %y = arith.addf %two, %after : !strip
    return %y : !strip
  }
}
