// Attention with both multiplies in int8. Every query, key and value has a scale of its own, so hidden
// keys cannot affect the result. A value's scale is moved into the weights before they are quantized.
// Where 8 bits turn out to be too few for a block's weights, they get 8 more. Where they are too few for its
// scores, it is computed again in float.
#include "kernels/simd/multiply.h"
#include "kernels/simd/prefetch.h"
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

// The larger of non-negative floats, compared by their bits so that a NaN wins.
constexpr auto kPeak = [](F32 a, F32 b) { return F32(atLeast(U32(a), U32(b))); };
constexpr auto kSum = [](F32 a, F32 b) { return a + b; };
constexpr auto kMax = [](F32 a, F32 b) { return atLeast(a, b); };

// Lane i combines the lanes of rows[i]. This takes a third of the work of reducing each row alone.
template <int kCount = kLanes, class Combine>
JITQUANT_INLINE F32 reduceRows(const F32* rows, Combine combine) {
  F32 halved[kCount / 2];
  JITQUANT_UNROLL for (int i = 0; i < kCount / 2; ++i) {
    const F32 a = rows[i], b = rows[i + kCount / 2];
    halved[i] = combine(zipHalf<1, kLanes, 0>(a, b, Lanes{}), zipHalf<1, kLanes, 1>(a, b, Lanes{}));
  }
  if constexpr (kCount == 2) {
    return halved[0];
  } else {
    return reduceRows<kCount / 2>(halved, combine);
  }
}

// The scales that map peaks to `levels`, or NaN where they are not finite.
JITQUANT_INLINE F32 scalesOf(F32 peaks, float levels) { return fma(peaks, F32{}, peaks * (1 / levels)); }
JITQUANT_INLINE F32 inversesOf(F32 scales) { return 1.F / atLeast(scales, splat(0x1p-126F)); }

// Writes whole vectors, with scales of zero after the last row.
void findScales(StridedRows<const float> rows, int64_t count, int64_t features, float* scales,
                float* inverses) {
  for (int64_t first = 0; first < count; first += kLanes) {
    F32 peaks[kLanes];
    for (int r = 0; r < kLanes; ++r) {
      F32 peak{};
      forEachVector(first + r < count ? features : 0, [&](int64_t i, int lanes) {
        peak = kPeak(peak, magnitude(loadSome(rows[first + r] + i, lanes)));
      });
      peaks[r] = peak;
    }
    const F32 scale = scalesOf(reduceRows(peaks, kPeak), 127);
    store(scales + first, scale);
    store(inverses + first, inversesOf(scale));
  }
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
        valueSums(take<int32_t>(head.valueFeatures)),
        keyScales(take<float>(head.keys)),
        valueScales(take<float>(head.keys)),
        inverses(take<float>(head.keys)),
        scores(takeRows<float>(scoreStride(head.keys))),
        levels(takeRows<uint8_t>(roundUp(atLeast(head.keys, head.keyFeatures), kVectorBytes))) {}

  int64_t floats() const { return used_; }

  int64_t keyDepth, valueDepth;
  int8_t *keys, *values;
  int32_t *keySums, *valueSums;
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
  std::memset(space.valueSums, 0, roundUp(head.valueFeatures, kLanes) * sizeof(int32_t));
  return {{.sums = space.valueSums}, space.values, head.valueFeatures, space.valueDepth};
}

// The weights' zero point is 0, so the columns' sums matter only to a tile that offsets its activations.
[[maybe_unused]] JITQUANT_INLINE void sumValues(const AttentionHead& head, int64_t keys,
                                                const Workspace& space) {
  for (int64_t feature = 0; feature < head.valueFeatures; feature += kLanes) {
    I32 sums{};
    for (int64_t k = 0; k < keys; k += kDepthStep)
      sums = offsetDot4(sums, I32(uint8_t{kDotOffset + 1} - U8{}),
                        load<I32>(quadAt(space.values, space.valueDepth, feature, k)));
    store(space.valueSums + feature, sums);
  }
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
  bool adds;

  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t feature, int count,
                                  F32 (&sums)[kRows][kVectors]) const {
    const StridedRows<float> target{output[row] + feature, output.stride};
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      const float scale = rowScales[row + r];
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
        const int lanes = v + 1 < kVectors ? kLanes : count - static_cast<int>(v) * kLanes;
        float* const place = target[r] + v * kLanes;
        storeFloats(place,
                    adds ? fma(sums[r][v], splat(scale), loadFloats(place, lanes)) : sums[r][v] * scale,
                    lanes);
      }
    }
  }
};

// A head's rows are short and far apart, so the CPU does not foresee them.
JITQUANT_INLINE void prefetchToken(const AttentionHead& head, int64_t token) {
  if (!head.upcoming[0] || token >= head.keys) return;
  constexpr int64_t kBytes = sizeof(float);
  prefetchBytes(head.upcoming[0], token * head.query.stride * kBytes, head.keyFeatures * kBytes);
  prefetchBytes(head.upcoming[1], token * head.key.stride * kBytes, head.keyFeatures * kBytes);
  prefetchBytes(head.upcoming[2], token * head.value.stride * kBytes, head.valueFeatures * kBytes);
}

enum class Precision : uint8_t { enough, weightsNeedMore, scoresNeedMore };

// Turns the scores of up to kLanes rows of a block, from `row` on, into weights and their levels. `scales` go
// in as those of the queries, and come out as those of the results. `inverses` turn weights into levels.
Precision weighRows(const AttentionHead& head, const Workspace& space, int64_t firstQuery, int row, int count,
                    int64_t keys, float* scales, float* inverses) {
  const StridedRows<float> scores{space.scores[row], space.scores.stride};
  const float *keyScales = space.keyScales, *valueScales = space.valueScales;
  F32 parts[kLanes], weightedKeyScales[kLanes], weightSums[kLanes], peaks[kLanes];
  for (int r = count; r < kLanes; ++r) parts[r] = weightedKeyScales[r] = weightSums[r] = peaks[r] = F32{};
  for (int r = 0; r < count; ++r)
    parts[r] = maskScores(head, firstQuery + row + r, keys, head.scale * scales[r], scores[r]);

  float largest[kLanes];
  store(largest, reduceRows(parts, kMax));
  for (int r = 0; r < count; ++r) {
    prefetchToken(head, firstQuery + row + r);
    float* weights = scores[r];
    F32 weightedKeyScale{}, weightSum{}, peak{};
    parts[r] = exponentiate(weights, keys, largest[r], [&](int64_t i, F32 weight) {
      weightedKeyScale = fma(weight, load<F32>(keyScales + i), weightedKeyScale);
      weight *= load<F32>(valueScales + i);
      weightSum += weight;
      peak = kPeak(peak, weight);
      store(weights + i, weight);
    });
    weightedKeyScales[r] = weightedKeyScale;
    weightSums[r] = weightSum;
    peaks[r] = peak;
  }

  const F32 totals = atLeast(reduceRows(parts, kSum), splat(1.F));
  const float noise =
      kScoreNoise * __builtin_fabsf(head.scale) * __builtin_sqrtf(static_cast<float>(head.keyFeatures));
  const F32 scoreErrors = noise * load<F32>(scales) * reduceRows(weightedKeyScales, kSum);
  if (sumOfLanes(scoreErrors > kMostScoreError * totals) != 0) return Precision::scoresNeedMore;

  const F32 steps = scalesOf(reduceRows(peaks, kPeak), 255);
  store(inverses, inversesOf(steps));
  for (int r = 0; r < count; ++r) {
    uint8_t* target = space.levels[row + r];
    I32 levelSum{};
    for (int64_t i = 0; i < keys; i += kVectorBytes) {
      const U8 levels = toLevels(scores[r] + i, roundUp(keys, kLanes) - i, inverses[r], 0);
      levelSum = dot4(levelSum, I32(levels), splat(tile::kOnes));
      store(target + i, levels);
    }
    parts[r] = toFloat(levelSum);
  }

  // Many small weights, each rounded to zero, can add up to much of the result.
  const F32 exact = reduceRows(weightSums, kSum), lost = magnitude(steps * reduceRows(parts, kSum) - exact);
  store(scales, steps / totals);
  return sumOfLanes(lost > kMostWeightLost * exact) == 0 ? Precision::enough : Precision::weightsNeedMore;
}

// Writes the upper or the lower byte of each weight's 16-bit level.
void writeWideLevels(const Workspace& space, int rows, int64_t keys, const float* inverses, int shift) {
  for (int r = 0; r < rows; ++r) {
    const float* weights = space.scores[r];
    uint8_t* levels = space.levels[r];
    const F32 inverse = splat(inverses[r]);
    for (int64_t i = 0; i < keys; i += kLanes) {
      const F32 level = load<F32>(weights + i) * inverse * 256;
      storeBytes(levels + i, roundToInt(level > 0 ? level : F32{}) >> shift & 0xff);
    }
  }
}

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
  const uint8_t* starts[kQueryBlock];
  for (int r = 0; r < kQueryBlock; ++r) starts[r] = space.levels[r];
  // Blocks that need float wait for one another, to share the packing of keys and values.
  int64_t done = queryBegin;
  const auto finishInFloat = [&](int64_t end) {
    if (done < end) attend<kIsa>(head, done, end, scratch + space.floats());
  };

  for (int64_t first = queryBegin; first < queryEnd; first += kQueryBlock) {
    const int rows = stepCount(queryEnd - first, kQueryBlock);
    const int64_t keys = keysSeen(head, first + rows);
    float scales[roundUp(kQueryBlock, kLanes)], inverses[roundUp(kQueryBlock, kLanes)];
    findScales({head.query[first], head.query.stride}, rows, head.keyFeatures, scales, inverses);
    for (int r = 0; r < rows; ++r)
      quantizeInto(space.levels[r], head.query[first + r], head.keyFeatures, inverses[r], kZeroPoint);
    multiplyBlock<tile::GeneralTile>(
        {.starts = starts, .count = rows, .segmentDepth = space.keyDepth, .zeroPoint = kZeroPoint}, keyMatrix,
        0, keys, ScoreStore{space.scores, space.keyScales});

    Precision precision = Precision::enough;
    for (int row = 0; row < rows && precision != Precision::scoresNeedMore; row += kLanes) {
      precision = atLeast(precision, weighRows(head, space, first, row, stepCount(rows - row, kLanes), keys,
                                               scales + row, inverses + row));
    }
    if (precision == Precision::scoresNeedMore) continue;
    finishInFloat(first);
    done = first + rows;

    if constexpr (tile::GeneralTile::kActivationOffset != 0) sumValues(head, keys, space);
    const auto mixValues = [&](bool adds) {
      multiplyBlock<tile::GeneralTile>(
          {.starts = starts, .count = rows, .segmentDepth = roundUp(keys, kDepthStep)}, valueMatrix, 0,
          head.valueFeatures, OutputStore{{head.output[first], head.output.stride}, scales, adds});
    };
    if (precision == Precision::weightsNeedMore) writeWideLevels(space, rows, keys, inverses, 8);
    mixValues(false);
    if (precision == Precision::enough) continue;
    writeWideLevels(space, rows, keys, inverses, 0);
    for (int r = 0; r < rows; ++r) scales[r] *= 1.F / 256;
    mixValues(true);
  }
  finishInFloat(queryEnd);
}

}  // namespace jitquant::kernels
