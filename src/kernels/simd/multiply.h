// Rows of uint8 activations times a PackedMatrix, on any of the tiles of kernels/tile.
//
// What becomes of the sums is up to a `Store`, an object with
//
//   template <int kRows, int kVectors>
//   void operator()(int64_t row, int64_t column, int columnCount, F32 (&sums)[kRows][kVectors]) const;
//
// sums[r][v] holds, for row + r and the kLanes columns from column + v * kLanes, the exact sum of
// (activation - zero point) * (weight - zero point), converted to float. Scales and bias are the
// store's to apply. Every row is real, and only the last vector can reach past columnCount.
// kVectors is at most 4. Declare the operator JITQUANT_INLINE and unroll its loops with
// JITQUANT_UNROLL, so that the sums stay in registers.
//
// A store with constants per column can instead have `forPanel<kVectors>(column, columnCount)`,
// which works them out once and returns such an object for the tiles of those columns.
#pragma once

#include <concepts>

#include "kernels/tile/tiles.h"

namespace jitquant::kernels::JITQUANT_SET {

namespace tile {

// Readies the thread for a tile to multiply blocks of this size.
template <class Tile>
struct Scope {
  Scope(int64_t /*rows*/, int64_t /*depth*/) {}
};

template <Banded Tile>
struct Scope<Tile> : Tile::Scope {
  Scope(int64_t rows, int64_t depth) : Tile::Scope(rows, depth) {}
};

// Of a block's tiles, those that are tall enough to fetch weights ahead.
template <class Tile>
JITQUANT_INLINE int fetchingTiles(int rows) {
  return atLeast((rows + Tile::kRows - 4) / Tile::kRows, 1);
}

// What weight zero points multiply: the sum of activation - kActivationOffset.
template <int32_t kActivationOffset>
int32_t sumOfRow(const RowBlock& block, int row) {
  I32 sums{};
  for (int64_t s = 0; s < block.segments; ++s) {
    const uint8_t* segment = block.starts[row] + block.segmentOffsets[s];
    for (int64_t k = 0; k < block.segmentDepth; k += sizeof(U8)) {
      const U8 bytes = loadPartial(segment + k, stepCount(block.segmentDepth - k, sizeof(U8)));
      sums = dot4(sums, I32(bytes), splat(kOnes));
    }
  }
  auto sum = static_cast<int32_t>(-kActivationOffset * block.segments * block.segmentDepth);
  for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
  return sum;
}

// One panel of columns, for the rows of one block.
struct Panel {
  const RowBlock& block;
  const PackedMatrix& matrix;
  const int32_t* rowSums;
  int64_t column;
  int columnCount;
  // The weights that come after this panel. The tiles share out their fetching, so that memory is busy
  // for as long as the multipliers are: each step along the depth asks for `fetchStep` more bytes.
  mutable const int8_t* upcoming;
  int64_t fetchStep;
};

// Rows that tiles work through. `products` holds their sums, if the matrix unit has taken them already.
struct Band {
  int begin, end;
  const int32_t* products = nullptr;
};

template <int kVectors, class Store>
JITQUANT_INLINE decltype(auto) forPanel(const Store& store, int64_t column, int columnCount) {
  if constexpr (requires { store.template forPanel<kVectors>(column, columnCount); }) {
    return store.template forPanel<kVectors>(column, columnCount);
  } else {
    return (store);
  }
}

// Runs tiles of one shape from `row` for as long as they fit, and returns the next row.
template <class Tile, int kRows, int kVectors, bool kRowZeroPoints, class Store>
[[gnu::noinline]] int runTiles(const Panel& panel, Band band, int row, const Store& store) {
  constexpr int32_t kActivationOffset = Tile::kActivationOffset;
  const RowBlock& block = panel.block;
  const PackedMatrix& matrix = panel.matrix;
  const auto& panelStore = forPanel<kVectors>(store, panel.column, panel.columnCount);
  const int8_t* weights = columnWeights(matrix, panel.column);
  const int64_t blockBytes = matrix.depth * kBlockColumns;
  I32 columnTerms[kVectors];
  JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
    columnTerms[v] = load<I32>(matrix.sums + panel.column + v * kLanes) *
                     (kRowZeroPoints ? -1 : kActivationOffset - block.zeroPoint);
  }

  for (; row + kRows <= band.end; row += kRows) {
    I32 sums[kRows][kVectors];
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = kRowZeroPoints ? columnTerms[v] * (block.zeroPoints[row + r] - kActivationOffset)
                                    : columnTerms[v];
      }
    }
    if (matrix.zeroPoints) [[unlikely]] {
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
        JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] -= load<I32>(matrix.zeroPoints + panel.column + v * kLanes) * panel.rowSums[row + r];
        }
      }
    }
    if (Tiles::kHasBands && band.products) {
      const int32_t* products = band.products + (row - band.begin) * kPanelColumns;
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
        JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) sums[r][v] +=
            load<I32>(products + r * kPanelColumns + v * kLanes);
      }
    } else {
      if constexpr (requires { Tile::accumulate(block, row, weights, blockBytes, weights, 0, sums); }) {
        Tile::accumulate(block, row, weights, blockBytes, panel.upcoming, panel.fetchStep, sums);
      } else {
        Tile::accumulate(matrix, panel.column, block, row, weights, blockBytes, panel.upcoming,
                         panel.fetchStep, sums);
      }
      panel.upcoming += panel.fetchStep * matrix.depth / kDepthStep;
    }

    F32 results[kRows][kVectors];
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) results[r][v] = toFloat(sums[r][v]);
    }
    panelStore(block.firstRow + row, panel.column, panel.columnCount, results);
  }
  return row;
}

template <class Tile, int kVectors, bool kRowZeroPoints, class Store, int kRows = Tile::tallest(kVectors)>
JITQUANT_INLINE void runBand(const Panel& panel, Band band, int row, const Store& store) {
  if (row + kRows <= band.end) row = runTiles<Tile, kRows, kVectors, kRowZeroPoints>(panel, band, row, store);
  if constexpr (kRows > 1)
    runBand<Tile, kVectors, kRowZeroPoints, Store, (kRows > 4 ? 4 : kRows / 2)>(panel, band, row, store);
}

// Needs a Scope for the panel's block.
template <class Tile, int kVectors, bool kRowZeroPoints, class Store>
JITQUANT_INLINE void runPanel(const Panel& panel, const Store& store) {
  if constexpr (Banded<Tile>) {
    const auto finish = [&](int row, int count, const int32_t* products) __attribute__((always_inline)) {
      runBand<typename Tile::Finisher, kVectors, kRowZeroPoints>(panel, {row, row + count, products}, row,
                                                                 store);
    };
    const int row = Tile::template multiply<kVectors>(panel.block, columnWeights(panel.matrix, panel.column),
                                                      panel.matrix.depth * kBlockColumns, panel.upcoming,
                                                      panel.fetchStep > 0, finish);
    finish(row, panel.block.count - row, nullptr);
  } else {
    runBand<Tile, kVectors, kRowZeroPoints>(panel, {0, panel.block.count}, 0, store);
  }
}

}  // namespace tile

// Columns [columnBegin, columnEnd) of the block's rows. columnBegin is a multiple of kBlockColumns.
template <class Tile, bool kRowZeroPoints = false, class Store>
void multiplyBlock(const RowBlock& block, const PackedMatrix& matrix, int64_t columnBegin, int64_t columnEnd,
                   const Store& store) {
  const tile::Scope<Tile> scope(block.count, block.segments * block.segmentDepth);
  int32_t rowSums[kMaxBlockRows];
  if (matrix.zeroPoints) {
    for (int row = 0; row < block.count; ++row)
      rowSums[row] = tile::sumOfRow<Tile::kActivationOffset>(block, row);
  }
  const int width = (block.count <= 2 ? 4 : Tile::kVectors) * kLanes;
  const int64_t blocksEnd = roundUp(columnEnd, kBlockColumns);
  const int fetchingTiles = tile::fetchingTiles<Tile>(block.count);
  for (int64_t column = columnBegin; column < columnEnd; column += width) {
    const int64_t next = atMost(column + width, blocksEnd);
    const int64_t bytesPerStep = atMost<int64_t>(width, blocksEnd - next) * kDepthStep;
    const tile::Panel panel{block,
                            matrix,
                            rowSums,
                            column,
                            stepCount(columnEnd - column, width),
                            tile::columnWeights(matrix, next),
                            atMost(divideUp(bytesPerStep, fetchingTiles), 2 * tile::kCacheLine)};
    switch (divideUp(panel.columnCount, kLanes)) {
      case 1:
        tile::runPanel<Tile, 1, kRowZeroPoints>(panel, store);
        break;
      case 2:
        tile::runPanel<Tile, 2, kRowZeroPoints>(panel, store);
        break;
      case 3:
        tile::runPanel<Tile, 3, kRowZeroPoints>(panel, store);
        break;
      default:
        tile::runPanel<Tile, 4, kRowZeroPoints>(panel, store);
    }
  }
}

template <std::same_as<tile::Pieces> Tile, bool kRowZeroPoints = false, class Store>
void multiplyBlock(const RowBlock& block, const PackedMatrix& matrix, int64_t columnBegin, int64_t columnEnd,
                   const Store& store) {
  for (int64_t column = columnBegin; column < columnEnd; column += kLanes) {
    for (int row = 0; row < block.count; ++row) {
      F32 sums[1][1] = {{Tile::sum(block, row, matrix, column)}};
      const int count = stepCount(columnEnd - column, kLanes);
      tile::forPanel<1>(store, column, count)(block.firstRow + row, column, count, sums);
    }
  }
}

// As multiplyBlock, but with paired steps where that is faster. `space` is null, or as PairingSpace says.
template <class Tile, bool kRowZeroPoints = false, class Store>
JITQUANT_INLINE void multiplyOrPair(const RowBlock& block, const PackedMatrix& matrix, int64_t columnBegin,
                                    int64_t columnEnd, const Store& store, [[maybe_unused]] uint8_t* space) {
#ifdef JITQUANT_PAIRS_STEPS
  if constexpr (std::same_as<Tile, tile::GeneralTile>) {
    if (space && block.count >= kFewestPairedRows && columnEnd - columnBegin >= kFewestPairedColumns) {
      if (tile::PairedRows rows(block, space); rows.prepare())
        return multiplyBlock<tile::Paired, kRowZeroPoints>(rows.block(), matrix, columnBegin, columnEnd,
                                                           store);
    }
  }
#endif
  multiplyBlock<Tile, kRowZeroPoints>(block, matrix, columnBegin, columnEnd, store);
}

// The size of block that splits `rows` evenly, in whole tiles.
template <class Tile>
JITQUANT_INLINE int blockRows(int64_t rows) {
  constexpr TileInfo kInfo = tile::describe<Tile>();
  if (rows <= kInfo.blockRows) return kInfo.blockRows;
  return static_cast<int>(roundUp(divideUp(rows, divideUp(rows, kInfo.blockRows)), kInfo.rowStep));
}

}  // namespace jitquant::kernels::JITQUANT_SET
