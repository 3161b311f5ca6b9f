// The multiply tile over dot products by element: one load of 16 bytes serves a row for four steps.
#pragma once

#include "kernels/tile/neon_depth.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

template <int kLane>
JITQUANT_INLINE void dotByElement(I32& sum, I32 columns, I32 row) {
  if constexpr (kDotOffset == 0) {
    asm volatile("sudot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(columns), "w"(row), "i"(kLane));
  } else {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(columns), "w"(row), "i"(kLane));
  }
}

// A vector of columns is loaded a whole step ahead, since the small cores run in order.
template <int kSteps, int kStep = 0, int kRows, int kVectors>
JITQUANT_INLINE void addSteps(I32 (&sums)[kRows][kVectors], const I32 (&rows)[kRows],
                              I32 (&columns)[kVectors], const int8_t* weights) {
  JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) dotByElement<kStep>(sums[r][v], columns[v], rows[r]);
    if constexpr (kStep + 1 < kSteps) columns[v] = loadColumns(weights, kStep + 1, v);
  }
  if constexpr (kStep + 1 < kSteps) addSteps<kSteps, kStep + 1>(sums, rows, columns, weights);
}

template <int kRows>
struct Dot : ArmTile<kRows> {
  static constexpr const char* kName = "dot";

  template <int kHeight, int kWidth>
  JITQUANT_INLINE static void accumulate(const RowBlock& block, int row, const int8_t* weights,
                                         int64_t /*blockBytes*/, const int8_t* upcoming, int64_t fetchStep,
                                         I32 (&sums)[kHeight][kWidth]) {
    const auto add = [&](auto steps, auto loadRow, const int8_t* next) __attribute__((always_inline)) {
      I32 rows[kHeight], columns[kWidth];
      JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) rows[r] = loadRow(r);
      JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) columns[v] = loadColumns(next, 0, v);
      addSteps<steps>(sums, rows, columns, next);
    };
    walkDepth<kLanes, kHeight, kHeight == kRows>(block, row, weights, upcoming, fetchStep, add);
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
