// Standard C++ for any CPU, and the statement of what every other set's header provides.
#pragma once

#include <cstdint>
#include <cstring>

// For functions that work lane by lane. Inlined into unrolled tiles, they would be a sixth of the runtime.
#define JITQUANT_LANEWISE [[gnu::noinline]] inline

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr int kLanes = 4;  // of 32 bits
inline constexpr int kRegisters = 16;
using F32 [[gnu::vector_size(4 * kLanes)]] = float;
using I32 [[gnu::vector_size(4 * kLanes)]] = int32_t;
using I16 [[gnu::vector_size(4 * kLanes)]] = int16_t;
using U8 [[gnu::vector_size(4 * kLanes)]] = uint8_t;

// a * b + c, rounded once.
JITQUANT_LANEWISE F32 fma(F32 a, F32 b, F32 c) {
  for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

// To nearest, ties to even. Lanes must be in the range of int32.
JITQUANT_LANEWISE I32 roundToInt(F32 v) {
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_rintf(v[i]);
  return __builtin_convertvector(v, I32);
}

// The first `count` elements, at most kLanes; memory past them is not touched, and lanes past them
// read as zero.
JITQUANT_LANEWISE F32 loadFloats(const float* source, int count) {
  F32 v{};
  for (int i = 0; i < count; ++i) v[i] = source[i];
  return v;
}

// kLanes fp16 values, widened exactly.
JITQUANT_INLINE F32 loadHalves(const uint16_t* source) {
  const I32 bits{source[0], source[1], source[2], source[3]};
  const I32 magnitude = bits & 0x7fff;
  const I32 subnormal = I32(__builtin_convertvector(magnitude, F32) * 0x1p-24F);
  const I32 normal = (magnitude << 13) + (112 << 23);
  const I32 finite = magnitude < 0x400 ? subnormal : normal;
  return F32((magnitude < 0x7c00 ? finite : normal | 0x7f800000) | (bits >> 15 << 31));
}

JITQUANT_LANEWISE void storeFloats(float* target, F32 v, int count) {
  for (int i = 0; i < count; ++i) target[i] = v[i];
}

JITQUANT_LANEWISE I32 loadBytes(const uint8_t* source, int count = kLanes) {
  I32 v{};
  for (int i = 0; i < kLanes; ++i) v[i] = i < count ? source[i] : 0;
  return v;
}

// Lanes must be in [0, 255].
JITQUANT_LANEWISE void storeBytes(uint8_t* target, I32 v, int count = kLanes) {
  for (int i = 0; i < count; ++i) target[i] = static_cast<uint8_t>(v[i]);
}

// The first `count` bytes, at most a register's; as with loadFloats.
JITQUANT_INLINE U8 loadPartial(const uint8_t* source, int count) {
  U8 v{};
  std::memcpy(&v, source, count);
  return v;
}

JITQUANT_INLINE void storePartial(uint8_t* target, U8 v, int count) { std::memcpy(target, &v, count); }

// Byte i is the byte of `table` at place order[i], below 16, among the same 16 bytes as i.
JITQUANT_LANEWISE U8 pickInBlocks(U8 table, U8 order) {
  for (int i = 0; i < 16; ++i) order[i] = table[order[i]];
  return order;
}

// Whether some byte of `a` is greater than that of `b`.
JITQUANT_INLINE bool anyAbove(U8 a, U8 b) {
  const I32 above = I32(a > b);
  return (above[0] | above[1] | above[2] | above[3]) != 0;
}

// a * b / 2^15, rounded to nearest with ties upward. `b` must not be negative.
JITQUANT_LANEWISE I16 multiplyFraction(I16 a, I16 b) {
  for (int i = 0; i < 2 * kLanes; ++i) a[i] = static_cast<int16_t>((a[i] * b[i] + (1 << 14)) >> 15);
  return a;
}

// A NaN in `x` stays.
JITQUANT_INLINE F32 atLeast(F32 x, F32 low) { return x < low ? low : x; }
JITQUANT_INLINE F32 atMost(F32 x, F32 high) { return x > high ? high : x; }

// Rounds as roundToInt does, saturates to [0, 255] and concatenates. Lanes must be below 2^31.
JITQUANT_LANEWISE U8 roundToBytes(F32 a, F32 b, F32 c, F32 d) {
  const F32 parts[] = {a, b, c, d};
  uint8_t bytes[sizeof(U8)];
  for (int i = 0; i < 4; ++i) {
    const F32 positive = parts[i] > 0 ? parts[i] : F32{};
    storeBytes(bytes + i * kLanes, roundToInt(atMost(positive, 255 - F32{})));
  }
  return loadPartial(bytes, sizeof bytes);
}

// The same within each 16 bytes: they hold four lanes of a, then of b, of c and of d.
JITQUANT_INLINE U8 roundToBytesInBlocks(F32 a, F32 b, F32 c, F32 d) { return roundToBytes(a, b, c, d); }

// Adds to each lane the exact dot product of its four unsigned bytes in `a` and signed bytes in `b`. A set on
// which this is costly may also offer products of 16-bit pairs, as avx2.h does.
JITQUANT_INLINE I32 dot4(I32 sum, I32 a, I32 b) {
  // Each product fits 16 bits, which more CPUs can multiply as vectors than 32.
  const I32 even = I32((I16(a) & 0xff) * (I16(b) << 8 >> 8));
  const I32 odd = I32((I16(a) >> 8 & 0xff) * (I16(b) >> 8));
  return sum + (even << 16 >> 16) + (even >> 16) + (odd << 16 >> 16) + (odd >> 16);
}

}  // namespace jitquant::kernels::JITQUANT_SET
