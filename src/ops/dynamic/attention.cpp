#include "ops/dynamic/attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/library.h>

#include <cmath>
#include <tuple>
#include <utility>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/float_rows.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {
namespace {

bool kernelApplies(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                   const OptionalTensor& mask) {
  const int64_t rank = query.dim();
  if (rank < 2 || rank > 4) return false;
  for (const at::Tensor* operand : {&query, &key, &value}) {
    if (!isCpuTensorOf(*operand, at::kFloat) || operand->dim() != rank || operand->numel() == 0 ||
        operand->sizes().slice(0, rank - 2) != query.sizes().slice(0, rank - 2))
      return false;
  }
  if (key.size(-1) != query.size(-1) || key.size(-2) != value.size(-2)) return false;
  if (!mask) return true;
  at::DimVector scores(query.sizes());
  scores.back() = key.size(-2);
  return (isCpuTensorOf(*mask, at::kFloat) || isCpuTensorOf(*mask, at::kBool)) && mask->dim() >= 2 &&
         at::is_expandable_to(mask->sizes(), scores);
}

// The kernel then decides for each query.
bool int8Pays(int64_t queries, int64_t keys, int64_t features) {
  return std::min(queries, keys) >= kernels::kFewestInt8Tokens && std::max(queries, keys) <= INT32_MAX &&
         features <= kernels::kMostInt8Features;
}

// aten's fused kernel lays its output out like the query. Its general path gives a contiguous one.
TensorSpec outputLikeAten(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const OptionalTensor& mask) {
  const bool fused = query.dim() == 4 && query.size(-1) == value.size(-1) && query.stride(-1) == 1 &&
                     key.stride(-1) == 1 && value.stride(-1) == 1 && (!mask || mask->dim() != 3);
  if (fused) {
    if (query.is_non_overlapping_and_dense()) return TensorSpec::of(query);
    const std::vector<int64_t> strides = at::infer_dense_strides(query.sizes(), query.strides());
    if (strides.back() == 1) return TensorSpec::strided(query.sizes(), strides, at::kFloat);
  }
  return floatRows(query.sizes(), value.size(-1));
}

// An argument with `columns` adjacent columns. It is copied if it lacks them, but not along what it repeats.
class HeadsArgument {
 public:
  HeadsArgument(const at::Tensor& source, int64_t columns) : tensor_(source) {
    if (source.size(-1) != columns || (columns > 1 && source.stride(-1) != 1)) {
      at::DimVector sizes(source.sizes());
      for (int64_t d = 0; d < source.dim(); ++d) sizes[d] = source.stride(d) == 0 ? 1 : sizes[d];
      const at::Tensor distinct = source.as_strided(sizes, source.strides());
      sizes.back() = columns;
      tensor_ = distinct.expand(sizes).contiguous();
    }
  }

  Heads heads() const { return {tensor_.const_data_ptr(), tensor_.sizes(), tensor_.strides()}; }

 private:
  at::Tensor tensor_;
};

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const OptionalTensor& mask, bool causal, std::optional<double> scale, bool allowInt8) {
  if (!kernelApplies(query, key, value, mask))
    return at::scaled_dot_product_attention(query, key, value, mask, 0, causal, scale);

  const int64_t keys = key.size(-2), keyFeatures = key.size(-1);
  const AttentionPlan plan(outputLikeAten(query, key, value, mask), keys, keyFeatures, causal, allowInt8);
  const HeadsArgument q(query, keyFeatures), k(key, keyFeatures), v(value, value.size(-1));
  const auto factor = static_cast<float>(scale.value_or(1 / std::sqrt(static_cast<double>(keyFeatures))));
  AttentionPlan::Operands operands{q.heads(), k.heads(), v.heads(), {}, {}, factor};
  if (!mask) return execute(plan, operands);
  const HeadsArgument masks(*mask, keys);
  (mask->scalar_type() == at::kFloat ? operands.addedMask : operands.keepMask) = masks.heads();
  return execute(plan, operands);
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
  const auto& [q, k, v, added, keep, scale] = operands;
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
    if (!int8_) {
      JITQUANT_DISPATCH(isa, kernels::attend)(head, first, last, scratch.data());
      continue;
    }
    const std::tuple masks(head.addedMask.data, head.keepMask.data, first, last);
    if (std::exchange(surveyed, masks) != masks)
      JITQUANT_DISPATCH(isa, kernels::surveyMasks)(head, first, last, survey);
    JITQUANT_DISPATCH(isa, kernels::attendInt8)(head, survey, first, last, scratch.data());
  }
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "attention(Tensor query, Tensor key, Tensor value, Tensor? mask=None, bool is_causal=False, "
      "float? scale=None, bool allow_int8=False) -> Tensor",
      attention);
}

}  // namespace jitquant::ops
