// The multiply tile of kernels/paired_steps.h. It is in no list, since it serves only some calls of a weight.
#pragma once

#include "kernels/tile/paired_rows.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

struct Paired {
  static constexpr int kRows = kPairedRows, kVectors = 4;
  static constexpr int32_t kActivationOffset = 0;
  static constexpr int64_t kGroupDepth = PairedRows::kGroupDepth, kStepBytes = kBlockColumns * kDepthStep;
  static constexpr uint8_t kShift = PairedRows::kShift;

  static constexpr int tallest(int /*vectors*/) { return kRows; }

  // What a row of zeros would get from the multiplies and from its own term.
  static I32 columnTerms(const int8_t* weights, int64_t depth) {
    I32 terms{};
    for (int64_t k = 0; k + kGroupDepth <= depth; k += kGroupDepth, weights += 3 * kStepBytes) {
      terms = dot4(terms + kDepthStep * kShift * kShift, I32(load<U8>(weights + kStepBytes) + kShift),
                   I32(load<U8>(weights) - kShift));
    }
    return terms;
  }

  template <int kHeight, int kWidth>
  JITQUANT_INLINE static void accumulate(const PackedMatrix& matrix, int64_t column, const RowBlock& block,
                                         int row, const int8_t* weights, int64_t blockBytes,
                                         const int8_t* upcoming, int64_t fetchStep,
                                         I32 (&sums)[kHeight][kWidth]) {
    const int64_t depth = block.segmentDepth;
    const uint8_t* starts[kHeight];
    JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) {
      starts[r] = block.starts[row + r];
      const auto trailer = load<PairedRows::Trailer>(starts[r] + depth);
      JITQUANT_UNROLL for (int64_t v = 0; v < kWidth; ++v) sums[r][v] -=
          load<I32>(matrix.pairTerms + column + v * kLanes) + trailer.term;
      for (const PairedRows::WideStep* wide = trailer.firstWide; wide != trailer.lastWide; ++wide) {
        const int8_t* step = weights + wide->position * kBlockColumns;
        JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v)
            addProducts(sums[r][v], splat(wide->eighthBits), load<I32>(step + v * blockBytes));
      }
    }
    const auto loadStep = [&](I32(&columns)[kWidth]) __attribute__((always_inline)) {
      JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) {
        columns[v] = load<I32>(weights + v * blockBytes);
        asm("" : "+v"(columns[v]));  // or each add would load it anew
      }
      if constexpr (kHeight == kRows && kWidth == kVectors) {
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += fetchStep;
      }
      weights += kStepBytes;
    };
    const auto addPlainStep = [&](int64_t k) __attribute__((always_inline)) {
      I32 columns[kWidth];
      loadStep(columns);
      JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) {
        const I32 quad = broadcastQuad(starts[r] + k);
        JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) addProducts(sums[r][v], quad, columns[v]);
      }
    };
    int64_t k = 0;
    for (; k <= depth - kGroupDepth; k += kGroupDepth) {
      I32 first[kWidth], second[kWidth];
      loadStep(first);
      loadStep(second);
      JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) {
        const U8 a0 = U8(broadcastQuad(starts[r] + k)), a1 = U8(broadcastQuad(starts[r] + k + kDepthStep));
        JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v)
            addProducts(sums[r][v], I32(a0 + U8(second[v])), I32(a1 + U8(first[v])));
      }
      addPlainStep(k + 2 * kDepthStep);
      keepInRegister(k);
      keepInRegister(weights);
    }
    for (; k != depth; k += kDepthStep) addPlainStep(k);
  }

 private:
  // Volatile, so that the compiler does not start more adds than it has registers for.
  JITQUANT_INLINE static void addProducts(I32& sum, I32 unsignedBytes, I32 signedBytes) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsignedBytes), "v"(signedBytes));
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
