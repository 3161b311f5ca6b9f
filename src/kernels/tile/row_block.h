// The activations that a multiply tile reads.
#pragma once

#include "kernels/packed_matrix.h"
#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr int64_t kOneSegment[] = {0};

// Row r is `segments` runs of `segmentDepth` bytes, at starts[r] + segmentOffsets[s].
struct RowBlock {
  const uint8_t* const* starts = nullptr;
  int count = 0;
  int64_t firstRow = 0;  // what the store calls row 0 of this block
  const int64_t* segmentOffsets = kOneSegment;
  int64_t segments = 1;
  int64_t segmentDepth = 0;
  int32_t zeroPoint = 0;
  const int32_t* zeroPoints = nullptr;  // one per row of the block, in place of zeroPoint
  // Optional, per row: a bit for each segment that may hold anything but zeros. At least one is set.
  const uint32_t* liveSegments = nullptr;
};

namespace tile {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int32_t kOnes = 0x01010101;

JITQUANT_INLINE const int8_t* columnWeights(const PackedMatrix& matrix, int64_t column) {
  return matrix.weights + (column & -kBlockColumns) * matrix.depth +
         (column & (kBlockColumns - 1)) * kDepthStep;
}

JITQUANT_INLINE I32 broadcastQuad(const uint8_t* source) { return splat(load<int32_t>(source)); }

// Narrows a tile's segments, and its weights, to those in which one of its rows may hold anything but zeros.
template <int kRows>
JITQUANT_INLINE void skipZeros(const RowBlock& block, int row, const int64_t*& segment,
                               const int64_t*& lastSegment, const int8_t*& weights) {
  if (block.liveSegments) {
    uint32_t live = 0;
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) live |= block.liveSegments[row + r];
    lastSegment = segment + (32 - __builtin_clz(live));
    segment += __builtin_ctz(live);
    weights += __builtin_ctz(live) * block.segmentDepth * kBlockColumns;
  }
}

// Calls visit(offset from a row's start, place in the range, length) for each stretch of the range of
// depth [begin, begin + depth) that is contiguous in memory.
template <class Visit>
JITQUANT_INLINE void forEachRun(const RowBlock& block, int64_t begin, int depth, Visit visit) {
  const int64_t segmentDepth = block.segmentDepth;
  const int64_t* segment = block.segmentOffsets;
  if (begin >= segmentDepth) {
    segment += begin / segmentDepth;
    begin %= segmentDepth;
  }
  for (int done = 0; done < depth; ++segment, begin = 0) {
    const int length = stepCount(segmentDepth - begin, depth - done);
    visit(*segment + begin, done, length);
    done += length;
  }
}

}  // namespace tile

}  // namespace jitquant::kernels::JITQUANT_SET
