//===- ChannelOps.td - The two halves of an exchange ----------------------===//

#ifndef PKB_GRAPH_CHANNELOPS_TD
#define PKB_GRAPH_CHANNELOPS_TD

include "Graph/GraphDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

let cppNamespace = "::mlir::pkb" in {
def Graph_Delivery : I32EnumAttr<"Delivery", "who gets which part of a tensor", [
  I32EnumAttrCase<"Local", 0, "local">,
  I32EnumAttrCase<"Gather", 1, "gather">,
  I32EnumAttrCase<"Scatter", 2, "scatter">,
  I32EnumAttrCase<"All", 3, "all">]>;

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

def Graph_SendOp : Graph_Op<"send", [Pure]> {
  let summary = "The sending half of a collective, or of a hand-over in a rank";
  let description = [{
    | Delivery | What member `i` of a group receives |
    | --- | --- |
    | `local` | Its own tensor |
    | `gather` | All members' tensors, joined along `axis` |
    | `scatter` | The sum of part `i` of all members' tensors, cut along `axis` |
    | `all` | The sum of all members' tensors |

    Parts have one size, rounded up if the axis does not divide. A `scatter`
    then pads the last part with arbitrary values, and a `gather` drops them.

    `kind` and `id` name the graph's collective. With `skip_self` a rank does
    not deliver its part to itself, because every receiver has it as `own`.
    With `in_place` it writes its part straight into the function's results, and
    the one phase that receives, which only returns the tensor, copies the rest.
    A `scatter` via `nccl` may have `cuts`: the indices on a part's first axis at
    which it is cut into pieces that travel apart.

    ```mlir
    %channel = pkb.send %x gather axis 0 via peer {id = 0, kind = "all_gather"}
        : tensor<64x32xbf16> -> <tensor<256x32xbf16>>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Delivery:$delivery,
                       OptionalAttr<I64Attr>:$axis,
                       OptionalAttr<Graph_GroupsAttr>:$groups,
                       OptionalAttr<Graph_Route>:$route, UnitAttr:$skip_self,
                       UnitAttr:$in_place,
                       OptionalAttr<StrAttr>:$kind, OptionalAttr<I64Attr>:$id,
                       OptionalAttr<DenseI64ArrayAttr>:$cuts);
  let results = (outs Graph_ChannelType:$channel);
  // A hand-over within a rank.
  let builders = [OpBuilder<(ins "Value":$input), [{
    build($_builder, $_state,
          ChannelType::get($_builder.getContext(),
                           cast<RankedTensorType>(input.getType())),
          input, Delivery::Local, {}, {}, {}, false, false, {}, {}, {});
  }]>];
  let assemblyFormat = [{
    $input $delivery (`axis` $axis^)? (`groups` $groups^)? (`via` $route^)?
    (`skip_self` $skip_self^)? (`in_place` $in_place^)?
    attr-dict `:` type($input) `->` type($channel)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLocal() { return getDelivery() == Delivery::Local; }
    /// Whether the receiver adds up a tensor from each member.
    bool sums() {
      return getDelivery() == Delivery::Scatter || getDelivery() == Delivery::All;
    }
    int64_t getGroupSize();
    /// The size along `axis` of one member's part.
    int64_t getPartSize();
    /// Where each piece of a scatter's part begins, and where the last ends.
    SmallVector<int64_t> getPieceBounds();
    /// The place of each rank in its group.
    SmallVector<int32_t> getMembers();
    /// All ops that receive from this channel, in any phase or kernel.
    SmallVector<ReceiveOp> getReceivers();
  }];
}

def Graph_ReceiveOp : Graph_Op<"receive", [
    Pure,
    TypesMatchWith<"gives the channel's tensor", "result", "channel",
        "ChannelType::get($_self.getContext(), cast<RankedTensorType>($_self))">]> {
  let summary = "The receiving half of a collective, or of a hand-over";
  let description = [{
    Gives what `pkb.send` delivers. `own` is this rank's part of a gather, which
    is then read where it already lies.

    ```mlir
    %whole = pkb.receive %channel own(%x : tensor<64x32xbf16>)
        : tensor<256x32xbf16>
    ```
  }];
  let arguments = (ins Graph_ChannelType:$channel,
                       Optional<Graph_Tensor>:$own);
  let results = (outs Graph_Tensor:$result);
  let builders = [OpBuilder<(ins "Value":$channel), [{
    build($_builder, $_state, cast<ChannelType>(channel.getType()).getTensor(),
          channel, Value());
  }]>];
  let assemblyFormat = [{
    $channel (`own` `(` $own^ `:` type($own) `)`)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The op that fills the channel, in any phase or kernel.
    SendOp getSender();
  }];
}

#endif // PKB_GRAPH_CHANNELOPS_TD
