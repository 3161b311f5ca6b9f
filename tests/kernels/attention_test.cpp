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
  for (int64_t keys = 1; keys < 140; keys += 3) {
    const int64_t queries = 1 + random() % 55, features = 1 + random() % 90, values = 1 + random() % 70;
    const auto q = normalFloats(queries * features, 1), k = normalFloats(keys * features, 2);
    const auto v = normalFloats(keys * values, 3), added = normalFloats(queries * keys, 4);
    std::vector<uint8_t> keep(queries * keys);
    for (uint8_t& flag : keep) flag = random() % 2;
    std::vector<float> output(queries * values);
    const AttentionHead head{.query = {q.data(), features},
                             .key = {k.data(), features},
                             .value = {v.data(), values},
                             .output = {output.data(), values},
                             .addedMask = {keys % 4 == 0 ? added.data() : nullptr, keys},
                             .keepMask = {keys % 4 == 1 ? keep.data() : nullptr, keys},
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
  sweep(JITQUANT_DISPATCH(isa(), attentionInt8ScratchFloats), JITQUANT_DISPATCH(isa(), attendInt8), 0.05);
}

}  // namespace jitquant::kernels
