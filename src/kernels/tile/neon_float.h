// Four steps of the float tile, by element: one load serves a row for all of them. As in neon_depth.h, the
// assembly fixes the order.
#pragma once

#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

template <int kVectors>
JITQUANT_INLINE void loadStep(const float* source, F32 (&columns)[kVectors]) {
  JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load<F32>(source + v * kLanes);
}

template <int kVectors>
JITQUANT_INLINE void loadStep(const uint16_t* source, F32 (&columns)[kVectors]) {
  static_assert(kVectors % 2 == 0);
  JITQUANT_UNROLL for (int v = 0; v < kVectors; v += 2) {
    const float16x8_t halves = vreinterpretq_f16_u16(vld1q_u16(source + v * kLanes));
    columns[v] = vcvt_f32_f16(vget_low_f16(halves));
    columns[v + 1] = vcvt_high_f32_f16(halves);
  }
}

template <int kStep, int kRows, int kVectors, class T>
JITQUANT_INLINE void addFloatSteps(const F32 (&rows)[kRows], const T* b, int64_t bStride,
                                   F32 (&sums)[kRows][kVectors]) {
  F32 columns[kVectors];
  loadStep(b, columns);
  JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      asm volatile("fmla %0.4s, %1.4s, %2.s[%3]"
                   : "+w"(sums[r][v])
                   : "w"(columns[v]), "w"(rows[r]), "i"(kStep));
    }
  }
  if constexpr (kStep + 1 < kLanes) addFloatSteps<kStep + 1>(rows, b + bStride, bStride, sums);
}

template <int kRows, int kVectors, class T>
JITQUANT_INLINE void addFourSteps(const float* a, int64_t aStride, const T* b, int64_t bStride,
                                  F32 (&sums)[kRows][kVectors]) {
  F32 rows[kRows];
  JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = load<F32>(a + r * aStride);
  addFloatSteps<0>(rows, b, bStride, sums);
}

}  // namespace jitquant::kernels::JITQUANT_SET::tile
