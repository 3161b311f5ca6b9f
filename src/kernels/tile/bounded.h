// The multiply tiles of AVX2 for weights that were rounded within a bound.
//
// vpmaddubsw sums two products in 16 bits, and widening those takes a second multiply. Here up to four steps
// share one 16-bit sum, and so one widening. That is exact for any activations if the positive weights of
// each such sum total at most kSumBound, and the negative ones too. The groups of steps start anew in each
// segment.
#pragma once

#include "kernels/tile/row_block.h"
#include "kernels/tile_choice.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

// The inner loop of all of them, so that they share one copy of every store.
struct SharedSums {
  static constexpr int kRows = 4, kVectors = 2;
  static constexpr int32_t kActivationOffset = 0;

  static constexpr int tallest(int vectors) { return vectors > kVectors ? 2 : kRows; }

  template <int kHeight, int kWidth>
  JITQUANT_INLINE static void accumulate(const PackedMatrix& matrix, int64_t /*column*/,
                                         const RowBlock& block, int row, const int8_t* weights,
                                         int64_t blockBytes, const int8_t* upcoming, int64_t fetchStep,
                                         I32 (&sums)[kHeight][kWidth]) {
    const uint8_t* starts[kHeight];
    JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) starts[r] = block.starts[row + r];
    const int64_t* segment = block.segmentOffsets;
    const int64_t* lastSegment = segment + block.segments;
    skipZeros<kHeight>(block, row, segment, lastSegment, weights);
    const I16 ones = 1 - I16{};
    const int sharedSteps = matrix.tile->sharedSteps;
    do {
      int64_t k = *segment;
      const int64_t end = k + block.segmentDepth;
      const auto addGroups = [&]<int kSteps>() __attribute__((always_inline)) {
        if (sharedSteps < kSteps) return;
        for (const int64_t last = end - kSteps * kDepthStep; k <= last; k += kSteps * kDepthStep) {
          if constexpr (kHeight == kRows) {
            __builtin_prefetch(upcoming, 0, 2);
            upcoming += kSteps * fetchStep;
          }
          addGroup<kSteps>(starts, k, weights, blockBytes, ones, sums);
          weights += kSteps * kStepBytes;
          keepInRegister(k);
          keepInRegister(weights);
        }
      };
      addGroups.template operator()<4>();
      addGroups.template operator()<2>();
      addGroups.template operator()<1>();
    } while (++segment != lastSegment);
  }

 protected:
  static constexpr int64_t kStepBytes = kBlockColumns * kDepthStep;

 private:
  // Assembly, because the tile needs every register, and so must read most weights anew for each row.
  template <int kSteps, int kHeight, int kWidth>
  JITQUANT_INLINE static void addGroup(const uint8_t* const (&starts)[kHeight], int64_t k,
                                       const int8_t* weights, int64_t blockBytes, I16 ones,
                                       I32 (&sums)[kHeight][kWidth]) {
    constexpr int kVectorsPerBlock = kBlockColumns / kLanes;
    const auto columns = [&](int step, int v) __attribute__((always_inline)) -> const Unaligned<I32>& {
      const int8_t* line = weights + v / kVectorsPerBlock * blockBytes + step * kStepBytes;
      return reinterpret_cast<const Unaligned<I32>*>(line)[v % kVectorsPerBlock];
    };
    constexpr bool kHoldsFirst = kWidth <= kVectors;
    I32 first[kWidth];
    if constexpr (kHoldsFirst) {
      JITQUANT_UNROLL for (int v = 0; v < kWidth;
                           ++v) asm volatile("vmovdqu %1, %0" : "=x"(first[v]) : "m"(columns(0, v)));
    }
    JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) {
      I16 narrow[kWidth];
      JITQUANT_UNROLL for (int step = 0; step < kSteps; ++step) {
        I32 quad;
        const auto* bytes = reinterpret_cast<const Unaligned<int32_t>*>(starts[r] + k) + step;
        asm volatile("vbroadcastss %1, %0" : "=x"(quad) : "m"(*bytes));
        JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) {
          I16 products;
          if (kHoldsFirst && step == 0) {
            asm volatile("vpmaddubsw %2, %1, %0" : "=x"(products) : "x"(quad), "x"(first[v]));
          } else {
            asm volatile("vpmaddubsw %2, %1, %0" : "=x"(products) : "x"(quad), "m"(columns(step, v)));
          }
          if (step == 0) {
            narrow[v] = products;
          } else {
            asm volatile("vpaddw %1, %0, %0" : "+x"(narrow[v]) : "x"(products));
          }
        }
      }
      JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) {
        asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sums[r][v]), "+x"(narrow[v])
                     : "x"(ones));
      }
    }
  }
};

template <int kSteps>
struct Bounded : SharedSums {
  using Runner = SharedSums;
  static constexpr const char* kName = kSteps == 4 ? "bounded4" : kSteps == 2 ? "bounded2" : "bounded1";
  static constexpr int kSharedSteps = kSteps;

  static bool suits(const PackedWeights& weights) {
    const int64_t segmentSteps = weights.segmentDepth / kDepthStep;
    const int8_t* end = weights.bytes + roundUp(weights.columns, kBlockColumns) * weights.depth;
    for (const int8_t* segment = weights.bytes; segment != end; segment += segmentSteps * kStepBytes) {
      for (int64_t step = 0; step < segmentSteps; step += kSteps) {
        const int8_t* group = segment + step * kStepBytes;
        const int count = stepCount(segmentSteps - step, kSteps);
        if (!isBounded(group, count) || !isBounded(group + sizeof(U8), count)) return false;
      }
    }
    return true;
  }

 private:
  static bool isBounded(const int8_t* columns, int steps) {
    const __m256i ones = _mm256_set1_epi8(1), zero = _mm256_setzero_si256();
    I16 positive{}, negative{};
    for (int step = 0; step < steps; ++step, columns += kStepBytes) {
      const auto bytes = __m256i(load<U8>(columns));
      positive += I16(_mm256_maddubs_epi16(ones, _mm256_max_epi8(bytes, zero)));
      negative -= I16(_mm256_maddubs_epi16(ones, _mm256_min_epi8(bytes, zero)));
    }
    return _mm256_movemask_epi8(__m256i(atLeast(positive, negative) > kSumBound)) == 0;
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
