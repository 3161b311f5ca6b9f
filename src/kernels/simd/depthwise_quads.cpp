// 3x3 windows on a set with a dot product of four bytes. A lane holds a column of the window, which is
// interleaved once and then added to each window that overlaps it.
#include "kernels/simd/depthwise_sliding.h"

#ifndef JITQUANT_PAIRED_DOT

namespace jitquant::kernels::JITQUANT_SET {
namespace {

template <class Vector>
JITQUANT_INLINE void repeatLowHalves(Vector (&vectors)[4]) {
  JITQUANT_UNROLL for (Vector& v : vectors) v = joinHalves<0>(v, v);
}

// The windows of two output rows, each in half a vector.
struct PairedRows {
  JITQUANT_INLINE U8 at(int row, int64_t x, int count) const {
    return joinHalves<0>(upper.at(row, x, count), lower.at(row, x, count));
  }

  InputRows<3> upper, lower;
};

// Calls write(values in blocks) for each output of a row.
template <int kStride, class Rows, class Write>
JITQUANT_INLINE void slideAlongRow(const Rows input, const SlidingDepthwiseArgs::Axis width, U8 padding,
                                   const Quads (&weights)[3], const ChannelStep& step, int count,
                                   Write write) {
  // The sums of the current window and of those after it that overlap it.
  constexpr int kOpen = divideUp(3, kStride);
  Quads sums[kOpen];
  JITQUANT_UNROLL for (Quads& window : sums) window = step.initialSums;
  int64_t x = -width.padding;
  const auto addColumn = [&](int place) __attribute__((always_inline)) {
    U8 taps[] = {padding, padding, padding};
    if (isInside(x, width)) [[likely]] {
      JITQUANT_UNROLL for (int i = 0; i < 3; ++i) taps[i] = input.at(i, x, count);
    }
    ++x;
    // The fourth tap has no weight, so any will do.
    const Quads quads = interleave(taps[0], taps[1], taps[2], taps[2]);
    JITQUANT_UNROLL for (int window = 0; window < kOpen; ++window) {
      if (place >= window * kStride) accumulate(sums[window], quads, weights[place - window * kStride]);
    }
  };
  JITQUANT_UNROLL for (int place = 0; place < 3 - kStride; ++place) addColumn(place);
  for (int64_t i = 0; i < width.output; ++i) {
    JITQUANT_UNROLL for (int place = 3 - kStride; place < 3; ++place) addColumn(place);
    F32 values[4];
    step.scale(sums[0], values);
    write(values);
    JITQUANT_UNROLL for (int window = 1; window < kOpen; ++window) {
      sums[window - 1] = sums[window];
#ifdef __clang__
      asm("");  // or the loop becomes a call to memmove, and the sums stay in memory
#endif
    }
    sums[kOpen - 1] = step.initialSums;
  }
}

template <int kStride, bool kWatches>
void slideQuads(const SlidingDepthwiseArgs args, const DepthwiseWeights& weights) {
  const int64_t channels = weights.layout.channels;
  const U8 padding = splatByte(args.inputZeroPoint);
  forEachBand(args, channels, 32 << 10, 1, [&](const Band& band) __attribute__((always_inline)) {
    NextBand next(args, band);
    for (int64_t channel = 0; channel < channels; channel += kChannels) {
      const int count = stepCount(channels - channel, kChannels);
      ChannelStep step(args.epilogue, weights, channel, args.inputScale, args.inputZeroPoint);
      const int8_t* plane = weights.weights + channel;
      Quads columns[3];
      JITQUANT_UNROLL for (Quads& column : columns) column = nextGroup(plane, weights.layout.planeBytes());
      const auto inputOf = [&](int64_t row) __attribute__((always_inline)) {
        return InputRows<3>(band, band.top(row), channel);
      };
      const auto slide = [&](const auto& input, int outputRows, int used,
                             auto write) __attribute__((always_inline)) {
        constexpr int64_t kShare = kStride * kStride;
        slideAlongRow<kStride>(input, args.width, padding, columns, step, used,
                               [&](F32(&values)[4]) __attribute__((always_inline)) {
                                 next.fetch(kShare * outputRows * used, kShare * kChannels);
                                 write(values);
                               });
      };
      PlainWriter<kWatches> plain(args.epilogue, channel);
      uint8_t* output = args.epilogue.bytes + band.outputIndex(0) + channel;
      int64_t row = 0;
      // Halves must hold whole blocks.
      if (kChannels >= 32 && count <= kChannels / 2) {
        repeatLowHalves(step.initialSums.v);
        repeatLowHalves(step.multipliers);
        repeatLowHalves(step.offsets);
        JITQUANT_UNROLL for (Quads& column : columns) repeatLowHalves(column.v);
        watchBothHalves(plain);
        for (const int64_t below = band.outputRowBytes; row + 2 <= band.rows; row += 2, output += below) {
          slide(PairedRows{inputOf(row), inputOf(row + 1)}, 2, count,
                [&](F32(&values)[4]) __attribute__((always_inline)) {
                  const U8 bytes = plain.inBlocks(values);
                  storePartial(output, bytes, count);
                  storePartial(output + below, joinHalves<1>(bytes, bytes), count);
                  if (plain.mayBeClipped(bytes)) [[unlikely]] {
                    plain.note(output, count, 0, true, bytes, values);
                    plain.note(output + below, count, kChannels / 2, true, bytes, values);
                  }
                  output += channels;
                });
        }
      }
      const auto slideRest = [&](int used) __attribute__((always_inline)) {
        for (; row < band.rows; ++row) {
          slide(inputOf(row), 1, used, [&](F32(&values)[4]) __attribute__((always_inline)) {
            plain.writeInBlocks(output, values, used);
            output += channels;
          });
        }
      };
      count == kChannels ? slideRest(kChannels) : slideRest(count);
    }
  });
}

}  // namespace

void slideInRegisters(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  if (args.epilogue.clipping.watches())
    return (args.width.stride == 1 ? slideQuads<1, true> : slideQuads<2, true>)(args, weights);
  (args.width.stride == 1 ? slideQuads<1, false> : slideQuads<2, false>)(args, weights);
}

}  // namespace jitquant::kernels::JITQUANT_SET

#endif
