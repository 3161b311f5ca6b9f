// Reductions, shuffles and transcendental functions over the vector layer. A NaN in gives a NaN out,
// except where noted.
#pragma once

#include <utility>

#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLog2E = 1.44269504F;
using U32 [[gnu::vector_size(sizeof(F32))]] = uint32_t;
using Lanes = std::make_integer_sequence<int, kLanes>;

template <int... kLane>
JITQUANT_INLINE I32 laneIndices(std::integer_sequence<int, kLane...>) {
  return I32{kLane...};
}

// Exchanges each lane with the one whose index differs in the bit `kBit`.
template <int kBit, class Vector, int... kLane>
JITQUANT_INLINE Vector swapLanes(Vector v, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(v, v, (kLane ^ kBit)...);
}

template <int kBit = kLanes / 2, class Vector, class Combine>
JITQUANT_INLINE auto reduceLanes(Vector v, Combine combine) {
  v = combine(v, swapLanes<kBit>(v, Lanes{}));
  if constexpr (kBit == 1) {
    return v[0];
  } else {
    return reduceLanes<kBit / 2>(v, combine);
  }
}

template <class Vector>
JITQUANT_INLINE auto sumOfLanes(Vector v) {
  return reduceLanes(v, [](Vector a, Vector b) { return a + b; });
}

// These two may pass over a NaN.
JITQUANT_INLINE float maxOfLanes(F32 v) {
  return reduceLanes(v, [](F32 a, F32 b) { return atLeast(a, b); });
}

JITQUANT_INLINE float minOfLanes(F32 v) {
  return reduceLanes(v, [](F32 a, F32 b) { return atMost(a, b); });
}

// The first `count` lanes of `v`, and `rest` in the others.
JITQUANT_INLINE F32 keepLanes(F32 v, int count, float rest) {
  return count == kLanes ? v : (laneIndices(Lanes{}) < count ? v : splat(rest));
}

// Calls body(offset, count) for each vector of an array. In all calls but the last, `count` is the
// constant kLanes, so the masking in `body` compiles away.
template <class Body>
[[gnu::flatten]] JITQUANT_INLINE void forEachVector(int64_t size, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, kLanes);
  if (i < size) body(i, static_cast<int>(size - i));
}

JITQUANT_INLINE F32 loadSome(const float* source, int count) {
  return count == kLanes ? load<F32>(source) : loadFloats(source, count);
}

JITQUANT_INLINE void storeSome(float* target, F32 v, int count) {
  if (count == kLanes) {
    store(target, v);
  } else {
    storeFloats(target, v, count);
  }
}

JITQUANT_INLINE F32 magnitude(F32 x) { return F32(I32(x) & 0x7fffffff); }

// Horner's rule, with the constant term first.
template <class... Rest>
JITQUANT_INLINE F32 polynomial(F32 x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return fma(polynomial(x, rest...), x, splat(first));
  }
}

// 2^x as whole * (1 + fraction * slope), to a relative 2e-7. x must be in [-127, 128].
struct PowerOfTwo {
  JITQUANT_INLINE explicit PowerOfTwo(F32 x) {
    // Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    constexpr float kRounder = 0x1.8p23F + 127;
    const F32 rounded = x + kRounder;
    whole = F32(U32(rounded) << 23);
    fraction = x - (rounded - kRounder);
    slope = polynomial(fraction, 0.693146978F, 0.240222421F, 0.0555073375F, 0.00967151305F, 0.00132647273F);
  }

  F32 whole, fraction, slope;
};

// For x <= 128. It is exactly zero below -126.5.
JITQUANT_INLINE F32 exp2(F32 x) {
  const PowerOfTwo power(atLeast(x, splat(-127.F)));
  return power.whole * fma(power.slope, power.fraction, splat(1.F));
}

JITQUANT_INLINE F32 onePlusExp2(F32 x) { return 1.F + exp2(atMost(x, splat(128.F))); }
JITQUANT_INLINE F32 sigmoid(F32 x) { return 1.F / onePlusExp2(x * -kLog2E); }
JITQUANT_INLINE F32 silu(F32 x) { return x / onePlusExp2(x * -kLog2E); }

// tanh(x) / divisor, for a divisor below 2^96. Working from e^2x - 1 keeps the relative error small near
// zero.
JITQUANT_INLINE F32 tanhOver(F32 x, F32 divisor) {
  const PowerOfTwo power(atMost(atLeast(x * (2 * kLog2E), splat(-30.F)), splat(30.F)));
  const F32 rise = fma(power.slope * power.fraction, power.whole, power.whole - 1.F);
  return rise / ((rise + 2.F) * divisor);
}

JITQUANT_INLINE F32 tanh(F32 x) { return tanhOver(x, splat(1.F)); }

// sigmoid(gate) * tanh(x), with one division.
JITQUANT_INLINE F32 gatedTanh(F32 gate, F32 x) {
  return tanhOver(x, 1.F + exp2(atMost(gate * -kLog2E, splat(95.F))));
}

// max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, where erfc is a polynomial to the power -16 (Abramowitz and
// Stegun, 7.1.28). Both constant factors are folded into the coefficients.
JITQUANT_INLINE F32 gelu(F32 x) {
  F32 power = polynomial(magnitude(x), 1.04427378F, 0.052075163F, 0.0220769985F, 0.00342273924F,
                         3.9686137e-5F, 5.1055209e-5F, 5.62129966e-6F);
  for (int i = 0; i < 4; ++i) power *= power;
  return atLeast(x, F32{}) - magnitude(x) / power;
}

JITQUANT_INLINE F32 geluTanh(F32 x) {
  constexpr float kSlope = -2 * 0.797884561F * kLog2E;
  return x / onePlusExp2(x * polynomial(x * x, kSlope, kSlope * 0.044715F));
}

}  // namespace jitquant::kernels::JITQUANT_SET
