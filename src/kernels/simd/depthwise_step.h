// What the depthwise kernels share: the taps, sums and constants of one vector of channels.
#pragma once

#include "kernels/depthwise.h"
#include "kernels/simd/epilogue.h"
#include "kernels/vec/zip.h"

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr int kChannels = sizeof(U8);  // per step

// Four vectors that cover kChannels. "In blocks" is the order of the weights' planes.
struct Quads {
  I32 v[4];
};

JITQUANT_INLINE Quads interleave(U8 a, U8 b, U8 c, U8 d) {
  U8 taps[] = {a, b, c, d};
  zip<1, 16, 2>(taps);
  return {{I32(taps[0]), I32(taps[1]), I32(taps[2]), I32(taps[3])}};
}

template <class Vector>
JITQUANT_INLINE void fromBlocks(Vector (&vectors)[4]) {
  zip<4, kLanes, 2>(vectors);
}

// Completes the cycle of shuffles that fromBlocks starts.
template <class Vector>
JITQUANT_INLINE void toBlocks(Vector (&vectors)[4]) {
  zip<4, kLanes, __builtin_ctz(kLanes / 4)>(vectors);
}

// Reads the next group of taps.
JITQUANT_INLINE Quads nextGroup(const int8_t*& plane, int64_t planeBytes) {
  Quads quads;
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
    quads.v[i] = load<I32>(plane);
    plane += planeBytes;
    keepInRegister(plane);
  }
  return quads;
}

JITQUANT_INLINE void accumulate(Quads& sums, const Quads& taps, const Quads& weights) {
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) sums.v[i] = offsetDot4(sums.v[i], taps.v[i], weights.v[i]);
}

JITQUANT_INLINE Quads loadInBlocks(const int32_t* values, int32_t factor) {
  Quads quads;
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) quads.v[i] = load<I32>(values + i * kLanes) * factor;
  toBlocks(quads.v);
  return quads;
}

// The constants of kChannels channels, in blocks.
struct ChannelStep {
  JITQUANT_INLINE ChannelStep(const Epilogue& epilogue, const DepthwiseWeights& weights, int64_t channel,
                              float inputScale, int32_t inputZeroPoint)
      : initialSums(loadInBlocks(weights.sums + channel, kDotOffset - inputZeroPoint)) {
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
      const ColumnScaling scaling = ColumnScaling::of(weights, channel + i * kLanes, inputScale, epilogue);
      multipliers[i] = scaling.multiplier;
      offsets[i] = scaling.offset;
    }
    toBlocks(multipliers);
    toBlocks(offsets);
  }

  JITQUANT_INLINE void scale(const Quads& sums, F32 (&values)[4]) const {
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) values[i] =
        fma(toFloat(sums.v[i]), multipliers[i], offsets[i]);
  }

  Quads initialSums;
  F32 multipliers[4];
  F32 offsets[4];
};

}  // namespace jitquant::kernels::JITQUANT_SET
