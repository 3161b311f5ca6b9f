// Convolutions in which each output channel reads only the input channel of the same index.
//
// Four taps of a channel are interleaved into one 32-bit lane, so they take one dot product.
#pragma once

#include <cstdint>

#include "kernels/conv.h"

namespace jitquant::kernels {

// Taps form groups of four, and each group has four planes of planeBytes(). Interleaving
// works within 16 bytes, so plane p holds channels 4p to 4p + 3 of every 16, four bytes each.
// A layer of few channels is stored copies() times, as if it had so many more. Unused bytes are zero.
struct DepthwiseLayout {
  int64_t channels = 0;
  int64_t taps = 0;

  [[gnu::always_inline]] int64_t groups() const { return divideUp(taps, 4); }
  [[gnu::always_inline]] int64_t planeBytes() const { return roundUp(channels, kPanelColumns); }
  int64_t columnLength() const { return taps; }
  int64_t copies() const { return channels < kPanelColumns ? kPanelColumns / channels : 1; }
  int64_t bytes() const { return groups() * 4 * planeBytes(); }
  int64_t index(int64_t channel, int64_t tap) const {
    const int64_t plane = tap / 4 * 4 + channel / 4 % 4;
    return plane * planeBytes() + channel / 16 * 16 + channel % 4 * 4 + tap % 4;
  }
};

// Sums must fit 32 bits.
struct DepthwiseWeights : ColumnParameters {
  const int8_t* weights = nullptr;
  DepthwiseLayout layout;
};

// Any window, with a segment per tap. Columns are channels. If they are few and the stride along the width is
// 1, each vector holds several pixels.
template <Isa>
void convolveDepthwise(const ConvArgs& args, const DepthwiseWeights& weights);

// The weights of a sliding window: its taps go column by column, each padded to whole groups.
struct SlidingLayout {
  int64_t channels = 0;
  int64_t size = 3;

  DepthwiseLayout padded() const { return {channels, size * roundUp(size, 4)}; }
  int64_t columnLength() const { return size * size; }
  int64_t bytes() const { return padded().bytes(); }
  int64_t index(int64_t channel, int64_t tap) const {
    return padded().index(channel, tap % size * roundUp(size, 4) + tap / size);
  }
};

inline constexpr int kLargestSlidingWindow = 9;

// A square window that slides over unpadded images, so that neighbouring windows share the interleaving of
// their taps. Weights are in a SlidingLayout, and their zero points must be zero.
struct SlidingDepthwiseArgs {
  struct Axis {
    int64_t input = 0;
    int64_t output = 0;
    int64_t stride = 1;  // 1 or 2 along the width
    int64_t padding = 0;
    int64_t dilation = 1;
  };
  const uint8_t* input = nullptr;
  Axis height;
  Axis width;
  float inputScale = 1;  // in the output's units
  int32_t inputZeroPoint = 0;
  int64_t rowBegin = 0;  // output rows, numbered through the whole batch
  int64_t rowEnd = 0;
  Epilogue epilogue;
  int64_t size = 3;  // odd, and at most kLargestSlidingWindow
};

template <Isa>
void slideDepthwise(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights);

// Writes each byte `times` times, which makes a depth multiplier into a plain depthwise layer.
inline constexpr int kMaxRepeats = 16;
template <Isa>
void repeatBytes(const uint8_t* input, int times, uint8_t* output, int64_t count);

}  // namespace jitquant::kernels
