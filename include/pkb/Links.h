//===- Links.h - Who sends what to whom in an exchange ----------*- C++ -*-===//
//
// Every exchange is a set of links, each from one member of a group to another
// or to itself. A link takes a range of the sender's tensor and puts it at a
// range of the receiver's. With `sizes [[1, 3], [0, 2]]` they are:
//
//   from  to   sent     placed
//   0     0    [0, 1)   [0, 1)
//   0     1    [1, 4)   [0, 3)
//   1     0    [0, 0)   [1, 1)
//   1     1    [0, 2)   [3, 5)
//
// The members that a rank sends to are neighbours in its group, and so are
// those that it receives from, which lets one wait cover all their flags.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_LINKS_H
#define PKB_LINKS_H

#include "Graph/GraphOps.h"
#include "pkb/Machine.h"

#include "llvm/ADT/SmallBitVector.h"

namespace mlir::pkb {

/// Up to here, saving a round between ranks is worth the extra bytes.
constexpr int64_t kOneExchangeBytes = int64_t{256} << 10;

inline int64_t countBytes(RankedTensorType type) {
  return type.getNumElements() *
         llvm::divideCeilSigned(type.getElementTypeBitWidth(), 8);
}

/// The numbers from `begin` up to `end`.
struct Interval {
  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(int64_t number) const {
    return begin <= number && number < end;
  }
  auto getNumbers() const { return llvm::seq(begin, end); }
  /// The least interval that holds both.
  Interval hull(Interval other) const;

  int64_t begin = 0, end = 0;
};

class Links {
public:
  explicit Links(SendOp send);

  SendOp getSend() const { return send; }
  int64_t getRanks() const { return std::ssize(places); }
  int64_t getMembers() const { return std::ssize(groups.front()); }
  ArrayRef<SmallVector<int64_t>> getGroups() const { return groups; }

  /// The place of `rank` in its group, or 0 if it has none.
  int64_t getMember(int64_t rank) const { return places[rank].member; }
  /// The number of its group, or 0 if it has none.
  int64_t getGroup(int64_t rank) const { return places[rank].group; }
  /// The rank of a `member` of the group of `rank`.
  int64_t getPeer(int64_t rank, int64_t member) const {
    return groups[getGroup(rank)][member];
  }

  /// The members that `rank` sends to, some perhaps an empty range.
  Interval getTargets(int64_t rank) const { return places[rank].targets; }
  /// The members from the first to the last that send to `rank`. Those between
  /// may belong to another send, and then have no targets here.
  Interval getSources(int64_t rank) const { return places[rank].sources; }
  bool hasGapsInSources() const { return hasGaps; }

  /// The indices that a link takes, along `split`, or else from 0.
  Interval getSent(int64_t from, int64_t to) const;
  /// Where it puts them, along `concat`, or else from 0.
  Interval getPlaced(int64_t from, int64_t to) const;
  /// Whether a link carries any element.
  bool carries(int64_t from, int64_t to) const {
    return !getSent(from, to).empty() && !getPlaced(from, to).empty();
  }
  /// Whether any element leaves or reaches `rank`, if only to or from itself.
  bool sends(int64_t rank) const;
  bool receives(int64_t rank) const;

  /// The axis that getSent and getPlaced are about. Without one, they are
  /// [0, 1).
  std::optional<int64_t> getSentAxis() const { return sentAxis; }
  std::optional<int64_t> getPlacedAxis() const { return placedAxis; }
  /// A shape that holds what any one link carries.
  SmallVector<int64_t> getPartShape() const;

private:
  struct Place {
    int64_t group = 0, member = 0;
    Interval targets, sources;
  };
  struct Link {
    Interval sent, placed;
  };

  void connect(const llvm::SmallBitVector &isSender);
  void readSizes(ArrayAttr sizes);

  mutable SendOp send;
  SmallVector<SmallVector<int64_t>> groups;
  SmallVector<Place, 0> places;
  bool hasGaps = false;
  std::optional<int64_t> sentAxis, placedAxis;
  /// For each sender and receiver, if the parts are uneven.
  SmallVector<Link, 0> table;
};

/// Whether some group or pair of `send` has ranks on two hosts. It need have no
/// route yet.
bool spansHosts(SendOp send, const Machine &machine);

} // namespace mlir::pkb

#endif // PKB_LINKS_H
