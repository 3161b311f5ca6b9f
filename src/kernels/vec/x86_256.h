// What AVX2 and AVX-VNNI share: everything but the dot product.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#include "kernels/vec/tails.h"

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
using F32 [[gnu::vector_size(4 * kLanes)]] = float;
using I32 [[gnu::vector_size(4 * kLanes)]] = int32_t;
using I16 [[gnu::vector_size(4 * kLanes)]] = int16_t;
using U8 [[gnu::vector_size(4 * kLanes)]] = uint8_t;

JITQUANT_INLINE __m256i firstLanes(int count) { return __m256i(I32{0, 1, 2, 3, 4, 5, 6, 7} < count); }

JITQUANT_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
JITQUANT_INLINE I32 roundToInt(F32 v) { return I32(_mm256_cvtps_epi32(v)); }

JITQUANT_INLINE F32 loadFloats(const float* source, int count) {
  return count == kLanes ? _mm256_loadu_ps(source) : _mm256_maskload_ps(source, firstLanes(count));
}

JITQUANT_INLINE F32 loadHalves(const uint16_t* source) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
}

JITQUANT_INLINE void storeFloats(float* target, F32 v, int count) {
  if (count == kLanes) {
    _mm256_storeu_ps(target, v);
  } else {
    _mm256_maskstore_ps(target, firstLanes(count), v);
  }
}

JITQUANT_INLINE I32 loadBytes(const uint8_t* source, int count = kLanes) {
  uint64_t bytes = 0;
  if (count == kLanes) {
    std::memcpy(&bytes, source, kLanes);
  } else {
    bytes = loadTail(source, count);
  }
  return I32(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<int64_t>(bytes))));
}

JITQUANT_INLINE void storeBytes(uint8_t* target, I32 v, int count = kLanes) {
  const __m128i words =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1));
  const uint64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
  if (count == kLanes) {
    std::memcpy(target, &bytes, kLanes);
  } else {
    storeTail(target, bytes, count);
  }
}

JITQUANT_INLINE U8 loadPartial(const uint8_t* source, int count) {
  if (count == sizeof(U8)) return U8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)));
  const I32 whole = I32(_mm256_maskload_epi32(reinterpret_cast<const int*>(source), firstLanes(count >> 2)));
  if (count % 4 == 0) return U8(whole);
  const auto rest = static_cast<int32_t>(loadTail(source + (count & ~3), count & 3));
  return U8(whole | (rest & (I32{0, 1, 2, 3, 4, 5, 6, 7} == count >> 2)));
}

JITQUANT_INLINE void storePartial(uint8_t* target, U8 v, int count) {
  if (count == sizeof(U8)) return _mm256_storeu_si256(reinterpret_cast<__m256i*>(target), __m256i(v));
  __m128i rest = _mm256_castsi256_si128(__m256i(v));
  if (count & 16) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target), rest);
    if (count == 16) return;
    rest = _mm256_extracti128_si256(__m256i(v), 1);
  }
  if (count & 8) {
    _mm_storeu_si64(target + (count & 16), rest);
    rest = _mm_unpackhi_epi64(rest, rest);
  }
  storeTail(target + (count & 24), _mm_cvtsi128_si64(rest), count & 7);
}

JITQUANT_INLINE U8 pickInBlocks(U8 table, U8 order) {
  return U8(_mm256_shuffle_epi8(__m256i(table), __m256i(order)));
}

JITQUANT_INLINE bool anyAbove(U8 a, U8 b) {
  const __m256i excess = _mm256_subs_epu8(__m256i(a), __m256i(b));
  return _mm256_testz_si256(excess, excess) == 0;
}

JITQUANT_INLINE I16 multiplyFraction(I16 a, I16 b) {
  return I16(_mm256_mulhrs_epi16(__m256i(a), __m256i(b)));
}

JITQUANT_INLINE F32 atLeast(F32 x, F32 low) { return _mm256_max_ps(low, x); }
JITQUANT_INLINE F32 atMost(F32 x, F32 high) { return _mm256_min_ps(high, x); }

JITQUANT_INLINE U8 roundToBytesInBlocks(F32 a, F32 b, F32 c, F32 d) {
  return U8(_mm256_packus_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b)),
                                _mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d))));
}

JITQUANT_INLINE U8 roundToBytes(F32 a, F32 b, F32 c, F32 d) {
  const I32 v = I32(roundToBytesInBlocks(a, b, c, d));
  return U8(__builtin_shufflevector(v, v, 0, 4, 1, 5, 2, 6, 3, 7));
}

}  // namespace jitquant::kernels::JITQUANT_SET
