// What the Arm tiles share. A panel is one block of columns, so its weights are a single stream.
//
// The tiles' multiplies are volatile assembly, which keeps them in the order written. Left to themselves,
// compilers hoist the loads of a whole pass, and then spill or copy the sums.
#pragma once

#include <type_traits>

#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

inline constexpr int64_t kStepBytes = kBlockColumns * kDepthStep;

// The members of a tile, but for its name and its inner loop.
template <int kTileRows>
struct ArmTile {
  static constexpr int kRows = kTileRows, kVectors = kBlockColumns / kLanes;
  static constexpr int32_t kActivationOffset = kDotOffset;

  static bool suits(const PackedWeights& /*weights*/) { return true; }
  // Each row takes a register beside its sums, so narrow panels are no taller.
  static constexpr int tallest(int /*vectors*/) { return kRows; }
};

JITQUANT_INLINE I32 loadColumns(const int8_t* weights, int step, int vector) {
  return load<I32>(weights + step * kStepBytes + vector * sizeof(I32));
}

// A lane for each step, less kDotOffset. The lanes after them are zero until that is taken off.
template <int kSteps>
JITQUANT_INLINE I32 loadSteps(const uint8_t* source) {
  U8 bytes;
  if constexpr (kSteps == 1) {
    // Compilers would clear the register first. Were it not volatile, they could run it past a row's end.
    asm volatile("ldr %s0, %1" : "=w"(bytes) : "m"(*reinterpret_cast<const Unaligned<int32_t>*>(source)));
  } else if constexpr (kSteps == 2) {
    bytes = vcombine_u8(vld1_u8(source), vdup_n_u8(0));
  } else {
    bytes = load<U8>(source);
  }
  return I32(bytes ^ uint8_t{kDotOffset});
}

// Calls add(steps, loadRow, weights) along the depth. `steps` is a constant: kSteps while they fit, then 1.
template <int kSteps, int kRows, bool kPrefetches, class Add>
JITQUANT_INLINE void walkDepth(const RowBlock& block, int row, const int8_t* weights, const int8_t* upcoming,
                               int64_t fetchStep, Add add) {
  const uint8_t* starts[kRows];
  JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) starts[r] = block.starts[row + r];
  const int64_t* segment = block.segmentOffsets;
  const int64_t* lastSegment = segment + block.segments;
  // Zeros that are offset count like any other value.
  if constexpr (kDotOffset == 0) skipZeros<kRows>(block, row, segment, lastSegment, weights);
  do {
    int64_t k = *segment;
    const int64_t end = k + block.segmentDepth;
    const auto walk =
        [&]<int kCount>(std::integral_constant<int, kCount> steps) __attribute__((always_inline)) {
          const int64_t last = end - kCount * kDepthStep;
          while (k <= last) {
            if constexpr (kPrefetches && kCount == kSteps) {
              __builtin_prefetch(upcoming, 0, 2);
              upcoming += kSteps * fetchStep;
            }
            add(
                steps, [&](int r) __attribute__((always_inline)) { return loadSteps<kCount>(starts[r] + k); },
                weights);
            weights += kCount * kStepBytes;
            k += kCount * kDepthStep;
            keepInRegister(k);
            keepInRegister(weights);
          }
        };
    walk(std::integral_constant<int, kSteps>{});
    walk(std::integral_constant<int, 1>{});
  } while (++segment != lastSegment);
}

}  // namespace jitquant::kernels::JITQUANT_SET::tile
