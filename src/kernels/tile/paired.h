// The multiply tile of kernels/linear_pairs.h. It reads rows that `prepareRow` has written.
#pragma once

#include "kernels/linear_pairs.h"
#include "kernels/simd/float_math.h"
#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

struct Paired {
  static constexpr int kRows = kPairedRows, kVectors = 4;
  static constexpr int32_t kActivationOffset = 0;
  static constexpr int64_t kGroupDepth = 3 * kDepthStep, kStepBytes = kBlockColumns * kDepthStep;
  static constexpr uint8_t kShift = 64;

  static constexpr int tallest(int /*vectors*/) { return kRows; }

  // Copies a row with its pairs shifted, and puts its term after it. Gives all bits that its levels have.
  static U8 prepareRow(const uint8_t* levels, int64_t depth, uint8_t* target) {
    constexpr int64_t kPeriod = 3 * sizeof(U8);
    const int64_t pairedDepth = depth / kGroupDepth * kGroupDepth;
    I32 terms[3] = {};
    U8 bits{};
    // Vector `phase` of a period, of which `paired` bytes come before the plain steps that end the row.
    const auto add = [&](int64_t k, int phase, U8 bytes, U8 next, int paired) __attribute__((always_inline)) {
      const I32 steps = laneIndices(Lanes{});
      const I32 places = steps * int{kDepthStep} < paired ? (steps + phase * kLanes) % 3 : splat(2);
      const U8 shifted = bytes + (U8(places == 0) & kShift) - (U8(places == 1) & kShift);
      store(target + k, shifted);
      terms[phase] = dot4(terms[phase], I32(shifted) & (places == 0), I32(next - kShift));
      bits |= bytes;
    };
    int64_t k = 0;
    for (; k + kPeriod <= depth; k += kPeriod) {
      JITQUANT_UNROLL for (int phase = 0; phase < 3; ++phase) {
        const int64_t i = k + phase * int64_t{sizeof(U8)};
        // The last step of a period is a plain one, so nothing past it is needed.
        const U8 next = loadPartial(levels + i + kDepthStep, sizeof(U8) - (phase == 2 ? kDepthStep : 0));
        add(i, phase, load<U8>(levels + i), next, sizeof(U8));
      }
    }
    JITQUANT_UNROLL for (int phase = 0; phase < 3; ++phase, k += sizeof(U8)) {
      if (k >= depth) break;
      add(k, phase, loadPartial(levels + k, stepCount(depth - k, sizeof(U8))),
          loadPartial(levels + k + kDepthStep, stepCount(depth - k - kDepthStep, sizeof(U8))),
          stepCount(pairedDepth - k, sizeof(U8)));
    }
    store(target + depth, sumOfLanes(terms[0] + terms[1] + terms[2]));
    return bits;
  }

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
      JITQUANT_UNROLL for (int64_t v = 0; v < kWidth; ++v) sums[r][v] -=
          load<I32>(matrix.pairTerms + column + v * kLanes) + broadcastQuad(starts[r] + depth);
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
