#include "kernels/attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/library.h>

#include <cmath>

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

// Quantizing a token costs more than int8 saves on it, unless it meets enough others. Among very many
// keys, weights that are too small even for 16 bits could add up.
bool int8Pays(int64_t queries, int64_t keys, int64_t features) {
  constexpr int64_t kFewestTokens = 48, kMostKeys = 4096;
  return std::min(queries, keys) >= kFewestTokens && keys <= kMostKeys &&
         features <= kernels::kLargestInt8Attention;
}

// aten's fused kernel lays its output out like the query. Its general path gives a contiguous one.
at::Tensor allocateLikeAten(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            const OptionalTensor& mask) {
  const bool fused = query.dim() == 4 && query.size(-1) == value.size(-1) && query.stride(-1) == 1 &&
                     key.stride(-1) == 1 && value.stride(-1) == 1 && (!mask || mask->dim() != 3);
  if (fused) {
    if (query.is_non_overlapping_and_dense()) return emptyStrided(query.sizes(), query.strides(), at::kFloat);
    at::Tensor output =
        emptyStrided(query.sizes(), at::infer_dense_strides(query.sizes(), query.strides()), at::kFloat);
    if (output.stride(-1) == 1) return output;
  }
  return emptyRows(query.sizes(), value.size(-1));
}

// A tensor seen as [batch, head, row, column], with adjacent columns. Missing dimensions broadcast.
class Heads {
 public:
  Heads() = default;

  Heads(const at::Tensor& source, int64_t columns) : tensor_(source) {
    if (source.size(-1) != columns || (columns > 1 && source.stride(-1) != 1)) {
      at::DimVector sizes(source.sizes());
      for (int64_t d = 0; d < source.dim(); ++d) sizes[d] = source.stride(d) == 0 ? 1 : sizes[d];
      const at::Tensor distinct = source.as_strided(sizes, source.strides());
      sizes.back() = columns;
      tensor_ = distinct.expand(sizes).contiguous();
    }
    for (int64_t d = -tensor_.dim(); d < -1; ++d)
      strides_[4 + d] = tensor_.size(d) == 1 ? 0 : tensor_.stride(d);
    data_ = const_cast<void*>(tensor_.const_data_ptr());
  }

  template <class T>
  kernels::StridedRows<T> rows(int64_t batch, int64_t head) const {
    return {static_cast<T*>(data_) + batch * strides_[0] + head * strides_[1], strides_[2]};
  }

 private:
  at::Tensor tensor_;
  void* data_ = nullptr;
  std::array<int64_t, 3> strides_{};
};

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const OptionalTensor& mask, bool causal, std::optional<double> scale, bool allowInt8) {
  if (!kernelApplies(query, key, value, mask))
    return at::scaled_dot_product_attention(query, key, value, mask, 0, causal, scale);

  at::Tensor output = allocateLikeAten(query, key, value, mask);
  const int64_t queries = query.size(-2), keys = key.size(-2);
  const int64_t keyFeatures = key.size(-1), valueFeatures = value.size(-1);
  const int64_t batches = query.dim() == 4 ? query.size(0) : 1, heads = query.dim() > 2 ? query.size(-3) : 1;
  const Heads q(query, keyFeatures), k(key, keyFeatures), v(value, valueFeatures), out(output, valueFeatures);
  const Heads added = mask && mask->scalar_type() == at::kFloat ? Heads(*mask, keys) : Heads();
  const Heads keep = mask && mask->scalar_type() == at::kBool ? Heads(*mask, keys) : Heads();
  const auto factor = static_cast<float>(scale.value_or(1 / std::sqrt(static_cast<double>(keyFeatures))));

  const kernels::Isa isa = activeIsa();
  const bool int8 = allowInt8 && int8Pays(queries, keys, keyFeatures);
  const auto attend =
      int8 ? JITQUANT_DISPATCH(isa, kernels::attendInt8) : JITQUANT_DISPATCH(isa, kernels::attend);
  const auto scratchFloats = int8 ? JITQUANT_DISPATCH(isa, kernels::attentionInt8ScratchFloats)
                                  : JITQUANT_DISPATCH(isa, kernels::attentionScratchFloats);
  const int64_t blocks = kernels::divideUp(queries, kernels::kQueryBlock);
  const int64_t blockWork = std::min(queries, kernels::kQueryBlock) * keys * (keyFeatures + valueFeatures);
  parallelRanges(batches * heads * blocks, blockWork * kElementCost, 1, [&](Range range) {
    const auto [begin, end] = range;
    for (int64_t index = begin / blocks; index * blocks < end; ++index) {
      const int64_t b = index / heads, h = index % heads;
      const int64_t next = std::min(index + 1, batches * heads - 1);
      const auto upcoming = [&](const Heads& x) {
        return x.rows<const float>(next / heads, next % heads).data;
      };
      const kernels::AttentionHead head{.query = q.rows<const float>(b, h),
                                        .key = k.rows<const float>(b, h),
                                        .value = v.rows<const float>(b, h),
                                        .output = out.rows<float>(b, h),
                                        .addedMask = added.rows<const float>(b, h),
                                        .keepMask = keep.rows<const uint8_t>(b, h),
                                        .keys = keys,
                                        .keyFeatures = keyFeatures,
                                        .valueFeatures = valueFeatures,
                                        .scale = factor,
                                        .causal = causal,
                                        .upcoming = {upcoming(q), upcoming(k), upcoming(v)}};
      const Scratch<float> scratch(scratchFloats(head));
      const int64_t first = std::max<int64_t>(begin - index * blocks, 0) * kernels::kQueryBlock;
      const int64_t last = std::min((end - index * blocks) * kernels::kQueryBlock, queries);
      attend(head, first, last, scratch.data());
    }
  });
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "attention(Tensor query, Tensor key, Tensor value, Tensor? mask=None, bool is_causal=False, "
      "float? scale=None, bool allow_int8=False) -> Tensor",
      attention);
}

}  // namespace jitquant::ops
