// Rounds tokens to 8 bits for int8 attention, a vector's worth of rows at a time.
#pragma once

#include "kernels/simd/softmax.h"

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr int64_t kVectorBytes = sizeof(U8);
inline constexpr int32_t kTokenZeroPoint = 128;

// The larger of non-negative floats, compared by their bits so that a NaN wins.
inline constexpr auto kPeak = [](F32 a, F32 b) { return F32(atLeast(U32(a), U32(b))); };

// The scales that map peaks to `levels`, or NaN where they are not finite.
JITQUANT_INLINE F32 scalesOf(F32 peaks, float levels) { return fma(peaks, F32{}, peaks * (1 / levels)); }
JITQUANT_INLINE F32 inversesOf(F32 scales) { return 1.F / atLeast(scales, splat(0x1p-126F)); }

// Writes x * gain + shift for up to kLanes rows, and gives their scales. Those after the last row are zero.
template <bool kShifts, class RowAt>
JITQUANT_INLINE F32 evenRows(RowAt rowAt, int count, int64_t features, const float* gains,
                             const float* shifts, StridedRows<float> evened) {
  F32 peaks[kLanes] = {};
  const float* sources[kLanes];
  JITQUANT_UNROLL for (int r = 0; r < kLanes; ++r) sources[r] = rowAt(atMost(r, count - 1));
  forEachVector(features, [&](int64_t i, int lanes) {
    const F32 gain = load<F32>(gains + i), shift = kShifts ? load<F32>(shifts + i) : F32{};
    JITQUANT_UNROLL for (int r = 0; r < kLanes; ++r) {
      const F32 even = fma(loadSome(sources[r] + i, lanes), gain, shift);
      store(evened[r] + i, even);
      peaks[r] = kPeak(peaks[r], magnitude(even));
    }
  });
  return keepLanes(scalesOf(reduceRows(peaks, kPeak), 127), count, 0);
}

// A vector of bytes from the next `remaining` values, padded with the zero point.
JITQUANT_INLINE U8 toLevels(const float* values, int64_t remaining, float inverse, float zeroPoint) {
  // Narrow heads have such rows.
  if (remaining == 2 * kLanes) {
    const F32 padding = splat(zeroPoint);
    return roundToBytes(fma(load<F32>(values), splat(inverse), padding),
                        fma(load<F32>(values + kLanes), splat(inverse), padding), padding, padding);
  }
  F32 parts[4];
  JITQUANT_UNROLL for (int64_t v = 0; v < 4; ++v) {
    const int64_t left = remaining - v * kLanes;
    const F32 x = left > 0 ? loadSome(values + v * kLanes, stepCount(left, kLanes)) : F32{};
    parts[v] = fma(x, splat(inverse), splat(zeroPoint));
  }
  return roundToBytes(parts[0], parts[1], parts[2], parts[3]);
}

}  // namespace jitquant::kernels::JITQUANT_SET
