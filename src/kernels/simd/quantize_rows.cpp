#include "kernels/quantize_rows.h"

#include "kernels/simd/float_math.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kBlockVectors = kRotationBlock / kLanes;
using Block = F32[kBlockVectors];

template <int kBit = 1>
JITQUANT_INLINE F32 rotateLanes(F32 v) {
  const F32 sign = (laneIndices(Lanes{}) & kBit) != 0 ? splat(-1.F) : splat(1.F);
  v = fma(v, sign, swapLanes<kBit>(v, Lanes{}));
  if constexpr (2 * kBit < kLanes) return rotateLanes<2 * kBit>(v);
  return v;
}

template <int kBit = 1>
JITQUANT_INLINE void rotateVectors(Block& block) {
  JITQUANT_UNROLL for (int i = 0; i < kBlockVectors; ++i) {
    if (i & kBit) continue;
    const F32 low = block[i], high = block[i | kBit];
    block[i] = low + high;
    block[i | kBit] = low - high;
  }
  if constexpr (2 * kBit < kBlockVectors) rotateVectors<2 * kBit>(block);
}

JITQUANT_INLINE void rotateBlock(Block& block) {
  JITQUANT_UNROLL for (int i = 0; i < kBlockVectors; ++i) block[i] = rotateLanes(block[i] * 0.125F);
  rotateVectors(block);
}

// The range of a row, which always includes zero.
struct Range {
  F32 low{}, high{};
  F32 poison{};  // NaN once any value was not finite, and zero until then

  JITQUANT_INLINE void include(F32 v) {
    low = atMost(low, v);
    high = atLeast(high, v);
    poison = fma(v, F32{}, poison);
  }

  JITQUANT_INLINE void include(const Range& other) {
    low = atMost(low, other.low);
    high = atLeast(high, other.high);
    poison += other.poison;
  }
};

[[gnu::flatten]] JITQUANT_INLINE Range transformRow(const float* input, int64_t features,
                                                    const RowTransform transform, float* output) {
  const auto read = [&](int64_t i, int count) {
    F32 v = loadSome(input + i, count);
    if (transform.gate) v *= loadSome(transform.gate + i, count);
    if (transform.shift) v -= loadSome(transform.shift + i, count);
    if (transform.gain) v *= loadSome(transform.gain + i, count);
    return v;
  };
  Range ranges[2];  // two, to halve the chains of dependent instructions
  int64_t done = 0;
  for (; done + kRotationBlock <= features; done += kRotationBlock) {
    Block block;
    JITQUANT_UNROLL for (int64_t v = 0; v < kBlockVectors; ++v) block[v] = read(done + v * kLanes, kLanes);
    // Rows are often in a far cache, and too short for the CPU to notice the pattern.
    JITQUANT_UNROLL for (int64_t i = 0; i < kRotationBlock; i += 16)
        __builtin_prefetch(input + done + i + 512);
    if (transform.rotate) rotateBlock(block);
    JITQUANT_UNROLL for (int64_t v = 0; v < kBlockVectors; ++v) {
      ranges[v % 2].include(block[v]);
      store(output + done + v * kLanes, block[v]);
    }
  }
  forEachVector(features - done, [&](int64_t i, int count) {
    const F32 v = read(done + i, count);
    ranges[0].include(v);
    storeSome(output + done + i, v, count);
  });
  ranges[0].include(ranges[1]);
  return ranges[0];
}

JITQUANT_INLINE RowParams chooseParams(const Range& range, float greatestLevel) {
  // The ends are scaled apart, as their difference could overflow. The floor keeps the inverse finite.
  const float low = minOfLanes(range.low), high = maxOfLanes(range.high);
  const float step = high * (1 / greatestLevel) - low * (1 / greatestLevel);
  const float scale = high == low ? 1.F : atLeast(step, 0x1p-126F);
  if (sumOfLanes(range.poison) != 0) return {__builtin_nanf(""), 0};
  return {scale, static_cast<float>(roundToInt(splat(-low / scale))[0])};
}

JITQUANT_INLINE void writeLevels(const float* values, int64_t features, RowParams params,
                                 uint8_t greatestLevel, uint8_t* output) {
  if (__builtin_isnan(params.scale)) {
    std::memset(output, 0, features);
    return;
  }
  const F32 inverse = splat(1 / params.scale), zeroPoint = splat(params.zeroPoint);
  const auto level = [&](int64_t i, int count) {
    return fma(loadSome(values + i, count), inverse, zeroPoint);
  };
  const auto bytes = [&](F32 a, F32 b, F32 c, F32 d) {
    return atMost(roundToBytes(a, b, c, d), greatestLevel - U8{});
  };
  constexpr int64_t kStep = sizeof(U8), kQuarter = kLanes;
  int64_t done = 0;
  for (; done + kStep <= features; done += kStep) {
    store(output + done, bytes(level(done, kLanes), level(done + kQuarter, kLanes),
                               level(done + 2 * kQuarter, kLanes), level(done + 3 * kQuarter, kLanes)));
  }
  forEachVector(features - done, [&](int64_t i, int count) {
    storePartial(output + done + i, bytes(level(done + i, count), F32{}, F32{}, F32{}), count);
  });
}

}  // namespace

template <>
void rotateRow<kIsa>(const float* input, int64_t features, float* output) {
  transformRow(input, features, {.rotate = true}, output);
}

// Each row is written out after the next is transformed, which hides the wait for its scale.
template <>
void quantizeRows<kIsa>(const float* input, int64_t stride, int64_t count, int64_t features,
                        const RowTransform& transform, float* scratch, const QuantizedRows& output) {
  const auto staged = [&](int64_t row) { return scratch + row % 2 * features; };
  for (int64_t row = 0; row <= count; ++row) {
    if (row < count)
      output.params[row] = chooseParams(transformRow(input + row * stride, features, transform, staged(row)),
                                        transform.greatestLevel);
    if (row > 0)
      writeLevels(staged(row - 1), features, output.params[row - 1], transform.greatestLevel,
                  output.from(row - 1).levels);
  }
}

template <>
void dequantizeRow<kIsa>(const uint8_t* input, int64_t features, RowParams params, float* output) {
  forEachVector(features, [&](int64_t i, int count) {
    storeSome(output + i, (toFloat(loadBytes(input + i, count)) - params.zeroPoint) * params.scale, count);
  });
}

}  // namespace jitquant::kernels
