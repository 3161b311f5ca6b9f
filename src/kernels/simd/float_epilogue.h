// The last step of every layer with a float output: activation, residual and store.
#pragma once

#include "kernels/float_output.h"
#include "kernels/simd/float_math.h"

namespace jitquant::kernels::JITQUANT_SET {

// The part of the output that one multiply tile covers.
struct OutputTile {
  int64_t row, column;
  int rows, columns;
};

// Called before a tile's multiply, so that its lines have arrived when it is finished.
JITQUANT_INLINE void prefetchTile(const FloatOutput& output, OutputTile tile) {
  for (int r = 0; r < tile.rows; ++r) {
    const int64_t offset = (tile.row + r) * output.stride + tile.column;
    for (int c = 0; c < tile.columns; c += 16) {
      __builtin_prefetch(output.data + offset + c, 1);
      if (output.residual) __builtin_prefetch(output.residual + offset + c);
    }
  }
}

template <int kVectors, class Value>
JITQUANT_INLINE void storeTile(const FloatOutput output, OutputTile tile, Value value) {
  for (int r = 0; r < tile.rows; ++r) {
    const int64_t offset = (tile.row + r) * output.stride + tile.column;
    const auto storeVector = [&](int64_t c, int count) {
      F32 y = value(r, static_cast<int>(c / kLanes));
      if (output.residual) y += loadSome(output.residual + offset + c, count);
      storeSome(output.data + offset + c, y, count);
    };
    if (tile.columns == kVectors * kLanes) {
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) storeVector(v * kLanes, kLanes);
    } else {
      forEachVector(tile.columns, storeVector);
    }
  }
}

// `value(row, vector)` gives x W^T + bias within the tile.
template <int kVectors, class Value>
[[gnu::flatten]] JITQUANT_INLINE void finishTile(const FloatOutput& output, OutputTile tile, Value value) {
  switch (output.activation) {
    case Activation::none:
      return storeTile<kVectors>(output, tile, value);
    case Activation::relu:
      return storeTile<kVectors>(output, tile, [&](int r, int v) { return atLeast(value(r, v), F32{}); });
    case Activation::gelu:
      return storeTile<kVectors>(output, tile, [&](int r, int v) { return gelu(value(r, v)); });
    case Activation::geluTanh:
      return storeTile<kVectors>(output, tile, [&](int r, int v) { return geluTanh(value(r, v)); });
    case Activation::silu:
      return storeTile<kVectors>(output, tile, [&](int r, int v) { return silu(value(r, v)); });
    default:
      __builtin_trap();
  }
}

}  // namespace jitquant::kernels::JITQUANT_SET
