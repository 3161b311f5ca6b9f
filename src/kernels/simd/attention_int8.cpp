// Attention with both multiplies in int8.
//
// Each feature of keys and values is first centred and brought to one size, as a sample of the keys shows it.
// The softmax ignores the keys' centres, the queries take on their sizes, and the result takes back those of
// the values. Then every query, key and value gets a scale of its own. A value's scale is moved into the
// weights before they are quantized.
//
// Where 8 bits turn out to be too few for a query's weights, they get 8 more. Where they are too few for its
// scores or its values, it is computed again in float. Each query decides that from the keys that it sees.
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
constexpr float kMostWeightNoise = 0.025F;
// A key whose score errs by more may have lost the weight by which its error is counted.
constexpr float kMostErrorOfOneScore = 1;
// The peak of an even token is about 2.5. Far above that, its other features get too few levels, which for
// keys is borne only while the scores err little.
constexpr float kMostEvenScale = 8.F / 127;
constexpr float kMostUnevenScoreError = 0.02F;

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

// A feature x is evened to x * gain + shift, and is restored by x * size + centre.
struct Features {
  int64_t count;
  float *gains, *shifts, *sizes, *centres;
};

// Goes by the third least and the third greatest of the sample, so that two loud tokens change nothing.
// Sorting the tokens in pairs first halves the work, and seldom changes the result.
void measureFeatures(StridedRows<const float> tokens, const int32_t* sample, const Features& features) {
  const float* rows[kSampleKeys];
  for (int s = 0; s < kSampleKeys; ++s) rows[s] = tokens[sample[s]];
  F32 logSum{};
  forEachVector(features.count, [&](int64_t i, int lanes) {
    F32 least[3], greatest[3];
    JITQUANT_UNROLL for (int rank = 0; rank < 3; ++rank) {
      least[rank] = splat(kInfinity);
      greatest[rank] = splat(-kInfinity);
    }
    for (int s = 0; s < kSampleKeys / 2; ++s) {
      const F32 a = loadSome(rows[s] + i, lanes), b = loadSome(rows[s + kSampleKeys / 2] + i, lanes);
      const F32 low = atMost(a, b), high = atLeast(a, b);
      JITQUANT_UNROLL for (int rank = 2; rank > 0; --rank) {
        least[rank] = atMost(least[rank], atLeast(least[rank - 1], low));
        greatest[rank] = atLeast(greatest[rank], atMost(greatest[rank - 1], high));
      }
      least[0] = atMost(least[0], low);
      greatest[0] = atLeast(greatest[0], high);
    }
    const F32 middle = 0.5F * (greatest[2] + least[2]), half = 0.5F * (greatest[2] - least[2]);
    // A centre that is small, or mostly chance, would only cost quiet tokens their own finer scales.
    const F32 centre = magnitude(middle) > 2 * half ? middle : F32{};
    const F32 size = atLeast(half, fma(magnitude(centre), splat(0x1p-16F), splat(0x1p-40F)));
    store(features.sizes + i, size);
    store(features.centres + i, centre);
    // The bits of a float grow about as its logarithm does.
    logSum += keepLanes(toFloat(I32(size) >> 20), lanes, 0);
  });
  // A feature whose size is near the typical one takes that, since a small sample errs by as much.
  constexpr float kLeeway = 1.5F;
  const F32 typical = F32(roundToInt(splat(sumOfLanes(logSum) / static_cast<float>(features.count))) << 20);
  for (int64_t i = 0; i < features.count; i += kLanes) {
    const F32 own = load<F32>(features.sizes + i);
    const F32 size = atMost(atLeast(typical, own * (1 / kLeeway)), own * kLeeway), gain = 1.F / size;
    store(features.sizes + i, size);
    store(features.gains + i, gain);
    store(features.shifts + i, -load<F32>(features.centres + i) * gain);
  }
}

// Writes x * gain + shift for up to kLanes rows, and gives their scales. Those after the last row are zero.
template <bool kShifts, class RowAt>
JITQUANT_INLINE F32 evenRows(RowAt rowAt, int count, int64_t features, const float* gains,
                             const float* shifts, StridedRows<float> evened) {
  F32 peaks[kLanes] = {};
  const float* sources[kLanes];
  JITQUANT_UNROLL for (int r = 0; r < kLanes; ++r) sources[r] = rowAt(atMost(r, count - 1));
  forEachVector(features, [&](int64_t i, int lanes) {
    const F32 gain = load<F32>(gains + i), shift = kShifts ? load<F32>(shifts + i) : F32{};
    JITQUANT_UNROLL for (int r = 0; r < kLanes; ++r) {
      const F32 even = fma(loadSome(sources[r] + i, lanes), gain, shift);
      store(evened[r] + i, even);
      peaks[r] = kPeak(peaks[r], magnitude(even));
    }
  });
  return keepLanes(scalesOf(reduceRows(peaks, kPeak), 127), count, 0);
}

// A vector of bytes from the next `remaining` values, padded with the zero point.
JITQUANT_INLINE U8 toLevels(const float* values, int64_t remaining, float inverse, float zeroPoint) {
  // Narrow heads have such rows.
  if (remaining == 2 * kLanes) {
    const F32 padding = splat(zeroPoint);
    return roundToBytes(fma(load<F32>(values), splat(inverse), padding),
                        fma(load<F32>(values + kLanes), splat(inverse), padding), padding, padding);
  }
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

  Features takeFeatures(int64_t count) {
    return {count, take<float>(count), take<float>(count), take<float>(count), take<float>(count)};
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
        keyFeatures(takeFeatures(head.keyFeatures)),
        valueFeatures(takeFeatures(head.valueFeatures)),
        floatQueries(take<int32_t>(head.queries)),
        evened(takeRows<float>(roundUp(atLeast(head.keyFeatures, head.valueFeatures), kLanes))),
        scores(takeRows<float>(scoreStride(head.keys))),
        levels(takeRows<uint8_t>(roundUp(atLeast(head.keys, head.keyFeatures), kVectorBytes))) {}

  int64_t floats() const { return used_; }

  int64_t keyDepth, valueDepth;
  int8_t *keys, *values;
  int32_t *keySums, *valueSums;
  float *keyScales, *valueScales;
  Features keyFeatures, valueFeatures;
  int32_t* floatQueries;
  StridedRows<float> evened;  // the tokens that are being quantized
  StridedRows<float> scores;
  StridedRows<uint8_t> levels;  // of the queries, and then of the weights
};

// Where a column of a PackedMatrix has the four weights from position `k` of the depth.
JITQUANT_INLINE int8_t* quadAt(int8_t* matrix, int64_t depth, int64_t column, int64_t k) {
  return matrix + (column & -kBlockColumns) * depth + (column & (kBlockColumns - 1)) * kDepthStep +
         k * kBlockColumns;
}

// Evens up to kLanes keys or values from `first` on, stores their scales, and gives the inverses of those.
JITQUANT_INLINE F32 evenTokens(StridedRows<const float> tokens, int64_t first, int count,
                               const Features& features, float* scales, StridedRows<float> evened) {
  const F32 found = evenRows<true>([&](int r) { return tokens[first + r]; }, count, features.count,
                                   features.gains, features.shifts, evened);
  store(scales + first, found);
  return inversesOf(found);
}

// A key is a column.
PackedMatrix packKeys(const AttentionHead& head, int64_t keys, const Workspace& space) {
  const int64_t depth = space.keyDepth, features = head.keyFeatures;
  for (int64_t first = 0; first < keys; first += kLanes) {
    const int count = stepCount(keys - first, kLanes);
    float inverses[kLanes];
    store(inverses, evenTokens(head.key, first, count, space.keyFeatures, space.keyScales, space.evened));
    I32 sums{};
    for (int64_t k = 0; k < depth; k += kVectorBytes) {
      I32 quads[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        const int row = atMost(i, count - 1);
        quads[i] = I32(toLevels(space.evened[row] + k, features - k, inverses[row], kZeroPoint)) ^ kQuadSigns;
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
  for (int64_t first = 0; first < keys; first += kLanes) {
    const int count = stepCount(keys - first, kLanes);
    float inverses[kLanes];
    store(inverses,
          evenTokens(head.value, first, count, space.valueFeatures, space.valueScales, space.evened));
    for (int step = 0; step < count; step += kDepthStep) {
      const float* rows[kDepthStep];
      F32 factors[kDepthStep];
      JITQUANT_UNROLL for (int i = 0; i < kDepthStep; ++i) {
        const int row = atMost(step + i, count - 1);
        rows[i] = space.evened[row];
        factors[i] = splat(inverses[row]);
      }
      for (int64_t feature = 0; feature < head.valueFeatures; feature += kLanes) {
        U32 quads{};
        JITQUANT_UNROLL for (int i = 0; i < kDepthStep; ++i) {
          // Adding 1.5 * 2^23 rounds to an integer, whose low byte becomes that of the float.
          const F32 rounded = fma(load<F32>(rows[i] + feature), factors[i], splat(0x1.8p23F));
          quads |= (U32(rounded) & 0xff) << (8 * i);
        }
        store(quadAt(space.values, space.valueDepth, feature, first + step), quads);
      }
    }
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

// Adds the sums, in the values' own units, to their centres or to what an earlier pass has stored.
struct OutputStore {
  float* const* outputs;
  const float* rowScales;
  const float *sizes, *centres;
  bool adds;

  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t feature, int count,
                                  F32 (&sums)[kRows][kVectors]) const {
    const OutputStore self = *this;  // which the stores cannot change
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      const float scale = self.rowScales[row + r];
      float* const target = self.outputs[row + r];
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
        const int lanes = v + 1 < kVectors ? kLanes : count - static_cast<int>(v) * kLanes;
        const int64_t i = feature + v * kLanes;
        const F32 base = self.adds ? loadFloats(target + i, lanes) : load<F32>(self.centres + i);
        storeFloats(target + i, fma(sums[r][v] * scale, load<F32>(self.sizes + i), base), lanes);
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

// The queries that are worked on together.
struct Block {
  static constexpr int64_t kPadded = roundUp(kQueryBlock, kLanes);

  int rows;
  int64_t keys;  // the furthest end of their sights
  int32_t queries[kQueryBlock];
  // Of the queries, and then of their results.
  float scales[kPadded];
  float inverses[kPadded];  // turn weights into levels
  // A bit for each row whose weights need 16 bits, and for each that needs float.
  uint32_t wideRows, floatRows;
};
static_assert(Block::kPadded <= 32);

// A bit for each of the first `count` lanes of a comparison that holds.
JITQUANT_INLINE uint32_t bitsOf(I32 holds, int count) {
  return sumOfLanes(holds & (splat(1) << laneIndices(Lanes{}))) & ((1U << count) - 1);
}

// The standard deviation of a score's error, per unit of the query's scale and of the key's.
JITQUANT_INLINE float scoreNoise(const AttentionHead& head) {
  return kScoreNoise * __builtin_fabsf(head.scale) * __builtin_sqrtf(static_cast<float>(head.keyFeatures));
}

void quantizeQueries(const AttentionHead& head, const Workspace& space, Block& block) {
  // Copies, which a store of bytes cannot change.
  const StridedRows<uint8_t> levels = space.levels;
  const StridedRows<float> evened = space.evened;
  const int64_t features = head.keyFeatures;
  for (int row = 0; row < block.rows; row += kLanes) {
    const int count = stepCount(block.rows - row, kLanes);
    const F32 scales = evenRows<false>([&](int r) { return head.query[block.queries[row + r]]; }, count,
                                       head.keyFeatures, space.keyFeatures.sizes, nullptr, space.evened);
    float inverses[kLanes];
    store(block.scales + row, scales);
    store(inverses, inversesOf(scales));
    for (int r = 0; r < count; ++r)
      quantizeInto(levels[row + r], evened[r], features, inverses[r], kZeroPoint);
  }
}

float greatestKeyScale(const Workspace& space, int64_t keys) {
  F32 greatest{};
  for (int64_t i = 0; i < keys; i += kLanes) greatest = atLeast(greatest, load<F32>(space.keyScales + i));
  return maxOfLanes(greatest);
}

bool seesKeyAbove(const AttentionHead& head, const Workspace& space, int64_t query, int64_t keys,
                  float scale) {
  for (int64_t first = 0; first < keys; first += kLanes) {
    if (sumOfLanes(load<F32>(space.keyScales + first) > scale) == 0) continue;
    for (int64_t key = first; key < atMost(first + kLanes, keys); ++key) {
      if (space.keyScales[key] > scale && sees(head, query, key)) return true;
    }
  }
  return false;
}

// Whether the rounding of a row's weights, with this sum of levels, errs by much of its result.
bool hasNoisyLevels(const uint8_t* levels, int64_t keys, const Sight& sight, float levelSum) {
  I32 halfSquares{};
  for (int64_t i = 0; i < keys; i += kVectorBytes) {
    const I32 bytes = load<I32>(levels + i);
    halfSquares = dot4(halfSquares, bytes, bytes >> 1 & 0x7f7f7f7f);
  }
  const float variance = atMost(levelSum, static_cast<float>(sight.keys)) / 12;
  return variance > 2 * kMostWeightNoise * kMostWeightNoise * static_cast<float>(sumOfLanes(halfSquares));
}

// Turns the scores of up to kLanes rows of a block, from `row` on, into weights and their levels.
void weighRows(const AttentionHead& head, const MaskSurvey& survey, const Workspace& space,
               float greatestScale, Block& block, int row) {
  const int count = stepCount(block.rows - row, kLanes);
  const int64_t keys = block.keys;
  const int32_t* queries = block.queries + row;
  const StridedRows<float> scores{space.scores[row], space.scores.stride};
  const StridedRows<uint8_t> levels{space.levels[row], space.levels.stride};
  const float *keyScales = space.keyScales, *valueScales = space.valueScales;
  float *scales = block.scales + row, *inverses = block.inverses + row;
  F32 parts[kLanes], weightedKeyScales[kLanes], weightSums[kLanes], peaks[kLanes];
  for (int r = count; r < kLanes; ++r) parts[r] = weightedKeyScales[r] = weightSums[r] = peaks[r] = F32{};
  for (int r = 0; r < count; ++r) {
    const Sight& sight = survey.sights[queries[r]];
    const float scale = head.scale * scales[r];
    parts[r] = sight.isPlain ? maskScores(nullptr, nullptr, sight.end, keys, scale, scores[r])
                             : maskScores(head, queries[r], keys, scale, scores[r]);
  }

  float largest[kLanes];
  store(largest, reduceRows(parts, kMax));
  for (int r = 0; r < count; ++r) {
    prefetchToken(head, queries[r]);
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

  const F32 steps = scalesOf(reduceRows(peaks, kPeak), 255);
  store(inverses, inversesOf(steps));
  const F32 totals = atLeast(reduceRows(parts, kSum), splat(1.F)), exact = reduceRows(weightSums, kSum);
  const F32 noise = scoreNoise(head) * load<F32>(scales), keyScale = reduceRows(weightedKeyScales, kSum);
  store(scales, steps / totals);
  for (int r = 0; r < count; ++r) {
    I32 levelSum{};
    for (int64_t i = 0; i < keys; i += kVectorBytes) {
      const U8 bytes = toLevels(scores[r] + i, roundUp(keys, kLanes) - i, inverses[r], 0);
      levelSum = dot4(levelSum, I32(bytes), splat(tile::kOnes));
      store(levels[r] + i, bytes);
    }
    parts[r] = toFloat(levelSum);
  }

  const F32 mostEven = kMostEvenScale * totals, levelSums = reduceRows(parts, kSum);
  const F32 mostError = keyScale > mostEven ? splat(kMostUnevenScoreError) : splat(kMostScoreError);
  // A NaN fails these too.
  uint32_t floatRows = bitsOf(~((noise * keyScale <= mostError * totals) & (exact <= mostEven)), count);
  for (uint32_t rest = bitsOf(noise * greatestScale > kMostErrorOfOneScore, count) & ~floatRows; rest != 0;
       rest &= rest - 1) {
    const int r = __builtin_ctz(rest);
    if (seesKeyAbove(head, space, queries[r], keys, kMostErrorOfOneScore / noise[r])) floatRows |= 1U << r;
  }

  // Many small weights, each rounded to zero or to a few levels, can add up to much of the result.
  uint32_t wideRows = bitsOf(magnitude(steps * levelSums - exact) > kMostWeightLost * exact, count);
  constexpr float kMostQuietKeys = 12 * 254 * 254 * kMostWeightNoise * kMostWeightNoise;
  for (int r = 0; static_cast<float>(keys) > kMostQuietKeys && r < count; ++r) {
    if (hasNoisyLevels(levels[r], keys, survey.sights[queries[r]], levelSums[r])) wideRows |= 1U << r;
  }
  block.floatRows |= floatRows << row;
  block.wideRows |= (wideRows & ~floatRows) << row;
}

// Writes the upper or the lower byte of each weight's 16-bit level.
void writeWideLevels(const Workspace& space, const Block& block, int row, int shift) {
  const float* weights = space.scores[row];
  uint8_t* levels = space.levels[row];
  const F32 inverse = splat(block.inverses[row]);
  for (int64_t i = 0; i < block.keys; i += kLanes) {
    const F32 level = load<F32>(weights + i) * inverse * 256;
    storeBytes(levels + i, roundToInt(level > 0 ? level : F32{}) >> shift & 0xff);
  }
}

// Multiplies the values by the levels of the rows whose bits are set, or adds the product with their lower
// bytes.
void mixValues(const AttentionHead& head, const Workspace& space, const PackedMatrix& values,
               const Block& block, uint32_t rows, bool addsLowerBytes) {
  if (rows == 0) return;
  for (uint32_t rest = block.wideRows; rest != 0; rest &= rest - 1)
    writeWideLevels(space, block, __builtin_ctz(rest), addsLowerBytes ? 0 : 8);
  const uint8_t* starts[kQueryBlock];
  float* outputs[kQueryBlock];
  float scales[kQueryBlock];
  const float unit = addsLowerBytes ? 1.F / 256 : 1.F;
  const StridedRows<uint8_t> levels = space.levels;
  const StridedRows<float> output = head.output;
  int count = 0;
  for (; rows != 0; rows &= rows - 1, ++count) {
    const int r = __builtin_ctz(rows);
    starts[count] = levels[r];
    outputs[count] = output[block.queries[r]];
    scales[count] = block.scales[r] * unit;
  }
  multiplyBlock<tile::GeneralTile>(
      {.starts = starts, .count = count, .segmentDepth = roundUp(block.keys, kDepthStep)}, values, 0,
      head.valueFeatures,
      OutputStore{outputs, scales, space.valueFeatures.sizes, space.valueFeatures.centres, addsLowerBytes});
}

// Starts a block with the next queries that suit int8, and returns the query after them.
int64_t gatherQueries(const MaskSurvey& survey, int64_t query, int64_t queryEnd, Block& block) {
  block.wideRows = block.floatRows = 0;
  if (survey.isUniform) {
    block.rows = stepCount(queryEnd - query, kQueryBlock);
    block.keys = survey.sights[query].end;
    for (int r = 0; r < kQueryBlock; ++r) block.queries[r] = static_cast<int32_t>(query + r);
    return query + block.rows;
  }
  int rows = 0;
  int32_t keys = 0;
  for (; query < queryEnd && rows < kQueryBlock; ++query) {
    if (!survey.sights[query].suitsInt8) continue;
    keys = atLeast(keys, survey.sights[query].end);
    block.queries[rows++] = static_cast<int32_t>(query);
  }
  block.rows = rows;
  block.keys = keys;
  return query;
}

// Lists the queries that turn out to need float from `floatQuery` on, and returns the end of that list.
int32_t* attendInBlocks(const AttentionHead& head, const MaskSurvey& survey, int64_t queryBegin,
                        int64_t queryEnd, int64_t keys, const Workspace& space, int32_t* floatQuery) {
  measureFeatures(head.key, survey.sample, space.keyFeatures);
  const PackedMatrix keyMatrix = packKeys(head, keys, space);
  measureFeatures(head.value, survey.sample, space.valueFeatures);
  const PackedMatrix valueMatrix = packValues(head, keys, space);
  const float greatestScale = greatestKeyScale(space, keys);
  const uint8_t* starts[kQueryBlock];
  for (int r = 0; r < kQueryBlock; ++r) starts[r] = space.levels[r];

  for (int64_t query = queryBegin; query < queryEnd;) {
    Block block;
    query = gatherQueries(survey, query, queryEnd, block);
    if (block.rows == 0) break;
    quantizeQueries(head, space, block);
    multiplyBlock<tile::GeneralTile>(
        {.starts = starts, .count = block.rows, .segmentDepth = space.keyDepth, .zeroPoint = kZeroPoint},
        keyMatrix, 0, block.keys, ScoreStore{space.scores, space.keyScales});
    for (int row = 0; row < block.rows; row += kLanes)
      weighRows(head, survey, space, greatestScale, block, row);
    if constexpr (tile::GeneralTile::kActivationOffset != 0) sumValues(head, block.keys, space);
    const uint32_t int8Rows = ((1U << block.rows) - 1) & ~block.floatRows;
    mixValues(head, space, valueMatrix, block, int8Rows, /*addsLowerBytes=*/false);
    mixValues(head, space, valueMatrix, block, block.wideRows, /*addsLowerBytes=*/true);
    for (uint32_t rest = block.floatRows; rest != 0; rest &= rest - 1)
      *floatQuery++ = block.queries[__builtin_ctz(rest)];
  }
  return floatQuery;
}

}  // namespace

template <>
int64_t attentionInt8ScratchFloats<kIsa>(const AttentionHead& head) {
  return Workspace(head, nullptr).floats() + attentionScratchFloats<kIsa>(head);
}

template <>
void attendInt8<kIsa>(const AttentionHead& head, const MaskSurvey& survey, int64_t queryBegin,
                      int64_t queryEnd, float* scratch) {
  const Workspace space(head, scratch);
  // Queries that need float wait for one another, to share the packing of keys and values.
  int32_t* floatQuery = space.floatQueries;
  int32_t keys = survey.isUniform ? survey.sights[queryBegin].end : 0;
  for (int64_t query = queryBegin; query < queryEnd && !survey.isUniform; ++query) {
    const Sight& sight = survey.sights[query];
    if (sight.suitsInt8) {
      keys = atLeast(keys, sight.end);
    } else {
      *floatQuery++ = static_cast<int32_t>(query);
    }
  }
  if (keys > 0) floatQuery = attendInBlocks(head, survey, queryBegin, queryEnd, keys, space, floatQuery);
  if (const int64_t count = floatQuery - space.floatQueries; count > 0)
    attendListed<kIsa>(head, survey, space.floatQueries, count, scratch + space.floats());
}

}  // namespace jitquant::kernels
