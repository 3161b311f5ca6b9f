// The plain multiply tile, and the statement of what every tile provides. Each step broadcasts four bytes of
// every row and calls dot4.
#pragma once

#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

template <int kTileRows, int kTileVectors>
struct Broadcast {
  static constexpr const char* kName = "broadcast";
  // This many rows by this many vectors of sums stay in registers.
  static constexpr int kRows = kTileRows, kVectors = kTileVectors;
  // What accumulate takes off every activation. The caller makes up for it in the zero points' terms.
  static constexpr int32_t kActivationOffset = 0;

  // Whether packing may choose this tile. Weights that a tile earlier in the list suits never get here.
  static bool suits(const PackedWeights& /*weights*/) { return true; }

  // Narrow panels take more rows, to keep enough independent sums in flight. Panels wider than the tile
  // come only with one or two rows.
  static constexpr int tallest(int vectors) {
    if (vectors > kVectors) return 2;
    return vectors < kVectors && kRegisters >= 32 ? 8 : kRows;
  }

  // Adds (activation - kActivationOffset) * weight over the whole depth, for kHeight rows from `row`. Blocks
  // of columns lie `blockBytes` apart. Each step along the depth may prefetch `fetchStep` bytes from
  // `upcoming`. A tile that needs them takes the matrix and the first column ahead of these arguments.
  template <int kHeight, int kWidth>
  JITQUANT_INLINE static void accumulate(const RowBlock& block, int row, const int8_t* weights,
                                         int64_t blockBytes, const int8_t* upcoming, int64_t fetchStep,
                                         I32 (&sums)[kHeight][kWidth]) {
    constexpr int kVectorsPerBlock = kBlockColumns / kLanes;
    const uint8_t* starts[kHeight];
    JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) starts[r] = block.starts[row + r];
    const int64_t* segment = block.segmentOffsets;
    const int64_t* lastSegment = segment + block.segments;
    skipZeros<kHeight>(block, row, segment, lastSegment, weights);
    do {
      int64_t k = *segment;
      const int64_t end = k + block.segmentDepth;
      do {
        I32 columns[kWidth];
        JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) {
          columns[v] =
              load<I32>(weights + v / kVectorsPerBlock * blockBytes + v % kVectorsPerBlock * sizeof(I32));
        }
        if constexpr (kHeight >= 4 && kWidth == kVectors) {
          __builtin_prefetch(upcoming, 0, 2);
          if constexpr (kWidth * sizeof(I32) > kCacheLine) __builtin_prefetch(upcoming + kCacheLine, 0, 2);
          upcoming += fetchStep;
        }
        JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) {
          const I32 quad = broadcastQuad(starts[r] + k);
          JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) sums[r][v] = dot4(sums[r][v], quad, columns[v]);
        }
        weights += kBlockColumns * kDepthStep;
        k += kDepthStep;
        keepInRegister(k);
        keepInRegister(weights);
      } while (k != end);
    } while (++segment != lastSegment);
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
