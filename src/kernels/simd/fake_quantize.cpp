#include "kernels/fake_quantize.h"

#include "kernels/simd/float_math.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// Ties to even. Values beyond 2^22 only stay large, and NaN stays, so nothing needs clamping first.
JITQUANT_INLINE F32 nearest(F32 x) {
  constexpr float kRounder = 0x1.8p23F;
  return (x + kRounder) - kRounder;
}

JITQUANT_INLINE F32 finiteOr(F32 x, float other) { return magnitude(x) < kInfinity ? x : splat(other); }

struct Extremes {
  F32 low = splat(kInfinity), high = splat(-kInfinity);

  JITQUANT_INLINE void include(F32 x) {
    low = atMost(low, finiteOr(x, kInfinity));
    high = atLeast(high, finiteOr(x, -kInfinity));
  }
};

struct Rounder {
  JITQUANT_INLINE Rounder(F32 scale, I32 zeroPoint, const Levels& levels)
      : scale(scale),
        inverse(1 / scale),
        low(toFloat(levels.min - zeroPoint)),
        high(toFloat(levels.max - zeroPoint)) {}

  JITQUANT_INLINE void operator()(const float* input, float* output, uint8_t* inside, int count) const {
    const F32 level = nearest(loadSome(input, count) * inverse);
    const F32 clipped = atMost(atLeast(level, low), high);
    storeSome(output, clipped * scale, count);
    storeBytes(inside, (level == clipped) & 1, count);
  }

  F32 scale, inverse, low, high;
};

}  // namespace

template <>
void widenRanges<kIsa>(const float* input, int64_t count, bool perElement, float* lows, float* highs) {
  if (perElement) {
    forEachVector(count, [&](int64_t i, int lanes) {
      Extremes own{loadSome(lows + i, lanes), loadSome(highs + i, lanes)};
      own.include(loadSome(input + i, lanes));
      storeSome(lows + i, own.low, lanes);
      storeSome(highs + i, own.high, lanes);
    });
    return;
  }
  Extremes even, odd;  // two, to halve the chains of dependent instructions
  constexpr int64_t kStep = int64_t{2} * kLanes;
  int64_t done = 0;
  for (; done + kStep <= count; done += kStep) {
    even.include(load<F32>(input + done));
    odd.include(load<F32>(input + done + kLanes));
  }
  forEachVector(count - done, [&](int64_t i, int lanes) {
    even.include(keepLanes(loadSome(input + done + i, lanes), lanes, kInfinity));
  });
  *lows = atMost(*lows, minOfLanes(atMost(even.low, odd.low)));
  *highs = atLeast(*highs, maxOfLanes(atLeast(even.high, odd.high)));
}

template <>
void fakeQuantize<kIsa>(const float* input, const Levels& levels, float* output, uint8_t* inside,
                        int64_t count) {
  if (levels.perElement) {
    forEachVector(count, [&](int64_t i, int lanes) {
      const U8 zeroPoints = loadPartial(reinterpret_cast<const uint8_t*>(levels.zeroPoints + i), lanes * 4);
      const Rounder own(loadSome(levels.scales + i, lanes), I32(zeroPoints), levels);
      own(input + i, output + i, inside + i, lanes);
    });
    return;
  }
  const Rounder shared(splat(*levels.scales), splat(*levels.zeroPoints), levels);
  forEachVector(count, [&](int64_t i, int lanes) { shared(input + i, output + i, inside + i, lanes); });
}

template <>
float maskGradient<kIsa>(const float* gradient, const uint8_t* inside, float* output, int64_t count) {
  F32 greatest{};
  forEachVector(count, [&](int64_t i, int lanes) {
    const F32 masked = loadSome(gradient + i, lanes) * toFloat(loadBytes(inside + i, lanes));
    greatest = atLeast(greatest, finiteOr(magnitude(masked), 0));
    storeSome(output + i, masked, lanes);
  });
  return maxOfLanes(greatest);
}

template <>
void roundToMultiples<kIsa>(float* values, float step, int64_t count) {
  const float inverse = 1 / step;
  forEachVector(count, [&](int64_t i, int lanes) {
    storeSome(values + i, nearest(loadSome(values + i, lanes) * inverse) * step, lanes);
  });
}

}  // namespace jitquant::kernels
