//===- ChannelOps.td - The two halves of an exchange ----------------------===//

#ifndef PKB_GRAPH_CHANNELOPS_TD
#define PKB_GRAPH_CHANNELOPS_TD

include "Graph/GraphDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

let cppNamespace = "::mlir::pkb" in {
def Graph_Route : I32EnumAttr<"Route", "how a tensor crosses ranks", [
  I32EnumAttrCase<"Peer", 0, "peer">,
  I32EnumAttrCase<"Nccl", 1, "nccl">]>;
}

def Graph_ChannelType : TypeDef<GraphDialect, "Channel"> {
  let mnemonic = "channel";
  let summary = "a tensor on its way, with the type that it arrives in";
  let parameters = (ins "RankedTensorType":$tensor);
  let assemblyFormat = "`<` $tensor `>`";
}

defvar Graph_ChannelIndex =
    OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>;

def Graph_SendOp : Graph_Op<"send", [Pure]> {
  let summary = "The sending half of a collective, or of a hand-over in a rank";
  let description = [{
    A `local` send hands its tensor to later phases of the same rank, and may
    give the `reason` why it goes through memory. Any other answers three
    questions, each on its own:

    | Question | By default | Or |
    | --- | --- | --- |
    | Who sends to whom? | Each member of a group to each | Only `from` one member, only `to` one, or in `pairs` of ranks |
    | What does member `j` get of it? | All | Part `j` along the axis `split` |
    | How are arrivals joined? | There is only one | Along the axis `concat`, or `by` a reduction, in the group's order |

    So an all-gather is `concat`, a reduce-scatter is `split` and `by`, an
    all-to-all is `split` and `concat`, and a broadcast is `from`.

    A reduction of 16-bit floats may arrive in f32, and is then not rounded.

    Parts have one size, rounded up if the axis does not divide: `split` then pads
    the last part, and `concat` drops the padding. With `sizes`, `sizes[i][j]`
    indices go from member `i` to member `j`, packed from 0 on both sides. What
    nobody sends, be it padding or a rank's whole tensor, is arbitrary.

    Only the `ranks` send, or all if absent. Sends that differ only in their ranks
    and inputs may fill one tensor together. A rank's call does not end before all
    that is sent to it has arrived, even if nothing receives it.

    | Attribute | Meaning |
    | --- | --- |
    | `kind`, `id` | The collective that this is an exchange of |
    | `pull` | Via `peer`, a rank leaves its part of a gather in its own workspace, and each receiver loads it from there |
    | `skip_self` | A rank does not send to itself, because every receiver has the input as `own` |
    | `in_place` | A rank writes its own part straight into the function's results. The one phase that receives, which only returns the tensor, copies the rest. On a local send, the phase also returns the tensor, and the receivers read that result. |
    | `cuts` | Via `nccl`, the indices on a part's first axis at which it is cut into pieces that travel apart |

    ```mlir
    %channel = pkb.send %x concat 0 via peer {id = 0, kind = "all_gather"}
        : tensor<64x32xbf16> -> <tensor<256x32xbf16>>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_ChannelIndex:$split,
                       Graph_ChannelIndex:$concat,
                       OptionalAttr<Graph_Reduction>:$reduction,
                       OptionalAttr<Graph_GroupsAttr>:$sizes,
                       Graph_ChannelIndex:$from, Graph_ChannelIndex:$to,
                       OptionalAttr<Graph_GroupsAttr>:$groups,
                       OptionalAttr<Graph_GroupsAttr>:$pairs,
                       OptionalAttr<DenseI32ArrayAttr>:$ranks,
                       OptionalAttr<Graph_Route>:$route, UnitAttr:$skip_self,
                       UnitAttr:$in_place, UnitAttr:$pull,
                       OptionalAttr<StrAttr>:$kind,
                       OptionalAttr<I64Attr>:$id,
                       OptionalAttr<DenseI64ArrayAttr>:$cuts,
                       OptionalAttr<StrAttr>:$reason);
  let results = (outs Graph_ChannelType:$channel);
  // A hand-over within a rank.
  let builders = [
    OpBuilder<(ins "Value":$input, CArg<"StringRef", "{}">:$reason)>];
  let assemblyFormat = [{
    $input (`split` $split^)? (`concat` $concat^)? (`by` $reduction^)?
    (`sizes` $sizes^)? (`from` $from^)? (`to` $to^)? (`groups` $groups^)?
    (`pairs` $pairs^)? (`via` $route^):(`local`)?
    (`pull` $pull^)? (`skip_self` $skip_self^)? (`in_place` $in_place^)?
    attr-dict `:` type($input) `->` type($channel)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLocal() { return !getRoute(); }
    /// Whether the receiver combines a tensor from each member.
    bool sums() { return getReduction().has_value(); }
    /// Whether each member gets all members' tensors, joined in even parts.
    bool gathers() {
      return getConcat() && !getSplit() && !getSizes() && !getTo();
    }
    /// Whether a reduction of `sent` tensors can give a `received` one.
    static bool canWiden(Type sent, Type received);
    /// Pairs count as one group of all ranks.
    int64_t getGroupSize();
    /// The size of an even part along `concat`, or else along `split`.
    int64_t getPartSize();
    /// All ops that receive from this channel, in any phase or kernel.
    SmallVector<ReceiveOp> getReceivers();
  }];
}

def Graph_ReceiveOp : Graph_Op<"receive", [
    AttrSizedOperandSegments, Pure,
    TypesMatchWith<"gives the channels' tensor", "result", "channels",
        "ChannelType::get($_self.getContext(), cast<RankedTensorType>($_self))",
        "[](Type type, TypeRange types) { return llvm::all_equal(types) && "
        "llvm::is_contained(types, type); }">]> {
  let summary = "The receiving half of a collective, or of a hand-over";
  let description = [{
    Gives what `pkb.send` delivers, or what several deliver together from
    different ranks. `own` is this rank's input to the send, whose part is then
    read where it already lies.

    ```mlir
    %whole = pkb.receive %channel own(%x : tensor<64x32xbf16>)
        : tensor<256x32xbf16>
    ```
  }];
  let arguments = (ins Variadic<Graph_ChannelType>:$channels,
                       Optional<Graph_Tensor>:$own);
  let results = (outs Graph_Tensor:$result);
  let builders = [OpBuilder<(ins "ValueRange":$channels), [{
    build($_builder, $_state,
          cast<ChannelType>(channels.front().getType()).getTensor(), channels,
          Value());
  }]>];
  let assemblyFormat = [{
    $channels (`own` `(` $own^ `:` type($own) `)`)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The ops that fill the channels, in any phase or kernel.
    SmallVector<SendOp, 1> getSenders();
    /// The first of them. All agree on how the tensor travels.
    SendOp getSender();
  }];
}

#endif // PKB_GRAPH_CHANNELOPS_TD
