#include "kernels/attention.h"

#include "kernels/float_test.h"

namespace jitquant::kernels {
namespace {

double exactAttention(const AttentionHead& head, int64_t query, int64_t feature) {
  double total = 0, mixed = 0;
  for (int64_t key = 0; key < head.keys; ++key) {
    if ((head.causal && key > query) || (head.keepMask.data && !head.keepMask[query][key])) continue;
    double score = 0;
    for (int64_t i = 0; i < head.keyFeatures; ++i) score += head.query[query][i] * head.key[key][i];
    const double weight =
        std::exp(score * head.scale + (head.addedMask.data ? head.addedMask[query][key] : 0));
    total += weight;
    mixed += weight * head.value[key][feature];
  }
  return total == 0 ? 0 : mixed / total;
}

template <class ScratchFloats, class Attend>
void sweep(ScratchFloats scratchFloats, Attend attendQueries, double tolerance) {
  std::mt19937 random(0);
  for (int64_t keys = 1; keys < 200; keys += 3) {
    const int64_t queries = 1 + random() % 90, features = 1 + random() % 90, values = 1 + random() % 70;
    const auto q = normalFloats(queries * features, 1), k = normalFloats(keys * features, 2);
    const auto v = normalFloats(keys * values, 3), added = normalFloats(queries * keys, 4);
    std::vector<uint8_t> keep(queries * keys);
    for (uint8_t& flag : keep) flag = keys < 100 ? random() % 2 : random() % 100;
    std::vector<float> output(queries * values);
    const AttentionHead head{.query = {q.data(), features},
                             .key = {k.data(), features},
                             .value = {v.data(), values},
                             .output = {output.data(), values},
                             .addedMask = {keys % 4 == 0 ? added.data() : nullptr, keys},
                             .keepMask = {keys % 4 == 1 ? keep.data() : nullptr, keys},
                             .queries = queries,
                             .keys = keys,
                             .keyFeatures = features,
                             .valueFeatures = values,
                             .scale = 0.15F,
                             .causal = random() % 3 == 0};
    std::vector<float> scratch(scratchFloats(head), NAN);
    attendQueries(head, 0, queries, scratch.data());
    for (int64_t i = 0; i < queries * values; ++i)
      ASSERT_NEAR(output[i], exactAttention(head, i / values, i % values), tolerance) << keys << " keys";
  }
}

}  // namespace

JITQUANT_ISA_SUITE(Attention);

TEST_P(Attention, FloatMatchesExactArithmeticForEveryTailAndMask) {
  sweep(JITQUANT_DISPATCH(isa(), attentionScratchFloats), JITQUANT_DISPATCH(isa(), attend), 1e-5);
}

TEST_P(Attention, Int8StaysNearExactArithmeticForEveryTailAndMask) {
  int64_t suited = 0;
  const auto surveyAndAttend = [&](const AttentionHead& head, int64_t begin, int64_t end, float* scratch) {
    std::vector<Sight> sights(head.queries);
    MaskSurvey survey{{}, sights.data()};
    JITQUANT_DISPATCH(isa(), surveyMasks)(head, begin, end, survey);
    for (const Sight& sight : sights) suited += sight.suitsInt8 ? 1 : 0;
    JITQUANT_DISPATCH(isa(), attendInt8)(head, survey, begin, end, scratch);
  };
  sweep(JITQUANT_DISPATCH(isa(), attentionInt8ScratchFloats), surveyAndAttend, 0.05);
  EXPECT_GT(suited, 1000);
}

TEST_P(Attention, AQuerySuitsInt8IfItSeesEnoughKeysAndTheWholeSample) {
  constexpr int64_t kKeys = 70, kQueries = 5;
  std::vector<float> mask(kQueries * kKeys);
  const auto hide = [&](int64_t query, int64_t begin, int64_t end, float value) {
    std::fill(mask.begin() + query * kKeys + begin, mask.begin() + query * kKeys + end, value);
  };
  hide(0, 47, kKeys, -INFINITY);
  hide(1, 48, kKeys, -1e4F);
  hide(2, 0, 10, -INFINITY);
  hide(3, 0, kKeys, -INFINITY);
  AttentionHead head{};
  head.addedMask = {mask.data(), kKeys};
  head.queries = kQueries;
  head.keys = kKeys;
  Sight sights[kQueries];
  MaskSurvey survey{{}, sights};
  JITQUANT_DISPATCH(isa(), surveyMasks)(head, 0, kQueries, survey);
  const Sight expected[] = {{47, 47, true, false},
                            {48, 70, false, true},
                            {60, 70, false, false},
                            {0, 70, false, false},
                            {70, 70, true, true}};
  for (int query = 0; query < kQueries; ++query) {
    const auto parts = [](const Sight& sight) {
      return std::tuple(sight.keys, sight.end, sight.isPlain, sight.suitsInt8);
    };
    EXPECT_EQ(parts(sights[query]), parts(expected[query])) << "query " << query;
  }
  for (int i = 0; i < kSampleKeys; ++i) EXPECT_EQ(survey.sample[i], 2 * i + 1);
}

}  // namespace jitquant::kernels
