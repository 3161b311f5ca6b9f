// The kernels behind slideDepthwise, and how they go through the rows of unpadded images.
#pragma once

#include "kernels/simd/depthwise_step.h"
#include "kernels/simd/prefetch.h"

namespace jitquant::kernels::JITQUANT_SET {

// For an undilated 3x3 window and a plain epilogue, which fit the registers together. depthwise_pairs.cpp
// defines it for a set that has dot2, and depthwise_quads.cpp for the others.
void slideInRegisters(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights);
// For any window and epilogue.
void slideInStrips(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights);

// Rows of the output that lie in one image, and whose input stays in cache from one step of channels to the
// next. They are numbered from the band's first.
struct Band {
  JITQUANT_INLINE int64_t outputIndex(int64_t row) const { return (firstRow + row) * outputRowBytes; }
  // The row of the input at which the windows of an output row begin.
  JITQUANT_INLINE int64_t top(int64_t row) const { return (firstY + row) * height.stride - height.padding; }

  SlidingDepthwiseArgs::Axis height;
  int64_t channels, rowBytes, outputRowBytes;
  const uint8_t* image = nullptr;
  int64_t firstRow = 0, firstY = 0;  // through the whole batch, and within the image
  int64_t rows = 0;
  uint8_t paddingRow[kChannels] = {};
};

// A band reads about `inputBytes`, but has at least `leastRows`.
template <class Visit>
JITQUANT_INLINE void forEachBand(const SlidingDepthwiseArgs& args, int64_t channels, int64_t inputBytes,
                                 int64_t leastRows, Visit visit) {
  Band band{args.height, channels, args.width.input * channels, args.width.output * channels};
  store(band.paddingRow, splatByte(args.inputZeroPoint));
  const int64_t mostRows =
      roundUp(atLeast(divideUp(inputBytes, band.rowBytes * args.height.stride), leastRows), 2);
  for (band.firstRow = args.rowBegin; band.firstRow < args.rowEnd; band.firstRow += band.rows) {
    band.image = args.input + band.firstRow / args.height.output * args.height.input * band.rowBytes;
    band.firstY = band.firstRow % args.height.output;
    band.rows = atMost(atMost(mostRows, args.rowEnd - band.firstRow), args.height.output - band.firstY);
    visit(band);
  }
}

// Fetches the input of the next band bit by bit, since a large batch has left the cache.
class NextBand {
 public:
  JITQUANT_INLINE NextBand(const SlidingDepthwiseArgs& args, const Band& band)
      : image_(band.image),
        offset_(
            atMost(band.top(band.rows - 1) + (args.size - 1) * band.height.dilation + 1, band.height.input) *
            band.rowBytes) {}

  // `most` is at least `bytes`, and is a constant where the loop should unroll.
  JITQUANT_INLINE void fetch(int64_t bytes, int64_t most) {
    prefetchBytes(image_, offset_, most);
    offset_ += bytes;
  }

 private:
  const uint8_t* image_;
  int64_t offset_;
};

JITQUANT_INLINE bool isInside(int64_t x, const SlidingDepthwiseArgs::Axis& axis) {
  return static_cast<uint64_t>(x) < static_cast<uint64_t>(axis.input);
}

// The rows of a window from `top` on, and their channels from `channel` on. A row of padding is one vector
// with a stride of zero.
template <int kRows>
struct InputRows {
  JITQUANT_INLINE InputRows(const Band& band, int64_t top, int64_t channel) {
    JITQUANT_UNROLL for (int i = 0; i < kRows; ++i) {
      const int64_t y = top + i * band.height.dilation;
      const bool exists = isInside(y, band.height);
      rows[i] = exists ? band.image + y * band.rowBytes + channel : band.paddingRow;
      strides[i] = exists ? band.channels : 0;
    }
  }

  JITQUANT_INLINE const uint8_t* address(int row, int64_t x) const { return rows[row] + x * strides[row]; }
  JITQUANT_INLINE U8 at(int row, int64_t x, int count) const { return loadPartial(address(row, x), count); }

  const uint8_t* rows[kRows];
  int64_t strides[kRows];
};

// Half a vector of a, then the same half of b.
template <int kHalf, class Vector>
JITQUANT_INLINE Vector joinHalves(Vector a, Vector b) {
  return Vector(
      zipHalf<kLanes / 2, kLanes, kHalf>(I32(a), I32(b), std::make_integer_sequence<int, kLanes>()));
}

// For vectors whose halves are the same channels of two pixels.
template <bool kWatches>
JITQUANT_INLINE void watchBothHalves(PlainWriter<kWatches>& writer) {
  writer.firsts = joinHalves<0>(writer.firsts, writer.firsts);
  writer.spans = joinHalves<0>(writer.spans, writer.spans);
}

// The first or the last two of a lane's four weights, widened to 16 bits.
JITQUANT_INLINE I32 pairOfQuad(I32 quad, int pair) {
  const I32 even = I32(I16(quad) << 8 >> 8), odd = I32(I16(quad) >> 8);
  return pair == 0 ? (even & 0xffff) | odd << 16 : (even >> 16 & 0xffff) | (odd & ~0xffff);
}

}  // namespace jitquant::kernels::JITQUANT_SET
