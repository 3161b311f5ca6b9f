// The inner loop of the multiply tile: each step broadcasts four bytes of every row and calls dot4.
//
// A set replaces this file by defining JITQUANT_TILE_HEADER in its header in kernels/vec. The
// replacement provides the same three names.
#pragma once

#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

// What accumulate takes off every activation. The caller makes up for it in the zero points' terms.
inline constexpr int32_t kActivationOffset = 0;

// Narrow panels take more rows, to keep enough independent sums in flight. Panels wider than the
// set's tile come only with one or two rows.
constexpr int tallestTile(int vectors) {
  if (vectors > kTileVectors) return 2;
  return vectors < kTileVectors && kRegisters >= 32 ? 8 : kTileRows;
}

// Adds (activation - kActivationOffset) * weight over the whole depth, for kRows rows from `row`. Blocks of
// columns lie `blockBytes` apart. Each step along the depth may prefetch `fetchStep` bytes from `upcoming`.
template <int kRows, int kVectors>
JITQUANT_INLINE void accumulate(const RowBlock& block, int row, const int8_t* weights, int64_t blockBytes,
                                const int8_t* upcoming, int64_t fetchStep, I32 (&sums)[kRows][kVectors]) {
  constexpr int kVectorsPerBlock = kBlockColumns / kLanes;
  const uint8_t* starts[kRows];
  JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) starts[r] = block.starts[row + r];
  const int64_t* segment = block.segmentOffsets;
  const int64_t* lastSegment = segment + block.segments;
  skipZeros<kRows>(block, row, segment, lastSegment, weights);
  do {
    int64_t k = *segment;
    const int64_t end = k + block.segmentDepth;
    do {
      I32 columns[kVectors];
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        columns[v] =
            load<I32>(weights + v / kVectorsPerBlock * blockBytes + v % kVectorsPerBlock * sizeof(I32));
      }
      if constexpr (kRows >= 4 && kVectors == kTileVectors) {
        __builtin_prefetch(upcoming, 0, 2);
        if constexpr (kVectors * sizeof(I32) > kCacheLine) __builtin_prefetch(upcoming + kCacheLine, 0, 2);
        upcoming += fetchStep;
      }
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
        const I32 quad = broadcastQuad(starts[r] + k);
        JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = dot4(sums[r][v], quad, columns[v]);
      }
      weights += kBlockColumns * kDepthStep;
      k += kDepthStep;
      keepInRegister(k);
      keepInRegister(weights);
    } while (k != end);
  } while (++segment != lastSegment);
}

}  // namespace jitquant::kernels::JITQUANT_SET::tile
