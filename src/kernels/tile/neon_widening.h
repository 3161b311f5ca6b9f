// The multiply tile of Armv8.0: widening multiplies of bytes, added in pairs into the sums.
#pragma once

#include "kernels/tile/neon_depth.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

template <int kPair>
JITQUANT_INLINE I16 broadcastPair(I32 row) {
  I16 v;
  asm volatile("dup %0.8h, %1.h[%2]" : "=w"(v) : "w"(row), "i"(kPair));
  return v;
}

// Multiplies the pair of bytes kPair of each row by `pairs`, which have that pair for eight columns each.
template <int kPair, int kRows, int kVectors>
JITQUANT_INLINE void addPair(I32 (&sums)[kRows][kVectors], const I32 (&rows)[kRows], const I16 (&pairs)[2]) {
  I16 next = broadcastPair<kPair>(rows[0]);
  JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
    I16 products[kVectors];
    JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (v % 2 == 0) {
        asm volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(products[v]) : "w"(pairs[v / 2]), "w"(next));
      } else {
        asm volatile("smull2 %0.8h, %1.16b, %2.16b" : "=w"(products[v]) : "w"(pairs[v / 2]), "w"(next));
      }
    }
    if (r + 1 < kRows) next = broadcastPair<kPair>(rows[r + 1]);
    JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      asm volatile("sadalp %0.4s, %1.8h" : "+w"(sums[r][v]) : "w"(products[v]));
    }
  }
}

template <int kSteps, int kStep = 0, int kRows, int kVectors>
JITQUANT_INLINE void addSteps(I32 (&sums)[kRows][kVectors], const I32 (&rows)[kRows], const int8_t* weights) {
  I16 first[2], second[2];
  JITQUANT_UNROLL for (int i = 0; i < 2; ++i) {
    const I16 left = I16(loadColumns(weights, kStep, 2 * i)),
              right = I16(loadColumns(weights, kStep, 2 * i + 1));
    // clang would make these one ld2, whose pairs of registers cost it copies.
    asm volatile("uzp1 %0.8h, %1.8h, %2.8h" : "=w"(first[i]) : "w"(left), "w"(right));
    asm volatile("uzp2 %0.8h, %1.8h, %2.8h" : "=w"(second[i]) : "w"(left), "w"(right));
  }
  addPair<2 * kStep>(sums, rows, first);
  addPair<2 * kStep + 1>(sums, rows, second);
  if constexpr (kStep + 1 < kSteps) addSteps<kSteps, kStep + 1>(sums, rows, weights);
}

struct Widening : ArmTile<4> {
  static constexpr const char* kName = "widening";

  template <int kHeight, int kWidth>
  JITQUANT_INLINE static void accumulate(const RowBlock& block, int row, const int8_t* weights,
                                         int64_t /*blockBytes*/, const int8_t* upcoming, int64_t fetchStep,
                                         I32 (&sums)[kHeight][kWidth]) {
    const auto add = [&](auto steps, auto loadRow, const int8_t* next) __attribute__((always_inline)) {
      I32 rows[kHeight];
      JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) rows[r] = loadRow(r);
      addSteps<steps>(sums, rows, next);
    };
    walkDepth<2, kHeight, kHeight == kRows>(block, row, weights, upcoming, fetchStep, add);
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
