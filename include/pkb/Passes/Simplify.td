//===- Simplify.td - From the user's ops to the core ops ------------------===//

def CheckSupportPass : FunctionPass<"pkb-check-support"> {
  let summary = "Refuses what the other passes cannot compile";
  let description = [{
    Reports the first unsupported op, type or size, and changes nothing.
  }];
}

def LowerToCorePass : FunctionPass<"pkb-lower-to-core"> {
  let summary = "To be written";
}

def SimplifyLayoutsPass : FunctionPass<"pkb-simplify-layouts"> {
  let summary = "To be written";
}

def ChoosePrecisionPass : FunctionPass<"pkb-choose-precision"> {
  let summary = "Marks the functions whose last bits reach a result";
  let description = [{
    The GPU's f32 functions are off by up to a few units in the last place. That
    vanishes in a cast to 16 bits, but fails the accuracy rule in an f32 result.
    A function that reaches one through f32 values alone is marked `precise`, and
    is then computed in f64.

    ```mlir
    %y = math.exp %x {precise} : tensor<8xf32>
    return %y : tensor<8xf32>
    ```
  }];
}

def ShardRowWorkPass : FunctionPass<"pkb-shard-row-work"> {
  let summary = "To be written";
}

def ShareExchangesPass : FunctionPass<"pkb-share-exchanges"> {
  let summary = "To be written";
}
