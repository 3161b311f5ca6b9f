// The steps of attention between its two multiplies, for one query.
#pragma once

#include "kernels/attention.h"
#include "kernels/packed_matrix.h"
#include "kernels/simd/float_math.h"
#include "kernels/simd/prefetch.h"
#include "kernels/vec/zip.h"

namespace jitquant::kernels::JITQUANT_SET {

inline constexpr auto kSum = [](F32 a, F32 b) { return a + b; };
inline constexpr auto kMax = [](F32 a, F32 b) { return atLeast(a, b); };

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

// A head's rows are short and far apart, so the CPU does not foresee them.
JITQUANT_INLINE void prefetchToken(const AttentionHead& head, int64_t token) {
  if (!head.upcoming[0] || token >= head.keys) return;
  constexpr int64_t kBytes = sizeof(float);
  prefetchBytes(head.upcoming[0], token * head.query.stride * kBytes, head.keyFeatures * kBytes);
  prefetchBytes(head.upcoming[1], token * head.key.stride * kBytes, head.keyFeatures * kBytes);
  prefetchBytes(head.upcoming[2], token * head.value.stride * kBytes, head.valueFeatures * kBytes);
}

// An odd number of vectors, so that the rows of a block spread over the cache's sets.
JITQUANT_INLINE int64_t scoreStride(int64_t keys) { return (divideUp(keys, kLanes) | 1) * kLanes; }

// How many keys matter to the queries before `queryEnd`.
JITQUANT_INLINE int64_t keysSeen(const AttentionHead& head, int64_t queryEnd) {
  return head.causal ? atMost(head.keys, queryEnd) : head.keys;
}

// An added mask this low is meant to hide its key.
inline constexpr float kHidingMask = -100;

JITQUANT_INLINE bool sees(const AttentionHead& head, int64_t query, int64_t key) {
  return key < keysSeen(head, query + 1) && (!head.keepMask.data || head.keepMask[query][key] != 0) &&
         (!head.addedMask.data || head.addedMask[query][key] > kHidingMask);
}

// Scales and masks the first `visible` scores, pads them with -inf to whole vectors of `keys`, and gives each
// lane's largest. Both masks are optional.
JITQUANT_INLINE F32 maskScores(const float* added, const uint8_t* keep, int64_t visible, int64_t keys,
                               float scale, float* scores) {
  F32 largest = splat(-kInfinity);
  forEachVector(visible, [&](int64_t i, int count) {
    F32 score = load<F32>(scores + i) * scale;
    if (added) score += loadSome(added + i, count);
    if (keep) score = loadBytes(keep + i, count) != 0 ? score : score - kInfinity;
    score = keepLanes(score, count, -kInfinity);
    largest = atLeast(largest, score);
    store(scores + i, score);
  });
  for (int64_t i = roundUp(visible, kLanes); i < keys; i += kLanes) store(scores + i, splat(-kInfinity));
  return largest;
}

JITQUANT_INLINE F32 maskScores(const AttentionHead& head, int64_t query, int64_t keys, float scale,
                               float* scores) {
  return maskScores(head.addedMask.data ? head.addedMask[query] : nullptr,
                    head.keepMask.data ? head.keepMask[query] : nullptr,
                    atMost(keys, keysSeen(head, query + 1)), keys, scale, scores);
}

// Calls consume(offset, weights) with the unnormalized softmax, and gives each lane's sum. Their
// total is at least 1, but for a query that sees no key, whose weights are all zero.
template <class Consume>
JITQUANT_INLINE F32 exponentiate(const float* scores, int64_t keys, float largest, Consume consume) {
  const F32 offset = splat(largest == -kInfinity ? 0.F : largest);
  F32 sum{};
  for (int64_t i = 0; i < keys; i += kLanes) {
    const F32 weights = exp2((load<F32>(scores + i) - offset) * kLog2E);
    sum += weights;
    consume(i, weights);
  }
  return sum;
}

}  // namespace jitquant::kernels::JITQUANT_SET
