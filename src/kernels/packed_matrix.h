// The int8 weights of a layer, laid out for every multiply tile of every instruction set.
//
// A column is one output channel. Columns form blocks of kBlockColumns, and a block is
// [depth / 4][kBlockColumns][4] bytes: each 32-bit lane holds four consecutive weights of a column.
#pragma once

#include <cstdint>

#include "kernels/tile_choice.h"

namespace jitquant::kernels {

inline constexpr int64_t kBlockColumns = 16;
inline constexpr int64_t kDepthStep = 4;
// Columns of the widest tile. Work is best split at multiples of it, and must be at whole blocks.
inline constexpr int64_t kPanelColumns = 64;

[[gnu::always_inline]] constexpr int64_t divideUp(int64_t x, int64_t step) { return (x + step - 1) / step; }
[[gnu::always_inline]] constexpr int64_t roundUp(int64_t x, int64_t step) { return divideUp(x, step) * step; }

// The arrays have an element per column, and may be read up to a whole panel past the last.
struct ColumnParameters {
  const float* scales = nullptr;
  const float* bias = nullptr;
  const int32_t* sums = nullptr;        // of weight - zero point
  const int32_t* zeroPoints = nullptr;  // null when all are zero
};

struct PackedMatrix : ColumnParameters {
  const int8_t* weights = nullptr;
  int64_t columns = 0;
  int64_t depth = 0;                   // a multiple of kDepthStep; the padding holds the column's zero point
  const TileInfo* tile = nullptr;      // from chooseTile
  const int32_t* pairTerms = nullptr;  // optional, from findPairTerms
};

// How a column of plain weights, [channels][taps], is ordered along the depth: tap by tap, in
// segments that are contiguous in the input. Each segment is padded to a multiple of kDepthStep.
struct DepthLayout {
  int64_t channels = 0;
  int64_t taps = 1;
  int64_t tapsPerSegment = 1;

  int64_t segments() const { return taps / tapsPerSegment; }
  int64_t segmentDepth() const { return roundUp(tapsPerSegment * channels, kDepthStep); }
  int64_t depth() const { return segments() * segmentDepth(); }
};

struct ColumnSummary {
  int32_t sum = 0;  // of weight - zero point; meaningless if mayOverflow
  bool mayOverflow = false;
};

ColumnSummary summarizeColumn(const int8_t* plain, int64_t count, int8_t zeroPoint);

// `line` is working space of layout.depth() bytes.
void packColumn(const DepthLayout& layout, const int8_t* plain, int8_t zeroPoint, int64_t column,
                int8_t* line, int8_t* packed);
void unpackColumn(const DepthLayout& layout, const int8_t* packed, int64_t column, int8_t* line,
                  int8_t* plain);

}  // namespace jitquant::kernels
