// Rounding for training: floats in, floats out, and a record of which values were clipped.
#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

// Levels must be smaller than this in magnitude.
inline constexpr int32_t kLevelLimit = 1 << 20;

// Element i uses scales[i] and zeroPoints[i] if perElement, and otherwise the first of each.
struct Levels {
  const float* scales = nullptr;
  const int32_t* zeroPoints = nullptr;
  bool perElement = false;
  int32_t min = 0;
  int32_t max = 255;
};

// Widens lows[i] and highs[i] to hold element i if perElement, and otherwise the first of each to hold
// all elements. NaN and infinities are passed over.
template <Isa>
void widenRanges(const float* input, int64_t count, bool perElement, float* lows, float* highs);

// Rounds as `quantize` does, and dequantizes. `inside` gets 0 where a value was clipped or is NaN, and
// otherwise 1. A NaN stays.
template <Isa>
void fakeQuantize(const float* input, const Levels& levels, float* output, uint8_t* inside, int64_t count);

// Multiplies by `inside`. Returns the greatest finite magnitude of the results.
template <Isa>
float maskGradient(const float* gradient, const uint8_t* inside, float* output, int64_t count);

// To the nearest multiple of `step`, in place. NaN and infinities stay.
template <Isa>
void roundToMultiples(float* values, float step, int64_t count);

}  // namespace jitquant::kernels
