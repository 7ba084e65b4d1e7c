//===- Report.cpp - What a program remembers of its graph -----------------===//

#include "Lowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;

/// Whether `op` is work of the graph's own, other than a collective.
static bool computes(Operation &op) {
  return isa<GemmOp, LayerNormOp, RmsNormOp>(op) ||
         (op.hasTrait<OpTrait::Elementwise>() &&
          isa<RankedTensorType>(op.getResultTypes()[0]));
}

SmallVector<StringRef> pkb::getOpNames(KernelOp kernel) {
  SmallVector<StringRef> names;
  DenseSet<uint64_t> collectives;
  kernel.walk([&](Operation *op) {
    auto receive = dyn_cast<ReceiveOp>(op);
    if (SendOp send = receive ? receive.getSender() : dyn_cast<SendOp>(op)) {
      if (!send.isLocal() && collectives.insert(*send.getId()).second)
        names.push_back(*send.getKind());
    } else if (computes(*op)) {
      names.push_back(op->getName().stripDialect());
    }
  });
  return names;
}

/// What `phase` computes, as a user would name it, or nothing.
static StringRef describeWork(PhaseOp phase) {
  if (phase.getAnchor() == Anchor::Gemm)
    return "a GEMM";
  if (phase.getAnchor() == Anchor::Rows)
    return "a norm";
  return llvm::any_of(phase.getOps(), computes) ? "pointwise ops" : "";
}

/// How the collective whose exchanges are `sends` is fused, or nothing.
static std::string describeFusion(ArrayRef<SendOp> sends) {
  SmallVector<std::string> halves;
  SendOp first = sends.front(), last = sends.back();
  auto sender = first->getParentOfType<PhaseOp>();
  if (sender.getAnchor() == Anchor::Relay)
    halves.push_back("sent by warps of its own beside a GEMM");
  else if (StringRef work = describeWork(sender); !work.empty())
    halves.push_back(("sent tile by tile from " + work).str());

  for (ReceiveOp receive : last.getReceivers()) {
    auto phase = receive->getParentOfType<PhaseOp>();
    StringRef work = describeWork(phase);
    if (work.empty())
      continue;
    bool needsAllParts = pkb::getDelivery(last) == Delivery::Gather &&
                         !getArrivalAxis(phase, receive);
    halves.push_back(("read by " + work +
                      (needsAllParts ? ", each tile waiting for all its parts"
                                     : " as chunks arrive"))
                         .str());
    break;
  }
  return llvm::join(halves, "; ");
}

ArrayAttr pkb::describeCollectives(func::FuncOp function) {
  std::map<uint64_t, SmallVector<SendOp>> collectives;
  function.walk([&](SendOp send) {
    if (!send.isLocal())
      collectives[*send.getId()].push_back(send);
  });

  Builder b(function.getContext());
  SmallVector<Attribute> entries;
  for (auto &[id, sends] : collectives) {
    std::string fusion = describeFusion(sends);
    entries.push_back(b.getDictionaryAttr(
        {{"kind", sends.front().getKindAttr()},
         {"fused", b.getBoolAttr(!fusion.empty())},
         {"reason",
          b.getStringAttr(fusion.empty() ? "its kernel computes nothing with it"
                                         : fusion)}}));
  }
  return b.getArrayAttr(entries);
}
