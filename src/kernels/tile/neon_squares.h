// The multiply tile over usmmla, which takes two rows by two columns by eight of the depth.
#pragma once

#include "kernels/tile/neon_dot.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

JITQUANT_INLINE I32 lowHalves(I32 a, I32 b) { return __builtin_shufflevector(a, b, 0, 1, 4, 5); }
JITQUANT_INLINE I32 highHalves(I32 a, I32 b) { return __builtin_shufflevector(a, b, 2, 3, 6, 7); }

// Turns two rows of four columns into two squares of 2 by 2, or back.
template <int kRows, int kVectors>
JITQUANT_INLINE void swapSquares(I32 (&sums)[kRows][kVectors]) {
  JITQUANT_UNROLL for (int r = 0; r < kRows; r += 2) {
    JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const I32 upper = sums[r][v], lower = sums[r + 1][v];
      sums[r][v] = lowHalves(upper, lower);
      sums[r + 1][v] = highHalves(upper, lower);
    }
  }
}

// Each of `pairs` has eight bytes of two rows. A lone step is paired with itself, where the rows are zero.
template <int kSteps, int kRows, int kVectors>
JITQUANT_INLINE void addSquares(I32 (&sums)[kRows][kVectors], const I32 (&pairs)[kRows / 2],
                                const int8_t* weights) {
  JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
    const I32 first = loadColumns(weights, 0, v), second = loadColumns(weights, kSteps - 1, v);
    I32 sides[2];
    asm volatile("zip1 %0.4s, %1.4s, %2.4s" : "=w"(sides[0]) : "w"(first), "w"(second));
    asm volatile("zip2 %0.4s, %1.4s, %2.4s" : "=w"(sides[1]) : "w"(first), "w"(second));
    JITQUANT_UNROLL for (int side = 0; side < 2; ++side) {
      JITQUANT_UNROLL for (int r = 0; r < kRows; r += 2) {
        asm volatile("usmmla %0.4s, %1.16b, %2.16b"
                     : "+w"(sums[r + side][v])
                     : "w"(pairs[r / 2]), "w"(sides[side]));
      }
    }
  }
}

struct Squares : ArmTile<6> {
  static constexpr const char* kName = "squares";

  // The weights of two steps have to be interleaved. Two rows do not repay that, and take dot products.
  template <int kHeight, int kWidth>
  JITQUANT_INLINE static void accumulate(const RowBlock& block, int row, const int8_t* weights,
                                         int64_t blockBytes, const int8_t* upcoming, int64_t fetchStep,
                                         I32 (&sums)[kHeight][kWidth]) {
    if constexpr (kHeight <= 2) {
      Dot<kRows>::accumulate(block, row, weights, blockBytes, upcoming, fetchStep, sums);
    } else {
      const auto add = [&](auto steps, auto loadRow, const int8_t* next) __attribute__((always_inline)) {
        I32 pairs[kHeight / 2];
        JITQUANT_UNROLL for (int r = 0; r < kHeight; r += 2) pairs[r / 2] =
            lowHalves(loadRow(r), loadRow(r + 1));
        addSquares<steps>(sums, pairs, next);
      };
      swapSquares(sums);
      walkDepth<2, kHeight, kHeight == kRows>(block, row, weights, upcoming, fetchStep, add);
      swapSquares(sums);
    }
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
