// Attention with both multiplies in int8.
//
// Keys and values are packed with their features centred and evened. The softmax ignores the keys' centres,
// the queries take on their sizes, and the result takes back those of the values. Every query gets a scale of
// its own. A value's scale is moved into the weights before they are quantized.
//
// Where 8 bits turn out to be too few for a query's weights, they get 8 more. Where they are too few for its
// scores or its values, it is computed again in float. Each query decides that from the keys that it sees.
#include "kernels/simd/attention_packing.h"
#include "kernels/simd/attention_rounding.h"
#include "kernels/simd/multiply.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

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

JITQUANT_INLINE void quantizeInto(uint8_t* target, const float* values, int64_t count, float inverse,
                                  float zeroPoint) {
  int64_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes)
    store(target + i, toLevels(values + i, kVectorBytes, inverse, zeroPoint));
  if (i < count) store(target + i, toLevels(values + i, count - i, inverse, zeroPoint));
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
      quantizeInto(levels[row + r], evened[r], features, inverses[r], kTokenZeroPoint);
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
  const PackedMatrix keyMatrix = packKeys(head, survey.sample, keys, space);
  const PackedMatrix valueMatrix = packValues(head, survey.sample, keys, space);
  const float greatestScale = greatestKeyScale(space, keys);
  const uint8_t* starts[kQueryBlock];
  for (int r = 0; r < kQueryBlock; ++r) starts[r] = space.levels[r];

  for (int64_t query = queryBegin, summedKeys = 0; query < queryEnd;) {
    Block block;
    query = gatherQueries(survey, query, queryEnd, block);
    if (block.rows == 0) break;
    quantizeQueries(head, space, block);
    multiplyBlock<tile::GeneralTile>(
        {.starts = starts, .count = block.rows, .segmentDepth = space.keyDepth, .zeroPoint = kTokenZeroPoint},
        keyMatrix, 0, block.keys, ScoreStore{space.scores, space.keyScales});
    for (int row = 0; row < block.rows; row += kLanes)
      weighRows(head, survey, space, greatestScale, block, row);
    if (tile::GeneralTile::kActivationOffset != 0 && block.keys != summedKeys)
      sumValues(head, block.keys, space);
    summedKeys = block.keys;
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
