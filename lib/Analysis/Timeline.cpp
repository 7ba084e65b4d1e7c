//===- Timeline.cpp - Reads stamps, and writes traces for Perfetto --------===//

#include "pkb/Timeline.h"

#include "pkb/Unicode.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <map>

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

namespace {
/// What one role did in one item.
struct Visit {
  int rank;
  int64_t sm;
  tile::RoleOp role;
  /// When each activity began, in nanoseconds.
  SmallVector<std::pair<int64_t, StringRef>> turns;
};
} // namespace

static void addVisits(tile::WorkOp work, int rank, ArrayRef<int64_t> words,
                      std::vector<Visit> &visits) {
  SmallVector<tile::StampOp> stamps;
  work.walk([&](tile::StampOp stamp) { stamps.push_back(stamp); });
  for (words = words.drop_front(stamps.front().getOffset()); !words.empty();
       words = words.drop_front(stamps.size())) {
    Visit visit{rank, 0, work.getParentOp()};
    for (auto [stamp, word] : llvm::zip_first(stamps, words)) {
      if (word == -1)
        continue;
      visit.sm = word & ((1 << tile::StampOp::kSmBits) - 1);
      visit.turns.emplace_back(word >> tile::StampOp::kSmBits,
                               stamp.getActivity());
    }
    if (visit.turns.size() > 1)
      visits.push_back(std::move(visit));
  }
}

/// In the order of their beginnings.
static std::vector<Visit>
findVisits(tile::ProgramOp program,
           ArrayRef<std::pair<int, ArrayRef<int64_t>>> stamps) {
  // Each loop's stamps end where those of the next begin.
  SmallVector<tile::StampOp> firsts;
  program.walk([&](tile::StampOp stamp) {
    if (firsts.empty() ||
        !firsts.back()->getParentOfType<tile::WorkOp>()->isAncestor(stamp))
      firsts.push_back(stamp);
  });
  std::vector<Visit> visits;
  for (auto [rank, words] : stamps) {
    for (tile::StampOp first : llvm::reverse(firsts)) {
      addVisits(first->getParentOfType<tile::WorkOp>(), rank, words, visits);
      words = words.take_front(first.getOffset());
    }
  }
  llvm::sort(visits, [](const Visit &a, const Visit &b) {
    return a.turns.front().first < b.turns.front().first;
  });
  return visits;
}

static StringRef getKind(StringRef activity) {
  return llvm::StringSwitch<StringRef>(activity)
      .Cases({"barrier", "wait"}, "wait")
      .Cases({"fence", "pace", "pull", "put"}, "transfer")
      .Default("compute");
}

Timeline
Timeline::measured(tile::ProgramOp program,
                   ArrayRef<std::pair<int, ArrayRef<int64_t>>> stamps) {
  Timeline timeline{/*isMeasured=*/true};
  std::vector<Visit> visits = findVisits(program, stamps);
  auto getTime = [&](int64_t stamp) {
    return static_cast<double>(stamp - visits.front().turns.front().first) /
           1e3;
  };

  // The blocks that share an SM need a track each.
  using Place = std::tuple<int64_t, size_t, int64_t>;
  std::map<Place, std::vector<TimeSpan>> tracks;
  DenseMap<std::pair<int, Place>, double> busyUntil;
  llvm::MapVector<std::pair<int, Operation *>, TimeSpan> kernels;
  for (auto &[rank, sm, role, turns] : visits) {
    double begin = getTime(turns.front().first),
           end = getTime(turns.back().first);
    auto kernel = role.getParentOp();
    auto roles = kernel.getOps<tile::RoleOp>();
    Place place{sm, 0, std::distance(roles.begin(), llvm::find(roles, role))};
    while (busyUntil[{rank, place}] > begin)
      ++std::get<1>(place);
    busyUntil[{rank, place}] = end;
    for (auto [turn, next] : llvm::zip(turns, llvm::drop_begin(turns)))
      tracks[place].push_back({rank, 0, getKind(turn.second), turn.second,
                               getTime(turn.first), getTime(next.first)});
    TimeSpan &whole =
        kernels
            .insert({{rank, kernel},
                     {rank, 0, "launch", kernel.getSymName(), begin, end}})
            .first->second;
    whole.end = std::max(whole.end, end);
  }

  llvm::append_range(timeline.spans, llvm::make_second_range(kernels));
  for (auto &[place, spans] : tracks) {
    for (TimeSpan &span : spans)
      span.track = std::ssize(timeline.tracks);
    llvm::append_range(timeline.spans, spans);
    auto [sm, block, role] = place;
    timeline.tracks.push_back(
        llvm::formatv("SM {0}, block {1}, role {2}", sm, block, role));
  }
  return timeline;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

/// Sorts the spans by track, and joins those that go on where the last ended.
static std::vector<TimeSpan> joinSpans(std::vector<TimeSpan> spans) {
  constexpr double kNoGap = 1e-6;
  llvm::sort(spans, [](const TimeSpan &a, const TimeSpan &b) {
    return std::tie(a.rank, a.track, a.begin, a.end, a.name) <
           std::tie(b.rank, b.track, b.begin, b.end, b.name);
  });
  std::vector<TimeSpan> joined;
  for (const TimeSpan &span : spans) {
    TimeSpan *last = joined.empty() ? nullptr : &joined.back();
    if (last && span.kind != "launch" && span.begin < last->end + kNoGap &&
        std::tie(last->rank, last->track, last->name) ==
            std::tie(span.rank, span.track, span.name))
      last->end = std::max(last->end, span.end);
    else
      joined.push_back(span);
  }
  return joined;
}

void Timeline::print(raw_ostream &os) const {
  namespace json = llvm::json;
  json::OStream out(os);
  auto name = [&](StringRef what, const TimeSpan &span, std::string text) {
    out.value(json::Object{{"ph", "M"},
                           {"name", what},
                           {"pid", span.rank + 1},
                           {"tid", span.track + 1},
                           {"args", json::Object{{"name", std::move(text)}}}});
  };
  // In whole nanoseconds, so that neighbours do not overlap by a rounding.
  auto round = [](double time) { return std::round(time * 1e3); };
  auto printEvents = [&] {
    std::optional<TimeSpan> last;
    for (const TimeSpan &span : joinSpans(spans)) {
      bool startsRank = !last || last->rank != span.rank;
      if (startsRank)
        name("process_name", span,
             "rank " + std::to_string(span.rank) +
                 (isMeasured ? "" : " (estimated)"));
      if (startsRank || last->track != span.track)
        name("thread_name", span, tracks[span.track]);
      last = span;
      out.value(
          json::Object{{"ph", "X"},
                       {"cat", span.kind},
                       {"name", toUnicode(span.name)},
                       {"pid", span.rank + 1},
                       {"tid", span.track + 1},
                       {"ts", round(span.begin) / 1e3},
                       {"dur", (round(span.end) - round(span.begin)) / 1e3}});
    }
  };
  out.object([&] { out.attributeArray("traceEvents", printEvents); });
  os << "\n";
}
