// Applies an Epilogue to vectors that are still in registers.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/packed_matrix.h"
#include "kernels/simd/clipping.h"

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

template <class Number>
JITQUANT_INLINE U8 splatByte(Number level) {
  const auto byte = static_cast<uint8_t>(level);
  return byte - U8{};
}

// Rounds, clamps and stores the values of a plain epilogue. Clamping bytes costs a quarter of clamping
// floats.
// Watching takes registers from a loop that has none to spare, so the tightest ones are also compiled
// without.
template <bool kWatches = true>
struct PlainWriter {
  // A vector's first value lies in `column`. For an epilogue that is not plain, it must not be used.
  JITQUANT_INLINE PlainWriter(const Epilogue& epilogue, int64_t column)
      : epilogue(epilogue),
        low(splatByte(epilogue.plain ? epilogue.low : 0)),
        high(splatByte(epilogue.plain ? epilogue.high : 0)) {
    const ClippingSums& clipping = epilogue.clipping;
    const uint8_t first = clipping.watchesLow ? 1 : 0, last = clipping.watchesHigh ? 254 : 255;
    firsts = clipping.firsts ? load<U8>(clipping.firsts + column) : splatByte(first);
    spans = clipping.spans ? load<U8>(clipping.spans + column) : splatByte(last - first);
  }

  template <int kVectors>
  JITQUANT_INLINE void write(uint8_t* target, const F32 (&v)[kVectors], int count) const {
    const F32 four[] = {v[0], v[1 % kVectors], v[2 % kVectors], v[3 % kVectors]};
    const U8 bytes = clamp(roundToBytes(four[0], four[1], four[2], four[3]));
    storePartial(target, bytes, count);
    if (mayBeClipped(bytes)) [[unlikely]]
      note(target, count, 0, false, bytes, four);
  }

  JITQUANT_INLINE void writeInBlocks(uint8_t* target, const F32 (&v)[4], int count) const {
    const U8 bytes = inBlocks(v);
    storePartial(target, bytes, count);
    if (mayBeClipped(bytes)) [[unlikely]]
      note(target, count, 0, true, bytes, v);
  }

  JITQUANT_INLINE U8 inBlocks(const F32 (&v)[4]) const {
    return clamp(roundToBytesInBlocks(v[0], v[1], v[2], v[3]));
  }
  JITQUANT_INLINE U8 clamp(U8 bytes) const { return atMost(atLeast(bytes, low), high); }
  JITQUANT_INLINE bool mayBeClipped(U8 bytes) const { return kWatches && anyAbove(bytes - firsts, spans); }

  // For `count` of the bytes, from the one at `first` on, which went to `target`.
  JITQUANT_INLINE void note(const uint8_t* target, int count, int first, bool isInBlocks, U8 bytes,
                            const F32 (&v)[4]) const {
    noteClipping(epilogue.clipping, {target - epilogue.bytes, count, first}, isInBlocks,
                 U8(bytes - firsts > spans), v[0], v[1], v[2], v[3]);
  }

  const Epilogue& epilogue;
  U8 low, high;
  U8 firsts, spans;
};

class Writer {
 public:
  // The epilogue must outlive the writer.
  explicit Writer(const Epilogue& epilogue)
      : epilogue_(epilogue),
        clipping_(epilogue.clipping),
        lowBytes_(epilogue.bytes ? static_cast<uint8_t>(epilogue.low) - U8{} : U8{}),
        lastUnclipped_(splatByte(epilogue.clipping.watchesHigh ? 254 : 255)) {}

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
    if (epilogue_.bytes) return writeBytes(index, values, count);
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
  JITQUANT_INLINE void writeBytes(int64_t index, const F32 (&values)[kVectors], int count) const {
    F32 v[4];
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) v[i] = atMost(values[i % kVectors], splat(epilogue_.high));
    const U8 bytes = atLeast(roundToBytes(v[0], v[1], v[2], v[3]), lowBytes_);
    storePartial(epilogue_.bytes + index, bytes, count);
    // The lowest byte is too common to go by: it is the zero of a tensor that is never negative.
    const bool mayBeClipped = anyAbove(bytes, lastUnclipped_) ||
                              (epilogue_.clipping.watchesLow &&
                               anyAbove(U8(atMost(atMost(v[0], v[1]), atMost(v[2], v[3])) < -1.F), U8{}));
    if (mayBeClipped) [[unlikely]] {
      noteClipping(clipping_, {index, count}, false, ~U8{}, values[0], values[1 % kVectors],
                   values[2 % kVectors], values[3 % kVectors]);
    }
  }

  // A copy, which stays in registers as long as nothing takes its address.
  Epilogue epilogue_;
  const ClippingSums& clipping_;
  U8 lowBytes_;
  U8 lastUnclipped_;
};

}  // namespace jitquant::kernels::JITQUANT_SET
