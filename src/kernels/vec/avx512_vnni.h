#pragma once

#include <immintrin.h>

#include <cstdint>

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
using F32 [[gnu::vector_size(4 * kLanes)]] = float;
using I32 [[gnu::vector_size(4 * kLanes)]] = int32_t;
using I16 [[gnu::vector_size(4 * kLanes)]] = int16_t;
using U8 [[gnu::vector_size(4 * kLanes)]] = uint8_t;

JITQUANT_INLINE __mmask16 firstLanes(int count) { return static_cast<__mmask16>((1U << count) - 1); }

JITQUANT_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
JITQUANT_INLINE I32 roundToInt(F32 v) { return I32(_mm512_maskz_cvtps_epi32(firstLanes(kLanes), v)); }

JITQUANT_INLINE F32 loadFloats(const float* source, int count) {
  return _mm512_maskz_loadu_ps(firstLanes(count), source);
}

JITQUANT_INLINE F32 loadHalves(const uint16_t* source) {
  return _mm512_maskz_cvtph_ps(firstLanes(kLanes), _mm256_loadu_epi16(source));
}

JITQUANT_INLINE void storeFloats(float* target, F32 v, int count) {
  _mm512_mask_storeu_ps(target, firstLanes(count), v);
}

JITQUANT_INLINE I32 loadBytes(const uint8_t* source, int count = kLanes) {
  return I32(_mm512_maskz_cvtepu8_epi32(firstLanes(kLanes), _mm_maskz_loadu_epi8(firstLanes(count), source)));
}

JITQUANT_INLINE void storeBytes(uint8_t* target, I32 v, int count = kLanes) {
  _mm_mask_storeu_epi8(target, firstLanes(count), _mm512_maskz_cvtepi32_epi8(firstLanes(kLanes), __m512i(v)));
}

JITQUANT_INLINE __mmask64 firstBytes(int count) { return (uint64_t{count < 64} << (count & 63)) - 1; }

JITQUANT_INLINE U8 loadPartial(const uint8_t* source, int count) {
  return U8(_mm512_maskz_loadu_epi8(firstBytes(count), source));
}

JITQUANT_INLINE void storePartial(uint8_t* target, U8 v, int count) {
  _mm512_mask_storeu_epi8(target, firstBytes(count), __m512i(v));
}

JITQUANT_INLINE U8 pickInBlocks(U8 table, U8 order) {
  return U8(_mm512_shuffle_epi8(__m512i(table), __m512i(order)));
}

JITQUANT_INLINE bool anyAbove(U8 a, U8 b) { return _mm512_cmpgt_epu8_mask(__m512i(a), __m512i(b)) != 0; }

JITQUANT_INLINE I16 multiplyFraction(I16 a, I16 b) {
  return I16(_mm512_mulhrs_epi16(__m512i(a), __m512i(b)));
}

JITQUANT_INLINE F32 atLeast(F32 x, F32 low) { return _mm512_maskz_max_ps(firstLanes(kLanes), low, x); }
JITQUANT_INLINE F32 atMost(F32 x, F32 high) { return _mm512_maskz_min_ps(firstLanes(kLanes), high, x); }

JITQUANT_INLINE U8 roundToBytesInBlocks(F32 a, F32 b, F32 c, F32 d) {
  return U8(_mm512_packus_epi16(_mm512_packs_epi32(__m512i(roundToInt(a)), __m512i(roundToInt(b))),
                                _mm512_packs_epi32(__m512i(roundToInt(c)), __m512i(roundToInt(d)))));
}

JITQUANT_INLINE U8 roundToBytes(F32 a, F32 b, F32 c, F32 d) {
  const I32 v = I32(roundToBytesInBlocks(a, b, c, d));
  return U8(__builtin_shufflevector(v, v, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
}

// Assembly, because g++ 12 copies the accumulator around the intrinsic and halves its speed.
JITQUANT_INLINE I32 dot4(I32 sum, I32 a, I32 b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

}  // namespace jitquant::kernels::JITQUANT_SET
