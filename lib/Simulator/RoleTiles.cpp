//===- RoleTiles.cpp - What a role does to its tile registers -------------===//

#include "Role.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

Role::Outcome Role::execute(const Splat &splat) {
  tiles[splat.result].fill(1, 1, scalars[splat.source]);
  return Outcome::Private;
}

Role::Outcome Role::execute(const Extract &extract) {
  scalars[extract.result] = tiles[extract.source].get(0, 0);
  return Outcome::Private;
}

Role::Outcome Role::execute(const TileMove &move) {
  tiles[move.result].copy(tiles[move.source]);
  return Outcome::Private;
}

Role::Outcome Role::execute(const Pointwise &pointwise) {
  int64_t rows = 1;
  int64_t columns = 1;
  for (TileRegister operand : pointwise.operands) {
    rows = std::max(rows, tiles[operand].getRows());
    columns = std::max(columns, tiles[operand].getColumns());
  }
  PointwiseFunction::Operands operands = {};
  for (auto [index, operand] : llvm::enumerate(pointwise.operands)) {
    const Tile *tile = &tiles[operand];
    if (tile->getRows() != rows || tile->getColumns() != columns) {
      widened[index].copy(*tile, rows, columns);
      tile = &widened[index];
    }
    operands[index] = tile->getRow(0);
  }
  Tile &result = tiles[pointwise.result];
  result.reset(rows, columns);
  pointwise.function(result.getRow(0), operands, rows * columns);
  result.trim();
  return Outcome::Private;
}

Role::Outcome Role::execute(const Slice &slice) {
  const Tile &source = tiles[slice.source];
  tiles[slice.result].copy(
      source, source.getRows(),
      std::clamp<int64_t>(source.getColumns() - slice.first, 1, slice.columns),
      slice.first);
  return Outcome::Private;
}

Role::Outcome Role::execute(const Iota &iota) {
  Tile &result = tiles[iota.result];
  result.reset(iota.rows, iota.columns);
  std::iota(result.getRow(0), result.getRow(0) + (iota.rows * iota.columns), 0);
  return Outcome::Private;
}

Role::Outcome Role::execute(const Reduce &reduce) {
  reduceLines(reduce.line, reduce.combine, tiles[reduce.source],
              tiles[reduce.result]);
  return Outcome::Private;
}

Role::Outcome Role::execute(const Scan &scan) {
  scanRows(scan.line, scan.add, tiles[scan.source], tiles[scan.result]);
  return Outcome::Private;
}

Role::Outcome Role::execute(const Argsort &sort) {
  argsortRows(sort.columns, tiles[sort.keys], tiles[sort.result]);
  return Outcome::Private;
}

Role::Outcome Role::execute(const Check &check) {
  if (!tiles[check.bad].hasAnySet())
    return Outcome::Private;
  return fail(llvm::createStringError(check.description + " on rank " +
                                      Twine(grid.rank)));
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Role::Outcome Role::execute(const Access &access) {
  Tile &tile = tiles[access.tile];
  Window window = Window::clip(scalars[access.offset], scalars[access.rowBegin],
                               scalars[access.rowEnd], access.rows,
                               scalars[access.columnBegin],
                               scalars[access.columnEnd], access.columns);
  if (window.isEmpty()) {
    if (!access.isWrite)
      tile.fill(1, 1, 0);
    return Outcome::Private;
  }
  int64_t owner = scalars[access.owner];
  if (!world.check(program.checkBuffer(op, access.buffer, grid.rank, owner)) ||
      !world.check(program.checkWindow(op, access, window)))
    return Outcome::Blocked;

  int64_t rowEnd = window.firstRow + window.rows;
  int64_t columnEnd = window.firstColumn + window.columns;
  Tile *stored = &tile;
  if (!access.isWrite) {
    tile.fill(std::min(rowEnd + 1, access.rows),
              std::min(columnEnd + 1, access.columns), 0);
  } else if (tile.getRows() < rowEnd || tile.getColumns() < columnEnd) {
    stored = &widened.front();
    stored->copy(tile, rowEnd, columnEnd);
  }

  const Buffer &buffer = program.buffers[access.buffer];
  uint8_t *memory = grid.getMemory(buffer, owner);
  for (int64_t row : llvm::seq(window.firstRow, rowEnd)) {
    int64_t offset = window.offset + (row * access.rowStride) +
                     (window.firstColumn * access.columnStride);
    uint8_t *address = memory + (offset * buffer.getElementBytes());
    MutableArrayRef run(stored->getRow(row) + window.firstColumn,
                        window.columns);
    if (access.isWrite)
      writeElements(buffer.type, address, access.columnStride, run);
    else
      readElements(buffer.type, address, access.columnStride, run);
  }
  if (access.isWrite && owner != grid.rank)
    world.notify({SimulatorEvent::Kind::BytesPut, grid.rank, op,
                  window.rows * window.columns * buffer.getElementBytes()});
  return Outcome::Observable;
}

/// Checks the run of a gather's or scatter's `vector` columns that starts at
/// `column`.
static llvm::Error checkRun(Operation *op, const Tile &offsets,
                            const Tile &mask, int64_t row, int64_t column,
                            int64_t vector, int64_t begin, int64_t end) {
  Element isRead = mask.get(row, column);
  Element first = offsets.get(row, column);
  for (int64_t i = 1; i < vector; ++i)
    if (mask.get(row, column + i) != isRead ||
        (isRead &&
         (first % vector != 0 || offsets.get(row, column + i) - i != first)))
      return makeError(op,
                       "promises vectors of {0}, but has none at row {1} and "
                       "column {2}",
                       vector, row, column);
  if (isRead && (first < begin || first > end - vector))
    return makeError(op, "expected offsets from {0} up to {1}, found {2}",
                     begin, end, first < begin ? first : std::max(first, end));
  return llvm::Error::success();
}

Role::Outcome Role::execute(const IndexedAccess &access) {
  const Tile &offsets = tiles[access.offsets];
  const Tile &mask = tiles[access.mask];
  Tile *tile = &tiles[access.tile];
  if (!mask.hasAnySet()) {
    if (!access.isWrite)
      tile->fill(1, 1, 0);
    return Outcome::Private;
  }
  int64_t begin = scalars[access.begin];
  int64_t end = scalars[access.end];
  if (!world.check(
          program.checkBuffer(op, access.buffer, grid.rank, grid.rank)) ||
      !world.check(program.checkRange(op, access.buffer, begin, end - 1)))
    return Outcome::Blocked;

  if (access.isWrite) {
    widened.front().copy(*tile, access.rows, access.columns);
    tile = &widened.front();
  } else {
    // One more run stands for all those whose offsets and masks only repeat.
    int64_t varying = std::max(offsets.getColumns(), mask.getColumns());
    int64_t runs = llvm::divideCeilSigned(varying, access.vector) + 1;
    tile->fill(std::max(offsets.getRows(), mask.getRows()),
               std::min(runs * access.vector, access.columns), 0);
  }
  const Buffer &buffer = program.buffers[access.buffer];
  uint8_t *memory = grid.getMemory(buffer, grid.rank);
  for (int64_t row = 0; row < tile->getRows(); ++row) {
    for (int64_t column = 0; column < tile->getColumns();
         column += access.vector) {
      if (llvm::Error error = checkRun(op, offsets, mask, row, column,
                                       access.vector, begin, end))
        return fail(std::move(error));
      if (!mask.get(row, column))
        continue;
      Element offset = offsets.get(row, column);
      uint8_t *address = memory + (offset * buffer.getElementBytes());
      MutableArrayRef run(tile->getRow(row) + column, access.vector);
      if (!access.isWrite)
        readElements(buffer.type, address, 1, run);
      else if (grid.call.scattered.insert(address).second)
        writeElements(buffer.type, address, 1, run);
      else
        return fail(makeError(op, "writes to offset {0} twice", offset));
    }
  }
  tile->trim();
  return Outcome::Observable;
}
