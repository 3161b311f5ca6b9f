// What the AArch64 sets share: everything but the dot product.
#pragma once

#include <arm_neon.h>

#include <cstdint>
#include <cstring>

#include "kernels/vec/tails.h"

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
using F32 [[gnu::vector_size(4 * kLanes)]] = float;
using I32 [[gnu::vector_size(4 * kLanes)]] = int32_t;
using I16 [[gnu::vector_size(4 * kLanes)]] = int16_t;
using U8 [[gnu::vector_size(4 * kLanes)]] = uint8_t;

JITQUANT_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
JITQUANT_INLINE I32 roundToInt(F32 v) { return vcvtnq_s32_f32(v); }

JITQUANT_INLINE F32 loadFloats(const float* source, int count) {
  if (count == kLanes) [[likely]]
    return vld1q_f32(source);
  F32 v{};
  if (count > 0) v[0] = source[0];
  if (count > 1) v[1] = source[1];
  if (count > 2) v[2] = source[2];
  return v;
}

JITQUANT_INLINE F32 loadHalves(const uint16_t* source) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source)));
}

JITQUANT_INLINE void storeFloats(float* target, F32 v, int count) {
  if (count == kLanes) [[likely]]
    return vst1q_f32(target, v);
  if (count > 0) target[0] = v[0];
  if (count > 1) target[1] = v[1];
  if (count > 2) target[2] = v[2];
}

JITQUANT_INLINE I32 loadBytes(const uint8_t* source, int count = kLanes) {
  float bytes;  // so that they are loaded straight into a vector's first lane
  if (count == kLanes) [[likely]] {
    std::memcpy(&bytes, source, kLanes);
  } else {
    bytes = __builtin_bit_cast(float, static_cast<uint32_t>(loadTail(source, count)));
  }
  // A place past the table gives zero. For the intrinsic, compilers would first fill the other lanes.
  I32 v;
  asm("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(v) : "w"(bytes), "w"(I32{0, 1, 2, 3} | ~0xff));
  return v;
}

JITQUANT_INLINE void storeBytes(uint8_t* target, I32 v, int count = kLanes) {
  const uint32_t bytes = I32(vqtbl1q_u8(U8(v), U8{0, 4, 8, 12}))[0];
  if (count == kLanes) [[likely]] {
    std::memcpy(target, &bytes, kLanes);
  } else {
    storeTail(target, bytes, count);
  }
}

JITQUANT_INLINE U8 loadPartial(const uint8_t* source, int count) {
  if (count == sizeof(U8)) [[likely]]
    return vld1q_u8(source);
  const uint8x8_t rest = vcreate_u8(loadTail(source + (count & 8), count & 7));
  return count & 8 ? vcombine_u8(vld1_u8(source), rest) : vcombine_u8(rest, vdup_n_u8(0));
}

JITQUANT_INLINE void storePartial(uint8_t* target, U8 v, int count) {
  if (count == sizeof(U8)) [[likely]]
    return vst1q_u8(target, v);
  if (count & 8) {
    vst1_u8(target, vget_low_u8(v));
    v = vextq_u8(v, v, 8);
  }
  storeTail(target + (count & 8), vgetq_lane_u64(vreinterpretq_u64_u8(v), 0), count & 7);
}

JITQUANT_INLINE U8 pickInBlocks(U8 table, U8 order) { return vqtbl1q_u8(table, order); }

// output[i] = table[input[i]] for whole vectors, whose length it returns. The table takes 16 registers, and
// each look-up leaves alone the bytes that lie outside its quarter.
JITQUANT_INLINE int64_t lookUpVectors(const uint8_t* input, const uint8_t* table, uint8_t* output,
                                      int64_t count) {
  const uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + 64);
  const uint8x16x4_t third = vld1q_u8_x4(table + 128), fourth = vld1q_u8_x4(table + 192);
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    const U8 bytes = vld1q_u8(input + i);
    const U8 low = vqtbx4q_u8(vqtbl4q_u8(first, bytes), second, bytes - 64);
    vst1q_u8(output + i, vqtbx4q_u8(vqtbx4q_u8(low, third, bytes - 128), fourth, bytes - 192));
  }
  return i;
}

JITQUANT_INLINE bool anyAbove(U8 a, U8 b) { return vmaxvq_u32(vreinterpretq_u32_u8(vqsubq_u8(a, b))) != 0; }

JITQUANT_INLINE I16 multiplyFraction(I16 a, I16 b) { return vqrdmulhq_s16(a, b); }

// Unlike x86's, these also keep a NaN in the bound, and take -0 to be below +0.
JITQUANT_INLINE F32 atLeast(F32 x, F32 low) { return vmaxq_f32(x, low); }
JITQUANT_INLINE F32 atMost(F32 x, F32 high) { return vminq_f32(x, high); }

JITQUANT_INLINE U8 roundToBytes(F32 a, F32 b, F32 c, F32 d) {
  const int16x8_t low = vqmovn_high_s32(vqmovn_s32(roundToInt(a)), roundToInt(b));
  const int16x8_t high = vqmovn_high_s32(vqmovn_s32(roundToInt(c)), roundToInt(d));
  return vqmovun_high_s16(vqmovun_s16(low), high);
}

JITQUANT_INLINE U8 roundToBytesInBlocks(F32 a, F32 b, F32 c, F32 d) { return roundToBytes(a, b, c, d); }

}  // namespace jitquant::kernels::JITQUANT_SET
