#include "kernels/quantize_rows.h"

#include "kernels/simd/float_math.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kBlockVectors = kRotationBlock / kLanes;
// Blocks that are rotated side by side, since each is a long chain of dependent instructions.
constexpr int kBlocksAtOnce = kRegisters >= 4 * kBlockVectors ? 2 : 1;

// Takes whole blocks through the steps of the transform from `kBit` on.
template <int kBit = 1, int kCount>
JITQUANT_INLINE void butterflies(F32 (&vectors)[kCount]) {
  JITQUANT_UNROLL for (int i = 0; i < kCount; ++i) {
    if constexpr (kBit < kLanes) {
      const F32 sign = (laneIndices(Lanes{}) & kBit) != 0 ? splat(-1.F) : splat(1.F);
      vectors[i] = fma(vectors[i], sign, swapLanes<kBit>(vectors[i], Lanes{}));
    } else if (constexpr int kPartner = kBit / kLanes; (i & kPartner) == 0) {
      const F32 low = vectors[i], high = vectors[i | kPartner];
      vectors[i] = low + high;
      vectors[i | kPartner] = low - high;
    }
  }
  if constexpr (2 * kBit < kRotationBlock) butterflies<2 * kBit>(vectors);
}

// The range of a row, which always includes zero.
struct Range {
  F32 low{}, high{};
  F32 poison{};  // NaN once any value was not finite, and zero until then

  // Combines the vectors among themselves first, which keeps the chains along the row short.
  template <int kCount>
  JITQUANT_INLINE void include(const F32 (&vectors)[kCount], bool areRotated) {
    F32 least = vectors[0], greatest = vectors[0], bad = vectors[0] * 0.F;
    JITQUANT_UNROLL for (int i = 1; i < kCount; ++i) {
      least = atMost(least, vectors[i]);
      greatest = atLeast(greatest, vectors[i]);
      // A rotation spreads a NaN over its block, and an infinity shows in the ends.
      if (!areRotated || i % kBlockVectors == 0) bad = fma(vectors[i], F32{}, bad);
    }
    low = atMost(low, least);
    high = atLeast(high, greatest);
    poison += bad;
  }
};

// `count` is that of the lanes of each vector.
template <int kCount>
JITQUANT_INLINE void transformVectors(const float* input, int64_t offset, int count,
                                      const RowTransform& transform, float* output, Range& range) {
  F32 vectors[kCount];
  const auto forEach = [&](auto step) {
    JITQUANT_UNROLL for (int64_t v = 0; v < kCount; ++v) step(vectors[v], offset + v * kLanes);
  };
  forEach([&](F32& x, int64_t i) { x = loadSome(input + i, count); });
  if (transform.gate) forEach([&](F32& x, int64_t i) { x *= loadSome(transform.gate + i, count); });
  if (transform.shift) forEach([&](F32& x, int64_t i) { x -= loadSome(transform.shift + i, count); });
  if (transform.gain) forEach([&](F32& x, int64_t i) { x *= loadSome(transform.gain + i, count); });
  if constexpr (kCount >= kBlockVectors) {
    // Rows are often in a far cache, and too short for the CPU to notice the pattern.
    JITQUANT_UNROLL for (int64_t i = 0; i < kCount * kLanes; i += 16)
        __builtin_prefetch(input + offset + i + 512);
    if (transform.rotate) {
      forEach([](F32& x, int64_t /*i*/) { x *= 0.125F; });
      butterflies(vectors);
    }
  }
  range.include(vectors, transform.rotate);
  forEach([&](F32& x, int64_t i) { storeSome(output + i, x, count); });
}

[[gnu::flatten]] JITQUANT_INLINE Range transformRow(const float* input, int64_t features,
                                                    const RowTransform transform, float* output) {
  Range range;
  int64_t done = 0;
  for (; done + kBlocksAtOnce * kRotationBlock <= features; done += kBlocksAtOnce * kRotationBlock)
    transformVectors<kBlocksAtOnce * kBlockVectors>(input, done, kLanes, transform, output, range);
  if (kBlocksAtOnce > 1 && done + kRotationBlock <= features) {
    transformVectors<kBlockVectors>(input, done, kLanes, transform, output, range);
    done += kRotationBlock;
  }
  forEachVector(features - done, [&](int64_t i, int count) {
    transformVectors<1>(input, done + i, count, transform, output, range);
  });
  return range;
}

JITQUANT_INLINE RowParams chooseParams(const Range& range, float greatestLevel) {
  // The ends are scaled apart, as their difference could overflow. The floor keeps the inverse finite.
  const float low = minOfLanes(range.low), high = maxOfLanes(range.high);
  const float step = high * (1 / greatestLevel) - low * (1 / greatestLevel);
  const float scale = high == low ? 1.F : atLeast(step, 0x1p-126F);
  if (sumOfLanes(range.poison) != 0 || !__builtin_isfinite(step)) return {__builtin_nanf(""), 0};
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
