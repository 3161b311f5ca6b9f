// Applies an Epilogue to vectors that are still in registers.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/packed_matrix.h"
#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

// What turns one vector of a layer's sums into the output's units.
struct ColumnScaling {
  F32 multiplier;
  F32 offset;

  JITQUANT_INLINE F32 operator()(F32 sums) const { return fma(sums, multiplier, offset); }
};

class Writer {
 public:
  explicit Writer(const Epilogue& epilogue)
      : epilogue_(epilogue), lowBytes_(epilogue.bytes ? static_cast<uint8_t>(epilogue.low) - U8{} : U8{}) {}

  // Bytes and no residual: the case that kernels give a loop of its own.
  JITQUANT_INLINE bool isPlain() const {
    return epilogue_.bytes && !epilogue_.residualBytes && !epilogue_.residualFloats;
  }

  // `inputScale` is in the output's units.
  JITQUANT_INLINE ColumnScaling scaling(const ColumnParameters& columns, int64_t column,
                                        float inputScale) const {
    return {load<F32>(columns.scales + column) * inputScale,
            fma(load<F32>(columns.bias + column), splat(epilogue_.inverseScale), splat(epilogue_.zeroPoint))};
  }

  // The upper bound is applied in float, where it also keeps the conversion in range, and the lower
  // one in bytes, where it costs a quarter as much.
  template <bool kInBlocks = false, int kVectors>
  JITQUANT_INLINE U8 toBytes(const F32 (&values)[kVectors]) const {
    F32 v[4];
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) v[i] = atMost(values[i % kVectors], splat(epilogue_.high));
    return atLeast(
        kInBlocks ? roundToBytesInBlocks(v[0], v[1], v[2], v[3]) : roundToBytes(v[0], v[1], v[2], v[3]),
        lowBytes_);
  }

  // Writes `count` values, which are in the output's units, from element `index`. Only the last
  // vector may be partial.
  template <int kVectors>
  JITQUANT_INLINE void write(int64_t index, F32 (&values)[kVectors], int count) const {
    const auto lanes = [count](int v) { return v + 1 < kVectors ? kLanes : count - v * kLanes; };
    const F32 residualScale = splat(epilogue_.residualScale);
    if (const uint8_t* residual = epilogue_.residualBytes) {
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[v] =
            fma(toFloat(loadBytes(residual + index + v * kLanes, lanes(v))), residualScale, values[v]);
      }
    } else if (const float* residual = epilogue_.residualFloats) {
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[v] = fma(loadFloats(residual + index + v * kLanes, lanes(v)), residualScale, values[v]);
      }
    }
    if (epilogue_.bytes) return storePartial(epilogue_.bytes + index, toBytes(values), count);
    JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const F32 clamped = atMost(atLeast(values[v], splat(epilogue_.low)), splat(epilogue_.high));
      storeFloats(epilogue_.floats + index + v * kLanes, clamped, lanes(v));
    }
  }

  // As write, for any count up to four vectors.
  JITQUANT_INLINE void writeAny(int64_t index, F32 (&values)[4], int count) const {
    if (count > 3 * kLanes) return write(index, values, count);
    if (isPlain()) return storePartial(epilogue_.bytes + index, toBytes(values), count);
    JITQUANT_UNROLL for (int v = 0; v < 3; ++v) {
      F32 one[] = {values[v]};
      if (v * kLanes < count) write(index + v * kLanes, one, stepCount(count - v * kLanes, kLanes));
    }
  }

  JITQUANT_INLINE uint8_t* bytes() const { return epilogue_.bytes; }

 private:
  Epilogue epilogue_;
  U8 lowBytes_;
};

}  // namespace jitquant::kernels::JITQUANT_SET
