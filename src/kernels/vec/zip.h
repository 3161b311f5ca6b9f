// Interleaving of vectors, from which every transposition is built.
#pragma once

#include <utility>

#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

// Alternates units of kUnit lanes from the low or high halves of a and b, separately in each span
// of kSpan lanes. With spans of 16 bytes this is one instruction on every set.
template <int kUnit, int kSpan, int kHalf, class Vector, int... kLane>
JITQUANT_INLINE Vector zipHalf(Vector a, Vector b, std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr auto source = [](int lane) {
    const int unit = (lane % kSpan / kUnit) + (kHalf * kSpan / kUnit);
    return (lane / kSpan * kSpan) + (unit / 2 * kUnit) + (lane % kUnit) + (unit % 2 * int{sizeof...(kLane)});
  };
  return __builtin_shufflevector(a, b, source(kLane)...);
}

// Perfect shuffles of the units of all the vectors. log2(kCount) rounds interleave them fully.
template <int kUnit, int kSpan, int kRounds, class Vector, int kCount>
JITQUANT_INLINE void zip(Vector (&vectors)[kCount]) {
  if constexpr (kRounds > 0) {
    constexpr std::make_integer_sequence<int, sizeof(Vector) / sizeof(vectors[0][0])> kEveryLane;
    Vector zipped[kCount];
    JITQUANT_UNROLL for (int i = 0; i < kCount; i += 2) {
      zipped[i] = zipHalf<kUnit, kSpan, 0>(vectors[i / 2], vectors[(i + kCount) / 2], kEveryLane);
      zipped[i + 1] = zipHalf<kUnit, kSpan, 1>(vectors[i / 2], vectors[(i + kCount) / 2], kEveryLane);
    }
    JITQUANT_UNROLL for (int i = 0; i < kCount; ++i) vectors[i] = zipped[i];
    zip<kUnit, kSpan, kRounds - 1>(vectors);
  }
}

}  // namespace jitquant::kernels::JITQUANT_SET
