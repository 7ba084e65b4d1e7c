//===- Sinks.h - Where the roots of a phase go ------------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_SINKS_H
#define PKB_CONVERSION_GRAPHTOTILE_SINKS_H

#include "Lowering.h"

namespace mlir::pkb {

class Expression;

/// Stores and sends what one item of a phase computes.
class Sinks {
public:
  /// `target` narrows a relay's send to one member.
  Sinks(KernelEmitter &b, PhaseOp phase, const Footprint &item,
        std::optional<Int> target = std::nullopt);

  void awaitRoom();
  /// Puts that off until the first values are ready, so that their loads and
  /// the announcement are on their ways together. Expects that no loop or
  /// branch surrounds the first write.
  void awaitRoomLate() { needsRoom = true; }
  /// Evaluates and stores the roots of the phase's `results`, or of all.
  void write(ArrayRef<unsigned> results, Expression &expression);
  void write(Expression &expression);
  /// Stores a `tile` of a result's root, for a `box` of the domain.
  void write(unsigned result, Value tile, const Box &box);
  /// Signals the item's chunks, and lets go of what it has pulled.
  void publish();

private:
  struct Sink {
    IndexMap map;
    /// What the item computes of the root.
    Footprint chunk;
    ArrayRef<Storage> results;
    Sender *sender = nullptr;
    Span targets;
  };

  KernelEmitter &b;
  PhaseOp phase;
  Footprint item;
  SmallVector<Sink, 1> sinks;
  bool needsRoom = false;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_SINKS_H
