//===- Transfers.h - The messages of an exchange over NCCL ------*- C++ -*-===//
//
// Beside a GEMM, an exchange among n members travels in rounds 1 to n - 1, so
// that each part is in use, or on its way, as soon as can be. In round d a
// member sends d members on, which is the order in which a GEMM finishes parts,
// or d members back, the order in which one reads them. Each round costs a
// launch of NCCL's, so in a large group it takes several such distances. Any
// other exchange has one round.
//
// A message is one run of the workspace. A part that is not gets packed before
// it is sent, or unpacked when it has arrived.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_TRANSFERS_H
#define PKB_CONVERSION_GRAPHTOTILE_TRANSFERS_H

#include "Lowering.h"

namespace mlir::pkb {

/// How one send travels, which all ranks agree on.
class Rounds {
public:
  /// It has one round unless it `overlaps` with its GEMM.
  Rounds(SendOp send, Memory &memory, bool overlaps);

  int64_t size() const {
    return step == 0 ? 1
                     : llvm::divideCeilSigned(links.getMembers() - 1, width);
  }
  /// The members that `rank` sends some data to in a round, from 1 on.
  SmallVector<int64_t> getTargets(int64_t rank, int64_t round) const;
  /// Those that it receives some from.
  SmallVector<int64_t> getSources(int64_t rank, int64_t round) const;
  /// The ranges of a part's first axis that travel apart.
  SmallVector<Interval> getPieces() const;

  const Channel &channel;
  const Links &links;

private:
  /// The other members among `members` that a round reaches from `me`, going in
  /// a `direction`.
  SmallVector<int64_t> select(Interval members, int64_t me, int64_t round,
                              int64_t direction) const;

  /// Whether rounds send on (1) or back (-1), or 0 for only one round.
  int64_t step = 0;
  /// The distances in a round.
  int64_t width;
};

/// The buffers that messages are packed into. All ranks' plans share them.
class Packing {
public:
  explicit Packing(Declarations &declarations) : declarations(declarations) {}

  /// Room for any one part of an exchange.
  tile::BufferOp getBuffer(const Rounds &rounds, int64_t slot);

private:
  Declarations &declarations;
  DenseMap<std::pair<const Links *, int64_t>, tile::BufferOp> buffers;
};

/// Collects one rank's messages for a transfer.
class Transfer {
public:
  Transfer(ImplicitLocOpBuilder &b, Packing &packing, int64_t rank)
      : b(b), packing(packing), rank(rank) {}

  /// Adds a `piece` of each part that the rank sends or receives in a round.
  /// Returns whether there was any.
  bool add(const Rounds &rounds, int64_t round, Interval piece);
  /// Starts the transfer `after` an event, if that is not null, and gives the
  /// event of all its data being in place.
  Value emit(Value after);

private:
  /// Elements of a buffer, as a tensor.
  struct Region {
    explicit Region(const Storage &storage);
    /// Keeps only some indices of an axis, if there is one.
    Region slice(std::optional<int64_t> axis, Interval indices) const;
    bool isContiguous() const;

    tile::BufferOp buffer;
    int64_t offset;
    SmallVector<int64_t, 4> shape, strides;
  };

  /// Where the link from one member to another lies, on either of them.
  static Region getSource(const Rounds &rounds, int64_t from, int64_t to);
  static Region getTarget(const Rounds &rounds, int64_t from, int64_t to);
  /// `region` itself, or else a dense one like it in a slot for packing.
  Region getRun(const Rounds &rounds, const Region &region, int64_t slot);
  Attribute getMessage(int64_t peer, const Region &run);
  Value copy(const Region &from, const Region &to, Value after);

  ImplicitLocOpBuilder &b;
  Packing &packing;
  int64_t rank;
  SendOp first;
  SmallVector<Attribute> sends, receives;
  SmallVector<std::pair<Region, Region>, 0> packs, unpacks;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_TRANSFERS_H
