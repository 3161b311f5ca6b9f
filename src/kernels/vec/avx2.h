#pragma once

#include "kernels/vec/x86_256.h"

namespace jitquant::kernels::JITQUANT_SET {

// vpmaddubsw would saturate at 16 bits, so even and odd bytes are widened and multiplied apart.
JITQUANT_INLINE I32 dot4(I32 sum, I32 a, I32 b) {
  const __m256i even =
      _mm256_madd_epi16(__m256i(a & 0x00ff00ff), _mm256_srai_epi16(_mm256_slli_epi16(__m256i(b), 8), 8));
  const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(__m256i(a), 8), _mm256_srai_epi16(__m256i(b), 8));
  return sum + I32(even) + I32(odd);
}

}  // namespace jitquant::kernels::JITQUANT_SET
