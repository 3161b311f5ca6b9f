// What a kernel needs that computes each element by itself: it only says how.
#pragma once

#include "kernels/affine.h"
#include "kernels/simd/float_math.h"
#include "kernels/simd/staged_writer.h"

namespace jitquant::kernels::JITQUANT_SET {

template <bool kBytes>
JITQUANT_INLINE F32 readReals(const RealValues& values, int64_t index, int count) {
  if constexpr (kBytes) {
    return toFloat(loadBytes(values.bytes + index, count) - values.zeroPoint) * values.scale;
  } else {
    return loadSome(values.floats + index, count);
  }
}

// Passes the real values compute(i, lanes) through the epilogue, to its elements from `start` + i on.
// Returns false if one of them was NaN or infinite.
template <class Compute>
JITQUANT_INLINE bool writeElements(int64_t count, const Epilogue& epilogue, int64_t start, Compute compute) {
  Epilogue ofReals = epilogue;
  if (!epilogue.activates())
    ofReals.activated = {.inverseScale = epilogue.inverseScale, .zeroPoint = epilogue.zeroPoint};
  constexpr int kRowSize = 4 * kLanes, kTileSize = 32 * kRowSize;
  F32 tile[kTileSize / kLanes];
  I32 largest{};  // the bits of a magnitude, in which NaN and infinity lie above all else
  for (int64_t first = 0; first < count; first += kTileSize) {
    const int size = stepCount(count - first, kTileSize);
    const auto stage = [&](int64_t i, int lanes) __attribute__((always_inline)) {
      const F32 v = compute(first + i, lanes);
      largest = atLeast(largest, I32(magnitude(keepLanes(v, lanes, 0))));
      tile[i / kLanes] = v;
    };
    const int rows = size / kRowSize, whole = rows * kRowSize;
    // A loop over single vectors is so short that its speed depends on where the linker puts it.
    for (int64_t i = 0; i < whole; i += kRowSize) {
      JITQUANT_UNROLL for (int64_t v = 0; v < 4; ++v) stage(i + v * kLanes, kLanes);
    }
    forEachVector(size - whole, [&](int64_t i, int lanes) { stage(whole + i, lanes); });
    writeStaged(ofReals, {start + first, kRowSize, kRowSize}, tile, rows);
    if (whole < size)
      writeStaged(ofReals, {start + first + whole, 0, size - whole}, tile + whole / kLanes, 1);
  }
  return sumOfLanes(largest >= I32(splat(kInfinity))) == 0;
}

}  // namespace jitquant::kernels::JITQUANT_SET
