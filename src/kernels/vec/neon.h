// Armv8.0, which has no dot product.
#pragma once

#include "kernels/vec/neon_base.h"

#define JITQUANT_SIGNED_DOT

namespace jitquant::kernels::JITQUANT_SET {

// The first two bytes of every lane, and then the last two.
JITQUANT_INLINE int8x16_t splitPairs(I32 v) {
  return int8x16_t(__builtin_shufflevector(I16(v), I16(v), 0, 2, 4, 6, 1, 3, 5, 7));
}

// Two products of -128 would overflow 16 bits, so each goes straight into the 32-bit sums.
JITQUANT_INLINE I32 signedDot4(I32 sum, I32 a, I32 b) {
  const int8x16_t x = splitPairs(a), y = splitPairs(b);
  return vpadalq_s16(vpadalq_s16(sum, vmull_s8(vget_low_s8(x), vget_low_s8(y))), vmull_high_s8(x, y));
}

}  // namespace jitquant::kernels::JITQUANT_SET
