// The float multiply tile, for fp16 weights and for attention.
#pragma once

#include <type_traits>

#include "kernels/packed_matrix.h"
#include "kernels/vec/vec.h"

#ifdef __aarch64__
#include "kernels/tile/neon_float.h"
#endif

namespace jitquant::kernels::JITQUANT_SET {

#ifdef __aarch64__
inline constexpr int kFloatTileRows = 5;  // each takes a register beside its sums
#else
inline constexpr int kFloatTileRows = 6;
#endif
inline constexpr int kFloatTileVectors = kRegisters / 8;
inline constexpr int kFloatTileColumns = kFloatTileVectors * kLanes;

// Calls body(std::integral_constant<int, count>) for a count in [1, kMax].
template <int kMax, class Body>
JITQUANT_INLINE void withCount(int64_t count, Body body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return withCount<kMax - 1>(count, body);
  }
  body(std::integral_constant<int, kMax>{});
}

// The height of the next tile. The last two tiles share their rows evenly, since a tile of one or two
// rows cannot keep the multipliers busy.
JITQUANT_INLINE int nextTileRows(int64_t rowsLeft, int tallest) {
  if (rowsLeft <= tallest) return static_cast<int>(rowsLeft);
  return rowsLeft >= 2L * tallest ? tallest : static_cast<int>((rowsLeft + 1) / 2);
}

JITQUANT_INLINE F32 loadWidened(const float* source) { return load<F32>(source); }
JITQUANT_INLINE F32 loadWidened(const uint16_t* source) { return loadHalves(source); }

// product = a b. Every sum runs in the order of the depth, so it does not depend on the tile's shape.
// Each step of an fp16 `b` prefetches `prefetchStep` further bytes from `prefetch`.
template <int kRows, int kVectors, class T>
[[gnu::noinline]] void multiplyFloatTile(const float* a, int64_t aStride, const T* b, int64_t bStride,
                                         int64_t depth, float* product, int64_t productStride,
                                         const char* prefetch = nullptr, int64_t prefetchStep = 0) {
  F32 sums[kRows][kVectors] = {};
  int64_t k = 0;
#ifdef __aarch64__
  for (; k + kLanes <= depth; k += kLanes, b += kLanes * bStride, prefetch += kLanes * prefetchStep) {
    if constexpr (std::is_same_v<T, uint16_t>) __builtin_prefetch(prefetch, 0, 2);
    tile::addFourSteps(a + k, aStride, b, bStride, sums);
  }
#endif
  for (; k < depth; ++k, b += bStride) {
    if constexpr (std::is_same_v<T, uint16_t>) {
      __builtin_prefetch(prefetch, 0, 2);
      if constexpr (kVectors * kLanes * sizeof(T) > 64) __builtin_prefetch(prefetch + 64, 0, 2);
      prefetch += prefetchStep;
    }
    F32 columns[kVectors];
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) columns[v] = loadWidened(b + v * kLanes);
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      const F32 x = splat(a[r * aStride + k]);
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(x, columns[v], sums[r][v]);
    }
  }
  JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v)
        store(product + r * productStride + v * kLanes, sums[r][v]);
  }
}

}  // namespace jitquant::kernels::JITQUANT_SET
