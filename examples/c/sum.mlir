// Two ranks add up the squares of their vectors. sum.c calls this.
module attributes {pkb.world_size = 2 : i32} {
  func.func @sum(%x: tensor<1024xf32> {pkb.name = "x"})
      -> (tensor<1024xf32> {pkb.name = "total"}) {
    %squares = arith.mulf %x, %x : tensor<1024xf32>
    %total = pkb.all_reduce %squares : tensor<1024xf32>
    return %total : tensor<1024xf32>
  }
}
