// Attention with both multiplies in int8. Every query, key and value has a scale of its own, so hidden
// keys cannot affect the result. A value's scale is moved into the weights before they are quantized.
// A block of queries for which 8 bits turn out to be too few is computed again in float.
#include "kernels/simd/multiply.h"
#include "kernels/simd/softmax.h"
#include "kernels/vec/zip.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int64_t kVectorBytes = sizeof(U8);
constexpr int32_t kZeroPoint = 128;
constexpr int32_t kQuadSigns = static_cast<int32_t>(0x80808080);

// The standard deviation of a score's error, per unit of the two scales and of the root of the features,
// for levels whose root mean square is about 50.
constexpr float kScoreNoise = 20;
// These limits keep the error of a row's result under a few percent.
constexpr float kMostScoreError = 0.05F;
constexpr float kMostWeightLost = 0.04F;

// The largest of non-negative floats, compared by their bits so that a NaN wins.
struct Peak {
  U32 bits{};

  JITQUANT_INLINE void include(F32 v) { bits = atLeast(bits, U32(v)); }
  JITQUANT_INLINE float value() const {
    return __builtin_bit_cast(float, reduceLanes(bits, [](U32 a, U32 b) { return atLeast(a, b); }));
  }
};

// Turns peaks into scales that map them to `levels`, or NaN if they are not finite.
void peaksToScales(float* scales, int64_t count, float levels, float* inverses) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 peak = loadSome(scales + i, stepCount(count - i, kLanes));
    const F32 scale = fma(peak, F32{}, peak * (1 / levels));
    store(scales + i, scale);
    store(inverses + i, 1.F / atLeast(scale, splat(0x1p-126F)));
  }
}

void findScales(StridedRows<const float> rows, int64_t count, int64_t features, float* scales,
                float* inverses) {
  for (int64_t r = 0; r < count; ++r) {
    Peak peak;
    forEachVector(features,
                  [&](int64_t i, int lanes) { peak.include(magnitude(loadSome(rows[r] + i, lanes))); });
    scales[r] = peak.value();
  }
  peaksToScales(scales, count, 127, inverses);
}

// A vector of bytes from the next `remaining` values, padded with the zero point.
JITQUANT_INLINE U8 toLevels(const float* values, int64_t remaining, float inverse, float zeroPoint) {
  F32 parts[4];
  JITQUANT_UNROLL for (int64_t v = 0; v < 4; ++v) {
    const int64_t left = remaining - v * kLanes;
    const F32 x = left > 0 ? loadSome(values + v * kLanes, stepCount(left, kLanes)) : F32{};
    parts[v] = fma(x, splat(inverse), splat(zeroPoint));
  }
  return roundToBytes(parts[0], parts[1], parts[2], parts[3]);
}

JITQUANT_INLINE void quantizeInto(uint8_t* target, const float* values, int64_t count, float inverse,
                                  float zeroPoint) {
  int64_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes)
    store(target + i, toLevels(values + i, kVectorBytes, inverse, zeroPoint));
  if (i < count) store(target + i, toLevels(values + i, count - i, inverse, zeroPoint));
}

// Hands out the parts of the scratch memory. Without memory it only adds up their sizes.
class Workspace {
  float* start_;
  int64_t used_ = 0;

  template <class T>
  T* take(int64_t count) {
    T* part = start_ ? reinterpret_cast<T*>(start_ + used_) : nullptr;
    used_ += roundUp(count * int64_t{sizeof(T)}, 64) / 4;
    return part;
  }

  template <class T>
  StridedRows<T> takeRows(int64_t stride) {
    return {take<T>(kQueryBlock * stride), stride};
  }

 public:
  Workspace(const AttentionHead& head, float* scratch)
      : start_(scratch),
        keyDepth(roundUp(head.keyFeatures, kDepthStep)),
        valueDepth(roundUp(head.keys, kDepthStep)),
        keys(take<int8_t>(roundUp(head.keys, kBlockColumns) * keyDepth)),
        values(take<int8_t>(roundUp(head.valueFeatures, kBlockColumns) * valueDepth)),
        keySums(take<int32_t>(head.keys)),
        zeros(take<int32_t>(head.valueFeatures)),
        keyScales(take<float>(head.keys)),
        valueScales(take<float>(head.keys)),
        inverses(take<float>(head.keys)),
        scores(takeRows<float>(scoreStride(head.keys))),
        levels(takeRows<uint8_t>(roundUp(atLeast(head.keys, head.keyFeatures), kVectorBytes))) {}

  int64_t floats() const { return used_; }

  int64_t keyDepth, valueDepth;
  int8_t *keys, *values;
  int32_t *keySums, *zeros;
  float *keyScales, *valueScales, *inverses;
  StridedRows<float> scores;
  StridedRows<uint8_t> levels;  // of the queries, and then of the weights
};

// Where a column of a PackedMatrix has the four weights from position `k` of the depth.
JITQUANT_INLINE int8_t* quadAt(int8_t* matrix, int64_t depth, int64_t column, int64_t k) {
  return matrix + (column & -kBlockColumns) * depth + (column & (kBlockColumns - 1)) * kDepthStep +
         k * kBlockColumns;
}

// A key is a column.
PackedMatrix packKeys(const AttentionHead& head, int64_t keys, const Workspace& space) {
  const int64_t depth = space.keyDepth, features = head.keyFeatures;
  findScales(head.key, keys, features, space.keyScales, space.inverses);
  for (int64_t first = 0; first < keys; first += kLanes) {
    I32 sums{};
    for (int64_t k = 0; k < depth; k += kVectorBytes) {
      I32 quads[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        const int64_t key = atMost(first + i, keys - 1);
        quads[i] =
            I32(toLevels(head.key[key] + k, features - k, space.inverses[key], kZeroPoint)) ^ kQuadSigns;
      }
      zip<1, kLanes, __builtin_ctz(kLanes)>(quads);
      for (int i = 0; i < kLanes && k + i * kDepthStep < depth; ++i) {
        store(quadAt(space.keys, depth, first, k + i * kDepthStep), quads[i]);
        sums = dot4(sums, splat(tile::kOnes), quads[i]);
      }
    }
    store(space.keySums + first, sums);
  }
  return {{.sums = space.keySums}, space.keys, keys, depth};
}

// A feature is a column. The last value is repeated to fill a step, where its weight is zero.
PackedMatrix packValues(const AttentionHead& head, int64_t keys, const Workspace& space) {
  findScales(head.value, keys, head.valueFeatures, space.valueScales, space.inverses);
  for (int64_t first = 0; first < keys; first += kDepthStep) {
    const float* rows[kDepthStep];
    F32 inverses[kDepthStep];
    JITQUANT_UNROLL for (int i = 0; i < kDepthStep; ++i) {
      const int64_t key = atMost(first + i, keys - 1);
      rows[i] = head.value[key];
      inverses[i] = splat(space.inverses[key]);
    }
    forEachVector(head.valueFeatures, [&](int64_t feature, int count) {
      U32 quads{};
      JITQUANT_UNROLL for (int i = 0; i < kDepthStep; ++i) {
        // Adding 1.5 * 2^23 rounds to an integer, whose low byte becomes that of the float.
        const F32 rounded = fma(loadSome(rows[i] + feature, count), inverses[i], splat(0x1.8p23F));
        quads |= (U32(rounded) & 0xff) << (8 * i);
      }
      store(quadAt(space.values, space.valueDepth, feature, first), quads);
    });
  }
  std::memset(space.zeros, 0, roundUp(head.valueFeatures, kLanes) * sizeof(int32_t));
  return {{.sums = space.zeros}, space.values, head.valueFeatures, space.valueDepth};
}

struct ScoreStore {
  StridedRows<float> scores;
  const float* keyScales;

  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t key, int /*count*/,
                                  F32 (&sums)[kRows][kVectors]) const {
    const StridedRows<float> target{scores[row] + key, scores.stride};
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      const F32 scale = load<F32>(keyScales + key + v * kLanes);
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) store(target[r] + v * kLanes, sums[r][v] * scale);
    }
  }
};

struct OutputStore {
  StridedRows<float> output;
  const float* rowScales;

  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t feature, int count,
                                  F32 (&sums)[kRows][kVectors]) const {
    const StridedRows<float> target{output[row] + feature, output.stride};
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      const float scale = rowScales[row + r];
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
        storeFloats(target[r] + v * kLanes, sums[r][v] * scale,
                    v + 1 < kVectors ? kLanes : count - static_cast<int>(v) * kLanes);
      }
    }
  }
};

}  // namespace

template <>
int64_t attentionInt8ScratchFloats<kIsa>(const AttentionHead& head) {
  return Workspace(head, nullptr).floats() + attentionScratchFloats<kIsa>(head);
}

template <>
void attendInt8<kIsa>(const AttentionHead& head, int64_t queryBegin, int64_t queryEnd, float* scratch) {
  const Workspace space(head, scratch);
  const PackedMatrix keyMatrix = packKeys(head, keysSeen(head, queryEnd), space);
  const PackedMatrix valueMatrix = packValues(head, keysSeen(head, queryEnd), space);
  const float noise =
      kScoreNoise * __builtin_fabsf(head.scale) * __builtin_sqrtf(static_cast<float>(head.keyFeatures));
  const uint8_t* starts[kQueryBlock];
  for (int r = 0; r < kQueryBlock; ++r) starts[r] = space.levels[r];

  for (int64_t first = queryBegin; first < queryEnd; first += kQueryBlock) {
    const int rows = stepCount(queryEnd - first, kQueryBlock);
    const int64_t keys = keysSeen(head, first + rows);
    float scales[roundUp(kQueryBlock, kLanes)], inverses[roundUp(kQueryBlock, kLanes)];
    findScales({head.query[first], head.query.stride}, rows, head.keyFeatures, scales, inverses);
    for (int r = 0; r < rows; ++r)
      quantizeInto(space.levels[r], head.query[first + r], head.keyFeatures, inverses[r], kZeroPoint);
    multiplyBlock({.starts = starts, .count = rows, .segmentDepth = space.keyDepth, .zeroPoint = kZeroPoint},
                  keyMatrix, 0, keys, ScoreStore{space.scores, space.keyScales});

    float largest[kQueryBlock], totals[kQueryBlock];
    for (int r = 0; r < rows; ++r)
      largest[r] = maskScores(head, first + r, keys, head.scale * scales[r], space.scores[r]);
    bool isAccurate = true;
    float weightSums[kQueryBlock];
    for (int r = 0; r < rows; ++r) {
      float* weights = space.scores[r];
      const float *valueScales = space.valueScales, *keyScales = space.keyScales;
      Peak peak;
      F32 weightSum{}, weightedKeyScale{};
      totals[r] = exponentiate(weights, keys, largest[r], [&](int64_t i, F32 weight) {
        weightedKeyScale = fma(weight, load<F32>(keyScales + i), weightedKeyScale);
        weight *= load<F32>(valueScales + i);
        weightSum += weight;
        peak.include(weight);
        store(weights + i, weight);
      });
      const float scoreError = noise * scales[r] * sumOfLanes(weightedKeyScale) / totals[r];
      if (scoreError > kMostScoreError) isAccurate = false;
      weightSums[r] = sumOfLanes(weightSum);
      scales[r] = peak.value();
    }
    peaksToScales(scales, rows, 255, inverses);
    const RowBlock levels{.starts = starts, .count = rows, .segmentDepth = roundUp(keys, kDepthStep)};
    for (int r = 0; r < rows; ++r) {
      quantizeInto(space.levels[r], space.scores[r], roundUp(keys, kLanes), inverses[r], 0);
      // Many small weights, each rounded to zero, can add up to much of the result.
      const float kept = scales[r] * static_cast<float>(tile::sumOfRow(levels, r));
      if (__builtin_fabsf(kept - weightSums[r]) > kMostWeightLost * weightSums[r]) isAccurate = false;
      scales[r] /= totals[r];
    }
    if (isAccurate) {
      multiplyBlock(levels, valueMatrix, 0, head.valueFeatures,
                    OutputStore{{head.output[first], head.output.stride}, scales});
    } else {
      attend<kIsa>(head, first, first + rows, scratch + space.floats());
    }
  }
}

}  // namespace jitquant::kernels
