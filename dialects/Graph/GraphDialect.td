//===- GraphDialect.td - The pkb dialect and its common constraints -------===//

#ifndef PKB_GRAPH_GRAPHDIALECT_TD
#define PKB_GRAPH_GRAPHDIALECT_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def GraphDialect : Dialect {
  let name = "pkb";
  let cppNamespace = "::mlir::pkb";
  let summary = "What is computed, on which ranks?";
  let description = [{
    A graph is a module with one `func.func`, which every rank of a fixed world
    runs on its own tensors. Ranks meet only in collectives. Shapes are static.

    ```mlir
    module attributes {pkb.world_size = 4 : i32} {
      func.func @main(%x: tensor<8x16xf32> {pkb.name = "x"})
          -> (tensor<8x16xf32> {pkb.name = "sum"}) {
        %sum = pkb.all_reduce %x : tensor<8x16xf32>
        return %sum : tensor<8x16xf32>
      }
    }
    ```

    | Attribute | On | Meaning |
    | --- | --- | --- |
    | `pkb.world_size` | the module | The number of ranks, from 1 to 1024. A graph without collectives may omit it, and then has one rank. |
    | `pkb.ir_version` | the module | The version of this dialect that the graph is written in: 1 if absent. A version newer than the compiler's is refused. |
    | `pkb.name` | an argument or result | The tensor's key in input and output files: `arg0`, `arg1`, ... and `result0`, ... if absent. |

    The dialect has no pointwise ops of its own. Write those with `arith` and
    `math` on tensors, and widen scalars and vectors with a splat
    `arith.constant`, `tensor.splat`, or `linalg.broadcast` into a
    `tensor.empty`. Every op rounds its result to the result's type, whether or
    not it is fused.

    A collective runs separately in each of its `groups`. The groups have one
    size and hold each rank exactly once. A group's order is the order of its
    shards and of its sums. Without `groups`, all ranks form one group in
    ascending order.
  }];
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

class Graph_Op<string mnemonic, list<Trait> traits = []>
    : Op<GraphDialect, mnemonic, traits>;

class Graph_TensorOf<list<Type> elements, string names>
    : RankedTensorOf<elements, [HasStaticShapePred], "statically shaped tensor"> {
  let summary = "statically shaped tensor of " # names;
}

def Graph_Tensor : Graph_TensorOf<[AnyFloat, AnySignlessInteger],
                                  "floats or signless integers">;
def Graph_FloatTensor : Graph_TensorOf<[BF16, F16, F32], "bf16, f16 or f32">;
def Graph_HalfTensor : Graph_TensorOf<[BF16, F16], "bf16 or f16">;

def Graph_Reduction : I32EnumAttr<"Reduction", "how values are combined", [
  I32EnumAttrCase<"Sum", 0, "sum">,
  I32EnumAttrCase<"Mean", 1, "mean">,
  I32EnumAttrCase<"Product", 2, "product">,
  I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"Max", 4, "max">]> {
  let cppNamespace = "::mlir::pkb";
}

def Graph_GroupsAttr
    : TypedArrayAttrBase<I64ArrayAttr, "array of arrays of ranks">;

#endif // PKB_GRAPH_GRAPHDIALECT_TD
