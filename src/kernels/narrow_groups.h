// Grouped convolutions whose groups have 4, 8 or 16 channels, as many in as out.
//
// The multiply tile would leave most of a vector idle. Here the input is not broadcast: lane L holds
// channels 4L to 4L + 3 as they lie in memory, and four sums make those same output channels. Lanes
// trade places to meet the rest of their group.
#pragma once

#include <cstdint>

#include "kernels/conv.h"

namespace jitquant::kernels {

// This many pixels are whole tiles on every instruction set.
inline constexpr int kNarrowGroupPixels = 4;

// [channels / 64][tap][trade][output of a lane][16 lanes][4 inputs]. In trade t, lane L reads lane L ^ t.
struct NarrowGroupLayout {
  int64_t channels = 0;
  int64_t taps = 0;
  int64_t groupChannels = 0;

  // Of one output channel's plain weights, [input][tap].
  [[gnu::always_inline]] int64_t columnLength() const { return groupChannels * taps; }
  int64_t bytes() const { return roundUp(channels, kPanelColumns) * columnLength(); }
  int64_t index(int64_t channel, int64_t i) const {
    const int64_t input = i / taps;
    const int64_t trade = (input ^ channel % groupChannels) / 4;
    const int64_t vector = i % taps * groupChannels + trade * 4 + channel % 4;
    return (channel / kPanelColumns * columnLength() + vector) * kPanelColumns +
           channel % kPanelColumns / 4 * 4 + input % 4;
  }
};

// Zero points must be zero, and sums must fit 32 bits.
struct NarrowGroupWeights : ColumnParameters {
  const int8_t* weights = nullptr;
  NarrowGroupLayout layout;
};

// With a segment per tap. Columns are channels, and columnBegin is a multiple of kPanelColumns.
template <Isa>
void convolveNarrowGroups(const ConvArgs& args, const NarrowGroupWeights& weights);

}  // namespace jitquant::kernels
