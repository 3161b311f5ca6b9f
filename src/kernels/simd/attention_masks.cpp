// Whether a query runs in int8 follows from the keys that it sees, and not from the length of the sequence.
// So its result stays the same when tokens that it does not see are added.
#include "kernels/simd/softmax.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// A mask this low swallows any score, so beside a key that is seen it leaves no weight at all.
constexpr float kSwallowingMask = -1e30F;

Sight sightOf(const AttentionHead& head, int64_t query) {
  const int64_t limit = keysSeen(head, query + 1);
  const auto all = static_cast<int32_t>(limit);
  if (!head.addedMask.data && !head.keepMask.data) return {all, all, true, false};
  I32 seen{}, plain{}, ends{};
  forEachVector(limit, [&](int64_t i, int count) {
    F32 mask = head.addedMask.data ? loadSome(head.addedMask[query] + i, count) : F32{};
    if (head.keepMask.data) mask = loadBytes(head.keepMask[query] + i, count) != 0 ? mask : mask - kInfinity;
    mask = keepLanes(mask, count, -kInfinity);
    seen -= mask > kHidingMask;
    plain -= mask == 0;
    ends = mask <= kSwallowingMask ? ends : laneIndices(Lanes{}) + static_cast<int32_t>(i + 1);
  });
  const int32_t keys = sumOfLanes(seen);
  const int32_t end = keys == 0 ? all : reduceLanes(ends, [](I32 a, I32 b) { return atLeast(a, b); });
  return {keys, end, sumOfLanes(plain) == end, false};
}

bool hasInt8Length(const Sight& sight) {
  return sight.keys >= kFewestInt8Tokens && sight.end <= kMostInt8Keys;
}

// Spreads the sample over the keys of the first query that is long enough, since later queries tend to see
// them too. It takes the middle of each stretch, as the first token is often unlike all others.
void chooseSample(const AttentionHead& head, int64_t queryEnd, int32_t* sample) {
  for (int64_t query = 0; query < queryEnd; ++query) {
    const Sight sight = sightOf(head, query);
    if (!hasInt8Length(sight)) continue;
    for (int32_t key = 0, seen = 0, taken = 0; taken < kSampleKeys; ++key) {
      if (sees(head, query, key) && seen++ == (2 * taken + 1) * sight.keys / (2 * kSampleKeys))
        sample[taken++] = key;
    }
    return;
  }
}

bool seesSample(const AttentionHead& head, int64_t query, const Sight& sight, const int32_t* sample) {
  if (sample[kSampleKeys - 1] >= sight.end) return false;
  for (int i = 0; i < kSampleKeys && sight.keys < sight.end; ++i) {
    if (!sees(head, query, sample[i])) return false;
  }
  return true;
}

}  // namespace

template <>
void surveyMasks<kIsa>(const AttentionHead& head, int64_t queryBegin, int64_t queryEnd, MaskSurvey& survey) {
  const bool areAlike = !head.causal && head.addedMask.stride == 0 && head.keepMask.stride == 0;
  chooseSample(head, areAlike ? 1 : queryEnd, survey.sample);
  survey.isUniform = true;
  for (int64_t query = queryBegin; query < queryEnd; ++query) {
    Sight& sight = survey.sights[query];
    if (areAlike && query > queryBegin) {
      sight = survey.sights[queryBegin];
    } else {
      sight = sightOf(head, query);
      sight.suitsInt8 = hasInt8Length(sight) && seesSample(head, query, sight, survey.sample);
    }
    survey.isUniform = survey.isUniform && sight.suitsInt8 && sight.end == survey.sights[queryBegin].end;
  }
}

}  // namespace jitquant::kernels
