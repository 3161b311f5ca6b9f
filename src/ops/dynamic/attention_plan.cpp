#include "ops/dynamic/attention_plan.h"

#include <cmath>
#include <tuple>
#include <utility>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {
namespace {

// The kernel then decides for each query.
bool int8Pays(int64_t queries, int64_t keys, int64_t features) {
  return std::min(queries, keys) >= kernels::kFewestInt8Tokens && std::max(queries, keys) <= INT32_MAX &&
         features <= kernels::kMostInt8Features;
}

void fillBlindQueriesWithNan(const kernels::AttentionHead& head, int64_t queryBegin, int64_t queryEnd) {
  for (int64_t query = queryBegin; query < queryEnd; ++query) {
    const float* mask = head.addedMask[query];
    if (std::all_of(mask, mask + head.keys, [](float x) { return x == -INFINITY; }))
      std::fill_n(head.output[query], head.valueFeatures, NAN);
  }
}

}  // namespace

AttentionPlan::AttentionPlan(const TensorSpec& output, int64_t keys, int64_t keyFeatures, bool causal,
                             bool allowInt8)
    : Plan(output),
      batches_(output_.sizes.size() == 4 ? output_.sizes[0] : 1),
      heads_(output_.sizes.size() > 2 ? output_.sizes.end()[-3] : 1),
      queries_(output_.sizes.end()[-2]),
      keys_(keys),
      keyFeatures_(keyFeatures),
      causal_(causal),
      int8_(allowInt8 && int8Pays(queries_, keys, keyFeatures)) {
  const int64_t blockWork =
      std::min(queries_, kernels::kQueryBlock) * keys * (keyFeatures + output_.sizes.back());
  work_ = Work::ofRows(batches_ * heads_ * kernels::divideUp(queries_, kernels::kQueryBlock),
                       blockWork * kElementCost);
}

void AttentionPlan::run(const Operands& operands, void* output, Part part) const {
  const auto& [q, k, v, added, keep, scale, blindGivesNan] = operands;
  const Heads out(output, output_.sizes, output_.strides);
  const kernels::Isa isa = activeIsa();
  const auto scratchFloats = int8_ ? JITQUANT_DISPATCH(isa, kernels::attentionInt8ScratchFloats)
                                   : JITQUANT_DISPATCH(isa, kernels::attentionScratchFloats);
  const int64_t blocks = kernels::divideUp(queries_, kernels::kQueryBlock);
  const auto [begin, end] = part.rows;
  const Scratch<kernels::Sight> sights(int8_ ? queries_ : 0);
  kernels::MaskSurvey survey{{}, sights.data()};
  std::tuple<const float*, const uint8_t*, int64_t, int64_t> surveyed{};
  for (int64_t index = begin / blocks; index * blocks < end; ++index) {
    const int64_t b = index / heads_, h = index % heads_;
    const int64_t next = std::min(index + 1, batches_ * heads_ - 1);
    const auto upcoming = [&](const Heads& x) {
      return x.rows<const float>(next / heads_, next % heads_).data;
    };
    const kernels::AttentionHead head{.query = q.rows<const float>(b, h),
                                      .key = k.rows<const float>(b, h),
                                      .value = v.rows<const float>(b, h),
                                      .output = out.rows<float>(b, h),
                                      .addedMask = added.rows<const float>(b, h),
                                      .keepMask = keep.rows<const uint8_t>(b, h),
                                      .queries = queries_,
                                      .keys = keys_,
                                      .keyFeatures = keyFeatures_,
                                      .valueFeatures = output_.sizes.back(),
                                      .scale = scale,
                                      .causal = causal_,
                                      .upcoming = {upcoming(q), upcoming(k), upcoming(v)}};
    const Scratch<float> scratch(scratchFloats(head));
    const int64_t first = std::max<int64_t>(begin - index * blocks, 0) * kernels::kQueryBlock;
    const int64_t last = std::min((end - index * blocks) * kernels::kQueryBlock, queries_);
    if (int8_) {
      const std::tuple masks(head.addedMask.data, head.keepMask.data, first, last);
      if (std::exchange(surveyed, masks) != masks)
        JITQUANT_DISPATCH(isa, kernels::surveyMasks)(head, first, last, survey);
      JITQUANT_DISPATCH(isa, kernels::attendInt8)(head, survey, first, last, scratch.data());
    } else {
      JITQUANT_DISPATCH(isa, kernels::attend)(head, first, last, scratch.data());
    }
    if (blindGivesNan) fillBlindQueriesWithNan(head, first, last);
  }
}

PackedAttentionPlan::PackedAttentionPlan(const TensorSpec& output, const KeptTokens& kept, bool isQueryPacked,
                                         int64_t keyFeatures, bool allowInt8)
    : Plan(output), isQueryPacked_(isQueryPacked) {
  int64_t rows = 0, cost = 0;
  TensorSpec own = output_;
  own.sizes[0] = 1;
  samples_.reserve(kept.spans.size());
  for (int64_t sample = 0; sample < kept.batch(); ++sample) {
    const Range span = kept.spans[sample];
    if (isQueryPacked) own.sizes[2] = span.size();
    const AttentionPlan plan(own, span.size(), keyFeatures, /*causal=*/false, allowInt8);
    const int64_t firstRow = std::exchange(rows, rows + plan.work().whole().rows.size() * span.size());
    samples_.push_back({plan, span, kept.starts[sample], {firstRow, rows}});
    cost += plan.work().cost();
  }
  work_ = Work::ofRows(rows, kernels::divideUp(cost, rows));
}

void PackedAttentionPlan::run(const Operands& operands, void* output, Part part) const {
  for (int64_t index = 0; index < std::ssize(samples_); ++index) {
    const Sample& sample = samples_[index];
    // A block belongs to the part that has its first row.
    const auto blocksBefore = [&](int64_t row) {
      return kernels::divideUp(std::clamp(row, sample.rows.begin, sample.rows.end) - sample.rows.begin,
                               sample.span.size());
    };
    const Range blocks{blocksBefore(part.rows.begin), blocksBefore(part.rows.end)};
    if (blocks.size() == 0) continue;
    const int64_t batch = isQueryPacked_ ? 0 : index, query = isQueryPacked_ ? sample.start : 0;
    const int64_t maskRow = isQueryPacked_ ? sample.span.begin : 0;
    Operands own = operands;
    own.query = own.query.from<float>(batch, query, 0);
    own.key = own.key.from<float>(0, sample.start, 0);
    own.value = own.value.from<float>(0, sample.start, 0);
    own.addedMask = own.addedMask.from<float>(index, maskRow, sample.span.begin);
    own.keepMask = own.keepMask.from<uint8_t>(index, maskRow, sample.span.begin);
    const Heads out(output, output_.sizes, output_.strides);
    sample.plan.run(own, out.rows<float>(batch, 0)[query], {blocks, part.columns});
  }
}

}  // namespace jitquant::ops
