//===- Peers.h - An exchange's links, as a kernel sees them -----*- C++ -*-===//
//
// All ranks run one kernel, so what `Links` knows of each becomes arithmetic on
// the running rank. Even parts keep their closed forms, and a table keeps the
// common divisor of its entries, since that is what vectorises an access.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_PEERS_H
#define PKB_CONVERSION_GRAPHTOTILE_PEERS_H

#include "Geometry.h"

#include "pkb/Links.h"

namespace mlir::pkb {

class Peers {
public:
  /// Indices from `begin` up to `end`.
  struct Range {
    Int begin, end;
  };

  /// With a `phase`, answers need only be right on the ranks that run it.
  Peers(Emitter &b, const Links &links, PhaseOp phase = {})
      : b(b), links(links), send(links.getSend()), phase(phase) {}

  /// This rank's place in its group.
  Int getMember();
  Value getRank(Int member);

  /// The running rank's entry of a table.
  Int getByRank(function_ref<int64_t(int64_t)> entry);
  Span getByRank(function_ref<Interval(int64_t)> entry);

  /// The members that get some of a `chunk` of what this rank sends.
  Span getTargets(const Footprint &chunk);
  /// The members that may send some of a `footprint` of what it receives.
  Span getSources(const Footprint &footprint);
  /// Whether a `member` sends anything in this send.
  Value isSender(Int member);

  /// As in `Links`, except that an even part may reach past its tensor.
  Range getSent(Int from, Int to);
  Range getPlaced(Int from, Int to);

private:
  Int lookUp(Int index, ArrayRef<int32_t> table);
  Range lookUpLink(Int from, Int to,
                   Interval (Links::*get)(int64_t, int64_t) const);
  /// The members in both `some` and `all`.
  Span narrow(Span some, Span all);

  Emitter &b;
  const Links &links;
  SendOp send;
  PhaseOp phase;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_PEERS_H
