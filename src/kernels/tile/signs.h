// The multiply tile for AVX2, exact at full range in four instructions for 32 products.
//
// vpmaddubsw saturates at 16 bits, which a pair of products avoids if its unsigned bytes are at most 128.
// So activations are centred, s = a - 128, and give their sign to the weight: s * w is |s| * w, or where s
// is negative, |s| * ~w + |s|. The last term is the same for every column, and ~ cannot overflow as - can.
#pragma once

#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

// A stretch of one row's depth.
struct SplitRow {
  static constexpr int kDepth = 1024;

  alignas(U8) uint8_t magnitudes[kDepth + sizeof(U8)];
  uint8_t signs[kDepth + sizeof(U8)];  // all ones where s is negative
  int32_t negativeSum;                 // of |s|
};

template <int kRows>
[[gnu::noinline]] void splitRows(const RowBlock& block, int row, int64_t begin, int depth, SplitRow* rows) {
  constexpr int kStep = sizeof(U8);
  const __m256i zero = _mm256_setzero_si256();
  __m256i negativeSums[kRows] = {};
  forEachRun(block, begin, depth, [&](int64_t source, int target, int length) __attribute__((always_inline)) {
    const auto split = [&](int i, auto centred) __attribute__((always_inline)) {
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto s = __m256i(centred(block.starts[row + r] + source + i));
        const __m256i magnitudes = _mm256_abs_epi8(s), signs = _mm256_cmpgt_epi8(zero, s);
        store(rows[r].magnitudes + target + i, U8(magnitudes));
        store(rows[r].signs + target + i, U8(signs));
        negativeSums[r] += _mm256_sad_epu8(magnitudes & signs, zero);
      }
    };
    int i = 0;
    for (; i + kStep <= length; i += kStep) split(i, [](const uint8_t* a) { return load<U8>(a) ^ 0x80; });
    if (i == length) return;
    const __m256i lanes = firstLanes((length - i) >> 2);
    split(i, [&](const uint8_t* a) {
      return U8(_mm256_maskload_epi32(reinterpret_cast<const int*>(a), lanes)) ^ (U8(lanes) & 0x80);
    });
  });
  JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
    const __m128i pair =
        _mm256_castsi256_si128(negativeSums[r]) + _mm256_extracti128_si256(negativeSums[r], 1);
    rows[r].negativeSum = _mm_cvtsi128_si32(pair + _mm_unpackhi_epi64(pair, pair));
  }
}

struct Signs {
  static constexpr const char* kName = "signs";
  static constexpr int kRows = 3, kVectors = 4;
  static constexpr int32_t kActivationOffset = 128;

  static bool suits(const PackedWeights& /*weights*/) { return true; }
  static constexpr int tallest(int vectors) { return vectors < kVectors ? 4 : kRows; }

  template <int kHeight, int kWidth>
  JITQUANT_INLINE static void accumulate(const RowBlock& block, int row, const int8_t* weights,
                                         int64_t blockBytes, const int8_t* upcoming, int64_t fetchStep,
                                         I32 (&sums)[kHeight][kWidth]) {
    constexpr int kVectorsPerBlock = kBlockColumns / kLanes;
    const int64_t wholeDepth = block.segments * block.segmentDepth;
    int64_t begin = 0;
    do {
      const int64_t depth = stepCount(wholeDepth - begin, SplitRow::kDepth);
      SplitRow rows[kHeight];
      splitRows<kHeight>(block, row, begin, static_cast<int>(depth), rows);
      JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) {
        JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) sums[r][v] += rows[r].negativeSum;
      }
      const I16 ones = 1 - I16{};
      const int8_t* blocks[] = {weights, weights + (kWidth > kVectorsPerBlock ? blockBytes : 0)};
      int64_t k = 0;
      do {
        if constexpr (kHeight == kRows) {
          __builtin_prefetch(upcoming, 0, 2);
          __builtin_prefetch(upcoming + kCacheLine, 0, 2);
          upcoming += fetchStep;
        }
        JITQUANT_UNROLL for (int r = 0; r < kHeight; ++r) {
          const I32 magnitudes = broadcastQuad(rows[r].magnitudes + k),
                    signs = broadcastQuad(rows[r].signs + k);
          JITQUANT_UNROLL for (int v = 0; v < kWidth; ++v) {
            const auto* columns = reinterpret_cast<const Unaligned<I32>*>(blocks[v / kVectorsPerBlock]);
            // Assembly, because the tile needs every register, and so must read its weights anew for each
            // row.
            I32 products;
            asm volatile(
                "vpxor %[columns], %[signs], %[products]\n\t"
                "vpmaddubsw %[products], %[magnitudes], %[products]\n\t"
                "vpmaddwd %[ones], %[products], %[products]\n\t"
                "vpaddd %[products], %[sum], %[sum]"
                : [sum] "+x"(sums[r][v]), [products] "=&x"(products)
                : [columns] "m"(columns[v % kVectorsPerBlock]), [signs] "x"(signs),
                  [magnitudes] "x"(magnitudes), [ones] "x"(ones));
          }
        }
        JITQUANT_UNROLL for (const int8_t*& next : blocks) {
          next += kBlockColumns * kDepthStep;
          keepInRegister(next);
        }
        k += kDepthStep;
      } while (k != depth);
      weights = blocks[0];
      begin += depth;
    } while (begin != wholeDepth);
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
