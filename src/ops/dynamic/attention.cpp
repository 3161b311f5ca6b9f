#include <ATen/ExpandUtils.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/library.h>

#include <cmath>

#include "ops/dynamic/attention_plan.h"
#include "ops/runtime/float_rows.h"

namespace jitquant::ops {
namespace {

// The batch, the heads and the tokens of an operand, as they are before it is packed. Empty if the kernel
// cannot read it.
at::DimVector paddedRows(const at::Tensor& x, const KeptTokens* kept) {
  if (!isCpuTensorOf(x, at::kFloat) || x.dim() < 2 || x.dim() > 4 || x.numel() == 0) return {};
  if (kept == nullptr) return at::DimVector(x.sizes().slice(0, x.dim() - 1));
  if (x.dim() != 4 || x.size(0) != 1 || x.size(2) != kept->count) return {};
  return {kept->batch(), x.size(1), kept->length};
}

bool kernelApplies(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                   const OptionalTensor& mask, const KeptTokens* queryTokens, const KeptTokens* keyTokens) {
  at::DimVector scores = paddedRows(query, queryTokens);
  const at::DimVector keys = paddedRows(key, keyTokens);
  if (scores.empty() || scores.size() != keys.size() || keys != paddedRows(value, keyTokens) ||
      !std::equal(scores.begin(), scores.end() - 1, keys.begin()) || key.size(-1) != query.size(-1))
    return false;
  if (!mask) return true;
  scores.push_back(keys.back());
  return (isCpuTensorOf(*mask, at::kFloat) || isCpuTensorOf(*mask, at::kBool)) && mask->dim() >= 2 &&
         at::is_expandable_to(mask->sizes(), scores);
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
                     const OptionalTensor& mask, bool causal, std::optional<double> scale, bool allowInt8,
                     bool asWritten, const OptionalTensor& keptFlags, bool isQueryPacked) {
  TORCH_CHECK_VALUE(
      !asWritten || (mask && mask->is_floating_point() && scale && !causal),
      "jitquant::attention: as_written needs a scale and a mask that is added, and no is_causal");
  TORCH_CHECK_VALUE(!keptFlags || (mask && !causal),
                    "jitquant::attention: kept needs a mask, and no is_causal");
  std::optional<KeptTokens> kept;
  const KeptTokens* keyTokens = keptFlags ? &kept.emplace("attention", *keptFlags) : nullptr;
  const KeptTokens* queryTokens = isQueryPacked ? keyTokens : nullptr;
  if (!kernelApplies(query, key, value, mask, queryTokens, keyTokens)) {
    constexpr TokenDims kDims{-4, -2};
    const at::Tensor q = queryTokens != nullptr ? unpackTokens(query, *queryTokens, kDims) : query;
    const at::Tensor k = kept ? unpackTokens(key, *kept, kDims) : key,
                     v = kept ? unpackTokens(value, *kept, kDims) : value;
    const at::Tensor result = asWritten && mask && scale
                                  ? q.matmul(k.mT()).mul(*scale).add(*mask).softmax(-1).matmul(v)
                                  : at::scaled_dot_product_attention(q, k, v, mask, 0, causal, scale);
    return queryTokens != nullptr ? packTokens(result, *queryTokens, kDims) : result;
  }

  const int64_t keys = kept ? kept->length : key.size(-2), keyFeatures = key.size(-1);
  const HeadsArgument q(query, keyFeatures), k(key, keyFeatures), v(value, value.size(-1));
  const auto factor = static_cast<float>(scale.value_or(1 / std::sqrt(static_cast<double>(keyFeatures))));
  AttentionPlan::Operands operands{q.heads(), k.heads(), v.heads(), {}, {}, factor, asWritten};
  std::optional<HeadsArgument> masks;
  if (mask) {
    (mask->scalar_type() == at::kFloat ? operands.addedMask : operands.keepMask) =
        masks.emplace(*mask, keys).heads();
  }
  const TensorSpec output = outputLikeAten(query, key, value, mask);
  return kept ? execute(PackedAttentionPlan(output, *kept, isQueryPacked, keyFeatures, allowInt8), operands)
              : execute(AttentionPlan(output, keys, keyFeatures, causal, allowInt8), operands);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "attention(Tensor query, Tensor key, Tensor value, Tensor? mask=None, bool is_causal=False, "
      "float? scale=None, bool allow_int8=False, bool as_written=False, Tensor? kept=None, "
      "bool is_query_packed=True) -> Tensor",
      attention);
}

}  // namespace jitquant::ops
