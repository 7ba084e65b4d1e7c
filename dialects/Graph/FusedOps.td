//===- FusedOps.td - The ops in which passes write down a fusion ----------===//

#ifndef PKB_GRAPH_FUSEDOPS_TD
#define PKB_GRAPH_FUSEDOPS_TD

include "Graph/ChannelOps.td"

let cppNamespace = "::mlir::pkb" in {
def Graph_Anchor : I32EnumAttr<"Anchor", "what gives a phase its structure", [
  I32EnumAttrCase<"Map", 0, "map">,
  I32EnumAttrCase<"Rows", 1, "rows">,
  I32EnumAttrCase<"Gemm", 2, "gemm">,
  I32EnumAttrCase<"Relay", 3, "relay">,
  I32EnumAttrCase<"Columns", 4, "columns">,
  I32EnumAttrCase<"Dot", 5, "dot">,
  I32EnumAttrCase<"Attention", 6, "attention">,
  I32EnumAttrCase<"Recurrence", 7, "recurrence">]>;
}

class Graph_RegionOp<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, !listconcat(traits, [
          NoRegionArguments, RecursiveMemoryEffects, SingleBlock])> {
  let results = (outs Variadic<AnyTypeOf<[Graph_Tensor,
                                          Graph_ChannelType]>>:$results);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let hasRegionVerifier = 1;
}

defvar Graph_Pair = OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [
  DenseArrayCount<2>, DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>>;
defvar Graph_Count = OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>;

def Graph_PhaseOp : Graph_RegionOp<"phase"> {
  let summary = "One loop over the tiles of one tensor";
  let description = [{
    The body computes tensors, the roots, from arguments and channels. Each result
    is a root or a channel that one is sent into. The anchor gives the loop its
    structure, and its operand or product has the shape of the loop's `domain`.

    | Anchor | Holds |
    | --- | --- |
    | `map` | Nothing that needs a whole row or column |
    | `rows` | Reductions, sums so far or sorts of whole rows |
    | `columns` | Reductions of whole columns |
    | `gemm` | GEMMs of 16-bit matrices of one shape, on the tensor cores |
    | `dot` | One GEMM of f32 or f64 matrices, or a sum of such |
    | `attention` | One `pkb.attend`, on the tensor cores |
    | `recurrence` | One `pkb.recurrence`, with its domain. An item takes some rows through all of time. |
    | `relay` | Only the send of a gather, to one member after another, on warps that run beside the kernel's other phases |

    The first three may also hold reductions in chunks, each chunk an item's.

    `frames` gives, for each result, the axis of the domain that each axis of its
    root runs along, or -1 for one of size 1 that runs along none. A root that is
    shorter than the domain on an axis has one element for each item along it.
    Without a `domain` it is the first root's shape, and without `frames` each root
    has the domain's axes. Only the `ranks` run the phase, or all if absent.

    The attributes are decisions. Pairs are rows and columns, the last two axes.

    | Attribute | Meaning |
    | --- | --- |
    | `tile` | The size of a work item, and so of a chunk that is signalled |
    | `stages` | How many steps a phase loads ahead, the current one included. Without a GEMM, 1 also loads weights only when they are needed. |
    | `step` | How much of an item other phases hold in registers at once. For attention, the size of a tile of scores. |
    | `warps`, `lanes` | How they spread a step over threads |
    | `vector` | How many neighbouring columns a thread holds: 8 if absent |
    | `order_axis` | The axis along which items advance slowest |
    | `order_starts` | The tile on that axis at which each rank starts |
    | `order_run` | How many tiles along that axis advance together |
    | `order_slab` | How many tiles across it a GEMM finishes before the next |
    | `shared_side` | Items 2j and 2j + 1 of a GEMM read the same left (0) or right (1) operands, which a pair of blocks loads once |
    | `early_items` | How many of a map's first items run on the relay's warps |
    | `early_step` | The step of those warps, which lie one above the other |
    | `round` | Phases may take turns, in rounds. A round has this many items of each part, and a part this many. |
    | `lag` | The phase takes turns with the one before, this many rounds behind it |
    | `padded_axis` | An axis of the domain and its unit. The anchor's results in its padding are not needed. |
    | `padded_starts` | For each rank, the index that the first on that axis counts as: 0 if absent |
    | `fills_padding` | The roots are still stored there |
    | `padded_steps` | The unit of the axis that the inner loop runs along, which skips that axis's padding |

    ```mlir
    %channel = pkb.phase gemm -> !pkb.channel<tensor<64x32xbf16>>
        attributes {stages = 4, tile = array<i64: 128, 256>} {
      %c = pkb.gemm %a, %b : ...
      %sent = pkb.send %c scatter axis 0 ...
      pkb.yield %sent : !pkb.channel<tensor<64x32xbf16>>
    }
    ```
  }];
  let arguments = (ins Graph_Anchor:$anchor,
                       OptionalAttr<DenseI64ArrayAttr>:$domain,
                       OptionalAttr<TypedArrayAttrBase<DenseI64ArrayAttr,
                                                       "lists of axes">>:$frames,
                       OptionalAttr<DenseI32ArrayAttr>:$ranks,
                       Graph_Count:$vector, Graph_Pair:$round,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$lag,
                       Graph_Pair:$tile,
                       Graph_Count:$stages, Graph_Pair:$step, Graph_Pair:$warps,
                       Graph_Pair:$lanes, OptionalAttr<I64Attr>:$order_axis,
                       OptionalAttr<DenseI32ArrayAttr>:$order_starts,
                       Graph_Count:$order_run, Graph_Count:$order_slab,
                       Graph_Count:$early_items, Graph_Pair:$early_step,
                       OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [
                           DenseArrayCount<2>]>>:$padded_axis,
                       OptionalAttr<DenseI32ArrayAttr>:$padded_starts,
                       UnitAttr:$fills_padding, Graph_Count:$padded_steps,
                       OptionalAttr<ConfinedAttr<I64Attr, [
                           IntMinValue<0>, IntMaxValue<1>]>>:$shared_side);
  let builders = [OpBuilder<(ins "TypeRange":$types, "Anchor":$anchor), [{
    $_state.addTypes(types);
    $_state.getOrAddProperties<Properties>().anchor =
        AnchorAttr::get($_builder.getContext(), anchor);
    $_state.addRegion()->emplaceBlock();
  }]>];
  let assemblyFormat = [{
    $anchor `->` type($results) attr-dict-with-keyword $bodyRegion
  }];
  let extraClassDeclaration = [{
    /// The tensor that a result is or carries. A reshape on the way out of the
    /// function only renames memory, so the root is the tensor before it. That of
    /// a `pkb.overwrite` is its updates.
    TypedValue<RankedTensorType> getRoot(unsigned result = 0);
    /// The shape of the domain.
    ArrayRef<int64_t> getShape();
    SmallVector<int64_t> getFrame(unsigned result);
    /// Which result is the channel of `send`.
    unsigned getResultNumber(SendOp send);
    SmallVector<int64_t> getFrame(SendOp send);
    bool runsOn(int64_t rank);
  }];
}

def Graph_KernelOp : Graph_RegionOp<"kernel"> {
  let summary = "Phases that share a launch";
  let description = [{
    A phase takes data only from earlier phases, of any rank. So the order of
    the phases, and of the items in each, is one in which no item waits for a
    later one. An SM may hold up to `blocks` of its blocks, or one if absent.

    ```mlir
    %y = pkb.kernel -> tensor<64x32xbf16> {
      %channel = pkb.phase gemm ...
      %sum = pkb.phase map ...
      pkb.yield %sum : tensor<64x32xbf16>
    }
    ```
  }];
  let arguments = (ins Graph_Count:$blocks);
  let assemblyFormat = [{
    (`->` type($results)^)? attr-dict-with-keyword $bodyRegion
  }];
}

def Graph_YieldOp : Graph_Op<"yield", [
    ParentOneOf<["PhaseOp", "KernelOp", "RecurrenceOp"]>, Pure, Terminator]> {
  let summary = "Gives the results of a phase, a kernel or a recurrence's step";
  let description = [{
    The operands have the types of the parent's results, or in a recurrence those
    of their elements.
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // PKB_GRAPH_FUSEDOPS_TD
