// The multiply tile: rows of uint8 activations times a PackedMatrix.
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

#include "kernels/tile/row_block.h"

#ifdef JITQUANT_TILE_HEADER
#include JITQUANT_TILE_HEADER
#else
#include "kernels/tile/broadcast.h"
#endif

// A set with a matrix unit multiplies bands of rows on it. Its tiles then only finish the sums.
#ifdef JITQUANT_BAND_HEADER
#include JITQUANT_BAND_HEADER
#endif

namespace jitquant::kernels::JITQUANT_SET {

namespace tile {

#ifdef JITQUANT_BAND_HEADER
inline constexpr bool kHasBands = true;
#else
inline constexpr bool kHasBands = false;
struct BandScope {
  BandScope(int64_t /*rows*/, int64_t /*depth*/) {}
};
#endif

inline constexpr int32_t kOnes = 0x01010101;

JITQUANT_INLINE const int8_t* columnWeights(const PackedMatrix& matrix, int64_t column) {
  return matrix.weights + (column & -kBlockColumns) * matrix.depth +
         (column & (kBlockColumns - 1)) * kDepthStep;
}

// What weight zero points multiply: the sum of activation - kActivationOffset.
inline int32_t sumOfRow(const RowBlock& block, int row) {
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
template <int kRows, int kVectors, bool kRowZeroPoints, class Store>
[[gnu::noinline]] int runTiles(const Panel& panel, Band band, int row, const Store& store) {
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
    if (kHasBands && band.products) {
      const int32_t* products = band.products + (row - band.begin) * kPanelColumns;
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
        JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) sums[r][v] +=
            load<I32>(products + r * kPanelColumns + v * kLanes);
      }
    } else {
      accumulate(block, row, weights, blockBytes, panel.upcoming, panel.fetchStep, sums);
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

template <int kVectors, bool kRowZeroPoints, class Store, int kRows = tallestTile(kVectors)>
JITQUANT_INLINE void runBand(const Panel& panel, Band band, int row, const Store& store) {
  if (row + kRows <= band.end) row = runTiles<kRows, kVectors, kRowZeroPoints>(panel, band, row, store);
  if constexpr (kRows > 1)
    runBand<kVectors, kRowZeroPoints, Store, (kRows > 4 ? 4 : kRows / 2)>(panel, band, row, store);
}

// Needs a BandScope for the panel's block.
template <int kVectors, bool kRowZeroPoints, class Store>
JITQUANT_INLINE void runPanel(const Panel& panel, const Store& store) {
  const RowBlock& block = panel.block;
  int row = 0;
#ifdef JITQUANT_BAND_HEADER
  const int64_t depth = block.segments * block.segmentDepth;
  while (suitsBands(block.count - row, depth)) {
    const int count = stepCount(block.count - row, kBandRows);
    const int64_t share = divideUp(kBandDepth * kPanelColumns, divideUp(block.count, kBandRows));
    const int64_t fetchBytes = panel.fetchStep > 0 ? share : 0;
    alignas(64) int32_t products[kBandRows * kPanelColumns];
    multiplyBand<kVectors>(block, row, count, columnWeights(panel.matrix, panel.column),
                           panel.matrix.depth * kBlockColumns, panel.upcoming, fetchBytes, products);
    panel.upcoming += fetchBytes * (depth / kBandDepth);
    runBand<kVectors, kRowZeroPoints>(panel, {row, row + count, products}, row, store);
    row += count;
  }
#endif
  runBand<kVectors, kRowZeroPoints>(panel, {row, block.count}, row, store);
}

// One vector of exact sums at any depth: pieces that fit 32 bits, added up in 64.
inline F32 sumInPieces(const RowBlock& block, int row, const PackedMatrix& matrix, int64_t column) {
  constexpr int64_t kPiece = 8192;
  const int32_t zeroPoint = block.zeroPoints ? block.zeroPoints[row] : block.zeroPoint;
  const I32 weightZeroPoints = matrix.zeroPoints ? load<I32>(matrix.zeroPoints + column) : I32{};
  const int8_t* weights = columnWeights(matrix, column);
  int64_t totals[kLanes] = {};
  for (int64_t s = 0; s < block.segments; ++s) {
    for (int64_t start = 0; start < block.segmentDepth; start += kPiece) {
      const uint8_t* piece = block.starts[row] + block.segmentOffsets[s] + start;
      const int count = stepCount(block.segmentDepth - start, kPiece);
      I32 products{}, weightSums{}, rowSum{};
      for (int k = 0; k < count; k += kDepthStep, weights += kBlockColumns * kDepthStep) {
        products = dot4(products, broadcastQuad(piece + k), load<I32>(weights));
        weightSums = dot4(weightSums, splat(kOnes), load<I32>(weights));
        rowSum = dot4(rowSum, broadcastQuad(piece + k), splat(kOnes));
      }
      const I32 sums = products - weightSums * zeroPoint - weightZeroPoints * (rowSum - count * zeroPoint);
      for (int lane = 0; lane < kLanes; ++lane) totals[lane] += sums[lane];
    }
  }
  F32 result{};
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = static_cast<float>(totals[lane]);
  return result;
}

}  // namespace tile

// Columns [columnBegin, columnEnd) of the block's rows. columnBegin is a multiple of kBlockColumns.
template <bool kRowZeroPoints = false, class Store>
void multiplyBlock(const RowBlock& block, const PackedMatrix& matrix, int64_t columnBegin, int64_t columnEnd,
                   const Store& store) {
  if (matrix.mayOverflow) [[unlikely]] {
    for (int64_t column = columnBegin; column < columnEnd; column += kLanes) {
      for (int row = 0; row < block.count; ++row) {
        F32 sums[1][1] = {{tile::sumInPieces(block, row, matrix, column)}};
        const int count = stepCount(columnEnd - column, kLanes);
        tile::forPanel<1>(store, column, count)(block.firstRow + row, column, count, sums);
      }
    }
    return;
  }
  const tile::BandScope scope(block.count, block.segments * block.segmentDepth);
  int32_t rowSums[kMaxBlockRows];
  if (matrix.zeroPoints) {
    for (int row = 0; row < block.count; ++row) rowSums[row] = tile::sumOfRow(block, row);
  }
  const int width = (block.count <= 2 ? 4 : kTileVectors) * kLanes;
  const int64_t blocksEnd = roundUp(columnEnd, kBlockColumns);
  const int fetchingTiles = atLeast((block.count + kTileRows - 4) / kTileRows, 1);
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
        tile::runPanel<1, kRowZeroPoints>(panel, store);
        break;
      case 2:
        tile::runPanel<2, kRowZeroPoints>(panel, store);
        break;
      case 3:
        tile::runPanel<3, kRowZeroPoints>(panel, store);
        break;
      default:
        tile::runPanel<4, kRowZeroPoints>(panel, store);
    }
  }
}

// The size of block that splits `rows` evenly, in whole tiles of any height.
JITQUANT_INLINE int blockRows(int64_t rows) {
  if (rows <= kMaxBlockRows) return kMaxBlockRows;
  return static_cast<int>(roundUp(divideUp(rows, divideUp(rows, kMaxBlockRows)), 24));
}

}  // namespace jitquant::kernels::JITQUANT_SET
