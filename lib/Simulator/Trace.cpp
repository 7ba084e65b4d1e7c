//===- Trace.cpp - Writes a timeline for Perfetto -------------------------===//

#include "pkb/TimeModel.h"

#include "pkb/Unicode.h"

#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::pkb;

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

void pkb::printTrace(const Estimate &estimate, raw_ostream &os) {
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
    for (const TimeSpan &span : joinSpans(estimate.spans)) {
      bool startsRank = !last || last->rank != span.rank;
      if (startsRank)
        name("process_name", span,
             "rank " + std::to_string(span.rank) + " (estimated)");
      if (startsRank || last->track != span.track)
        name("thread_name", span, estimate.tracks[span.track]);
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
