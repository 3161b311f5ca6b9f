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

  // `inputScale` is in the output's units.
  JITQUANT_INLINE static ColumnScaling of(const ColumnParameters& columns, int64_t column, float inputScale,
                                          const Epilogue& epilogue) {
    return {load<F32>(columns.scales + column) * inputScale,
            fma(load<F32>(columns.bias + column), splat(epilogue.inverseScale), splat(epilogue.zeroPoint))};
  }

  JITQUANT_INLINE F32 operator()(F32 sums) const { return fma(sums, multiplier, offset); }
};

// Rounds and clamps the values of a plain epilogue. Clamping bytes costs a quarter of clamping floats.
struct PlainRounder {
  JITQUANT_INLINE explicit PlainRounder(const Epilogue& epilogue)
      : low(static_cast<uint8_t>(epilogue.low) - U8{}), high(static_cast<uint8_t>(epilogue.high) - U8{}) {}

  template <int kVectors>
  JITQUANT_INLINE U8 operator()(const F32 (&v)[kVectors]) const {
    return clamp(roundToBytes(v[0], v[1 % kVectors], v[2 % kVectors], v[3 % kVectors]));
  }

  JITQUANT_INLINE U8 inBlocks(const F32 (&v)[4]) const {
    return clamp(roundToBytesInBlocks(v[0], v[1], v[2], v[3]));
  }
  JITQUANT_INLINE U8 clamp(U8 bytes) const { return atMost(atLeast(bytes, low), high); }

  U8 low;
  U8 high;
};

class Writer {
 public:
  explicit Writer(const Epilogue& epilogue)
      : epilogue_(epilogue), lowBytes_(epilogue.bytes ? static_cast<uint8_t>(epilogue.low) - U8{} : U8{}) {}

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

    JITQUANT_UNROLL for (int v = 0; v < 3; ++v) {
      F32 one[] = {values[v]};
      if (v * kLanes < count) write(index + v * kLanes, one, stepCount(count - v * kLanes, kLanes));
    }
  }

 private:
  // The upper bound is applied in float, where it also keeps the conversion in range.
  template <int kVectors>
  JITQUANT_INLINE U8 toBytes(const F32 (&values)[kVectors]) const {
    F32 v[4];
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) v[i] = atMost(values[i % kVectors], splat(epilogue_.high));
    return atLeast(roundToBytes(v[0], v[1], v[2], v[3]), lowBytes_);
  }

  Epilogue epilogue_;
  U8 lowBytes_;
};

}  // namespace jitquant::kernels::JITQUANT_SET
