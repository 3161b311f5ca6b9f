// What norms, gates and products are made of: sums over pixels, and a factor and offset per element.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/isa.h"

namespace jitquant::kernels {

// Floats, or else bytes that stand for (byte - zeroPoint) * scale.
struct RealValues {
  const float* floats = nullptr;
  const uint8_t* bytes = nullptr;
  float scale = 1;
  int32_t zeroPoint = 0;

  [[gnu::always_inline]] RealValues from(int64_t index) const {
    return {floats ? floats + index : nullptr, bytes ? bytes + index : nullptr, scale, zeroPoint};
  }
};

// Passes input[i] * factors[i] + offsets[i] through the epilogue, to its element `start` + i.
// `offsets` is optional. Returns false if one of those values was NaN or infinite.
template <Isa>
bool affine(const RealValues& input, const RealValues& factors, const float* offsets, int64_t count,
            const Epilogue& epilogue, int64_t start);

// Per channel, of the differences from the first pixel, which keeps a large mean from cancelling.
struct ChannelSums {
  float* first;
  float* sums;
  float* squares;
};

// The input is channels-last, with at least one pixel.
template <Isa>
void sumChannels(const RealValues& input, int64_t pixels, int64_t channels, const ChannelSums& output);

}  // namespace jitquant::kernels
