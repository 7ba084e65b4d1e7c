//===- Lines.cpp - Work along the rows or columns of a tile ---------------===//

#include "Lines.h"

#include <algorithm>
#include <numeric>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

int64_t Line::getPlace(int64_t warp, int64_t lane, int64_t own) const {
  if (!isRow)
    return (warp * (size / warps)) + (own * lanes) + lane;
  int64_t run = (((own / vector * warps) + warp) * lanes) + lane;
  return (run * vector) + (own % vector);
}

/// Leaves in the first of `count` lists of `size` elements the tree of all.
static void combineTree(PointwiseFunction combine, Element *lists,
                        int64_t count, int64_t size) {
  for (int64_t distance = 1; distance < count; distance *= 2) {
    for (int64_t i = 0; i + distance < count; i += 2 * distance) {
      Element *left = lists + (i * size);
      combine(left, {left, left + (distance * size)}, size);
    }
  }
}

void sim::reduceLines(const Line &line, PointwiseFunction combine,
                      const Tile &source, Tile &result) {
  // In this order, each step of a tree serves all threads and lines at once.
  int64_t count = line.isRow ? source.getRows() : source.getColumns();
  std::vector<Element> terms(line.size * count);
  Element *term = terms.data();
  for (int64_t own = 0, end = line.getOwn(); own < end; ++own) {
    for (int64_t lane = 0; lane < line.lanes; ++lane) {
      for (int64_t warp = 0; warp < line.warps; ++warp) {
        int64_t place = line.getPlace(warp, lane, own);
        for (int64_t i = 0; i < count; ++i)
          *term++ = line.isRow ? source.get(i, place) : source.get(place, i);
      }
    }
  }
  int64_t size = std::ssize(terms);
  for (int64_t items : {line.getOwn(), line.lanes, line.warps})
    combineTree(combine, terms.data(), items, size /= items);

  result.reset(line.isRow ? count : 1, line.isRow ? 1 : count);
  std::copy_n(terms.begin(), count, result.getRow(0));
}

/// Scans one segment, after the total of those before it. Gives its own total.
static Element scanSegment(const Line &line, PointwiseFunction add,
                           std::optional<Element> before, Element *segment) {
  SmallVector<Element, 32> totals;
  for (int64_t lane = 0; lane < line.lanes; ++lane) {
    Element *run = segment + (lane * line.vector);
    for (int64_t i = 1; i < line.vector; ++i)
      run[i] = add(run[i - 1], run[i]);
    totals.push_back(run[line.vector - 1]);
  }
  for (int64_t distance = 1; distance < line.lanes; distance *= 2)
    for (int64_t lane = line.lanes - 1; lane >= distance; --lane)
      totals[lane] = add(totals[lane - distance], totals[lane]);

  for (int64_t lane = 0; lane < line.lanes; ++lane) {
    std::optional<Element> start = before;
    if (lane > 0)
      start = before ? add(*before, totals[lane - 1]) : totals[lane - 1];
    Element *run = segment + (lane * line.vector);
    for (int64_t i = 0; start && i < line.vector; ++i)
      run[i] = add(*start, run[i]);
  }
  return totals.back();
}

void sim::scanRows(const Line &line, PointwiseFunction add, const Tile &source,
                   Tile &result) {
  result.copy(source, source.getRows(), line.size);
  for (int64_t row = 0; row < result.getRows(); ++row) {
    std::optional<Element> before;
    for (int64_t column = 0; column < line.size;
         column += line.lanes * line.vector) {
      Element total =
          scanSegment(line, add, before, result.getRow(row) + column);
      before = before ? add(*before, total) : total;
    }
  }
  result.trim();
}

void sim::argsortRows(int64_t columns, const Tile &keys, Tile &result) {
  result.reset(keys.getRows(), columns);
  for (int64_t row = 0; row < keys.getRows(); ++row) {
    Element *order = result.getRow(row);
    std::iota(order, order + columns, 0);
    std::ranges::sort(order, order + columns, {}, [&](Element column) {
      return std::pair(keys.get(row, column), column);
    });
  }
}
