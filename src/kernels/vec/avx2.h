#pragma once

#include "kernels/vec/x86_256.h"

namespace jitquant::kernels::JITQUANT_SET {

// Says that a set has dot2 and loadWords, and that two dot2 cost less than one dot4.
#define JITQUANT_PAIRED_DOT

// Adds to each lane the dot product of its two 16-bit values in `a` and `b`. It is assembly, so that g++
// cannot regroup a long run of these sums and spill the products.
JITQUANT_INLINE I32 dot2(I32 sum, I32 a, I32 b) {
  I32 products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=x"(products) : "x"(a), "xm"(b));
  return sum;
}

// The first `count` bytes, at most half a register's, each widened to 16 bits.
JITQUANT_INLINE I16 loadWords(const uint8_t* source, int count) {
  const __m128i bytes = count == 2 * kLanes ? _mm_loadu_si128(reinterpret_cast<const __m128i*>(source))
                                            : _mm256_castsi256_si128(__m256i(loadPartial(source, count)));
  return I16(_mm256_cvtepu8_epi16(bytes));
}

// vpmaddubsw would saturate at 16 bits, so even and odd bytes are widened and multiplied apart.
JITQUANT_INLINE I32 dot4(I32 sum, I32 a, I32 b) {
  const __m256i even =
      _mm256_madd_epi16(__m256i(a & 0x00ff00ff), _mm256_srai_epi16(_mm256_slli_epi16(__m256i(b), 8), 8));
  const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(__m256i(a), 8), _mm256_srai_epi16(__m256i(b), 8));
  return sum + I32(even) + I32(odd);
}

}  // namespace jitquant::kernels::JITQUANT_SET
