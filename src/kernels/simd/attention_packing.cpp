// Each feature of keys and values is first centred and brought to one size, as a sample of the keys shows it.
// Then every key and value gets a scale of its own.
#include "kernels/simd/attention_packing.h"

#include "kernels/simd/attention_rounding.h"
#include "kernels/tile/tiles.h"

namespace jitquant::kernels::JITQUANT_SET {
namespace {

constexpr int32_t kQuadSigns = static_cast<int32_t>(0x80808080);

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

}  // namespace

PackedMatrix packKeys(const AttentionHead& head, const int32_t* sample, int64_t keys,
                      const Workspace& space) {
  measureFeatures(head.key, sample, space.keyFeatures);
  // Copies, which a store cannot change.
  const int64_t depth = space.keyDepth, features = head.keyFeatures;
  const StridedRows<float> evened = space.evened;
  int8_t* const packed = space.keys;
  for (int64_t first = 0; first < keys; first += kLanes) {
    const int count = stepCount(keys - first, kLanes);
    float inverses[kLanes];
    store(inverses, evenTokens(head.key, first, count, space.keyFeatures, space.keyScales, evened));
    I32 sums{};
    for (int64_t k = 0; k < depth; k += kVectorBytes) {
      I32 quads[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        const int row = atMost(i, count - 1);
        quads[i] = I32(toLevels(evened[row] + k, features - k, inverses[row], kTokenZeroPoint)) ^ kQuadSigns;
      }
      zip<1, kLanes, __builtin_ctz(kLanes)>(quads);
      for (int i = 0; i < kLanes && k + i * kDepthStep < depth; ++i) {
        store(quadAt(packed, depth, first, k + i * kDepthStep), quads[i]);
        sums = dot4(sums, splat(tile::kOnes), quads[i]);
      }
    }
    store(space.keySums + first, sums);
  }
  return {{.sums = space.keySums}, packed, keys, depth};
}

// The last value is repeated to fill a step, where its weight is zero.
PackedMatrix packValues(const AttentionHead& head, const int32_t* sample, int64_t keys,
                        const Workspace& space) {
  measureFeatures(head.value, sample, space.valueFeatures);
  const int64_t depth = space.valueDepth, features = head.valueFeatures;
  int8_t* const packed = space.values;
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
      for (int64_t feature = 0; feature < features; feature += kLanes) {
        U32 quads{};
        JITQUANT_UNROLL for (int i = 0; i < kDepthStep; ++i) {
          // Adding 1.5 * 2^23 rounds to an integer, whose low byte becomes that of the float.
          const F32 rounded = fma(load<F32>(rows[i] + feature), factors[i], splat(0x1.8p23F));
          quads |= (U32(rounded) & 0xff) << (8 * i);
        }
        store(quadAt(packed, depth, feature, first + step), quads);
      }
    }
  }
  std::memset(space.valueSums, 0, roundUp(features, kLanes) * sizeof(int32_t));
  return {{.sums = space.valueSums}, packed, features, depth};
}

void sumValues(const AttentionHead& head, int64_t keys, const Workspace& space) {
  for (int64_t feature = 0; feature < head.valueFeatures; feature += kLanes) {
    I32 sums{};
    for (int64_t k = 0; k < keys; k += kDepthStep)
      sums = offsetDot4(sums, I32(uint8_t{kDotOffset + 1} - U8{}),
                        load<I32>(quadAt(space.values, space.valueDepth, feature, k)));
    store(space.valueSums + feature, sums);
  }
}

}  // namespace jitquant::kernels::JITQUANT_SET
