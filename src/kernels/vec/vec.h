// The vector layer, for the sources in kernels/simd.
//
// F32, I32, I16 and U8 are compiler vector types of one register each, so arithmetic, comparisons and
// `mask ? a : b` are written as operators. The header of each instruction set adds what operators
// cannot say; portable.h documents that contract. Everything lives in a namespace named after the
// set, so code built with different flags cannot be merged by the linker. For the same reason
// kernels do not instantiate standard containers or algorithms.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/isa.h"

#define JITQUANT_INLINE [[gnu::always_inline]] inline
// For loops over arrays of vectors, which stay in registers only if every index is a constant.
#ifdef __clang__
#define JITQUANT_UNROLL _Pragma("unroll")
#else
#define JITQUANT_UNROLL _Pragma("GCC unroll 16")
#endif

// clang-format off
// The header in `folder` that is named after the set being compiled.
#define JITQUANT_SET_HEADER(folder) JITQUANT_EXPAND_AND_QUOTE(folder/JITQUANT_SET.h)
#define JITQUANT_EXPAND_AND_QUOTE(path) JITQUANT_QUOTE(path)
#define JITQUANT_QUOTE(path) #path

#include JITQUANT_SET_HEADER(kernels/vec)
// clang-format on

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr Isa kIsa = Isa::JITQUANT_SET;

// The widest vector that every set can shuffle bytes across.
using Bytes16 [[gnu::vector_size(16)]] = uint8_t;

// Not memcpy, which g++ 12 treats as a move of one huge integer and then tends to spill.
template <class Vector>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Vector value;
};

// Hides a value's origin, so that the compiler keeps it as the one counter that it is.
template <class T>
JITQUANT_INLINE void keepInRegister(T& value) {
  asm("" : "+r"(value));
}

template <class Vector, class T>
JITQUANT_INLINE Vector load(const T* source) {
  return reinterpret_cast<const Unaligned<Vector>*>(source)->value;
}

template <class Vector, class T>
JITQUANT_INLINE void store(T* target, Vector v) {
  reinterpret_cast<Unaligned<Vector>*>(target)->value = v;
}

JITQUANT_INLINE F32 splat(float x) { return x - F32{}; }
JITQUANT_INLINE I32 splat(int32_t x) { return x - I32{}; }
JITQUANT_INLINE F32 toFloat(I32 v) { return __builtin_convertvector(v, F32); }

// For scalars and vectors alike. A NaN in `x` stays.
template <class T>
JITQUANT_INLINE T atLeast(T x, T low) {
  return x < low ? low : x;
}

template <class T>
JITQUANT_INLINE T atMost(T x, T high) {
  return x > high ? high : x;
}

// Byte i is bytes[order[i]]. Indices must be below 16.
JITQUANT_INLINE Bytes16 pickBytes(Bytes16 bytes, Bytes16 order) {
#if __has_builtin(__builtin_shuffle)
  return __builtin_shuffle(bytes, order);
#else
  U8 table{}, places{};
  store(&table, bytes);
  store(&places, order);
  const U8 picked = pickInBlocks(table, places);
  return load<Bytes16>(&picked);
#endif
}

// offsetDot4 is dot4 with kDotOffset taken off each byte of `a`. It is the cheaper of the two on a set
// whose bytes must both be signed, which defines JITQUANT_SIGNED_DOT and signedDot4 in place of dot4.
#ifdef JITQUANT_SIGNED_DOT
inline constexpr int32_t kDotOffset = 128;
JITQUANT_INLINE I32 offsetDot4(I32 sum, I32 a, I32 b) { return signedDot4(sum, I32(U8(a) ^ 0x80), b); }
JITQUANT_INLINE I32 dot4(I32 sum, I32 a, I32 b) {
  return offsetDot4(sum - offsetDot4(I32{}, I32{}, b), a, b);
}
#else
inline constexpr int32_t kDotOffset = 0;
JITQUANT_INLINE I32 offsetDot4(I32 sum, I32 a, I32 b) { return dot4(sum, a, b); }
#endif

// How many of `remaining` elements fit in a step of `size`.
JITQUANT_INLINE int stepCount(int64_t remaining, int size) {
  return static_cast<int>(atMost<int64_t>(remaining, size));
}

}  // namespace jitquant::kernels::JITQUANT_SET
