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
    A graph is a module with a `func.func` that every rank of a fixed world runs
    on its own tensors. Ranks meet only in collectives. Shapes are static.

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
    | `pkb.ranks` | a function | The ranks that run it: all if absent. Several functions together hold each rank once. Passes that join them move it to the arguments and results. |
    | `pkb.replicated` | an argument | A promise that all ranks that have it pass the same bits. |
    | `pkb.capacity` | an argument of type `tensor<i32>` | It is a count of at most this many tokens. Ranks that exchange padded tensors promise to pass the same. |
    | `pkb.padded` | an argument or result | An array of strides. An element is padding if, for one of them, its row-major index `i` has `i / stride % capacity >= count`. An argument's padding is promised to be zero, and a result's is arbitrary. Work on padding may be skipped, as if zero times anything were zero. |

    The dialect has no pointwise or layout ops of its own. Write those with
    `arith`, `math`, `tensor` and `linalg`. Every op rounds its result to the
    result's type, whether or not it is fused.

    A collective runs separately in each of its `groups`, which have one size and
    hold each rank at most once. A group's order is the order of its shards and
    of its reductions. Without `groups`, all ranks form one group in ascending
    order. A rank that receives nothing gets zeros. Across functions, the n-th
    collective with given groups or pairs matches the n-th with the same.

    A reduction is `sum`, `mean`, `product`, `min` or `max`. Floats are combined
    in f32, or in f64 for f64, and rounded once. `min` and `max` propagate NaN.
    Integers are signed, wrap, and have no `mean`. i1 has only `min` and `max`,
    with false below true. 8-bit floats have no reductions.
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
def Graph_FloatTensor
    : Graph_TensorOf<[BF16, F16, F32, F64], "bf16, f16, f32 or f64">;
def Graph_NumberTensor : Graph_TensorOf<[BF16, F16, F32, F64, I8, I16, I32, I64],
                                        "bf16, f16, f32, f64 or i8 to i64">;
def Graph_IndexTensor : Graph_TensorOf<[I32, I64], "i32 or i64">;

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
def Graph_SizesAttr
    : TypedArrayAttrBase<I64ArrayAttr, "array of arrays of sizes">;

#endif // PKB_GRAPH_GRAPHDIALECT_TD
