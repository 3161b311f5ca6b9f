// Finds which tokens of a padded batch can change a result. Each sample keeps one span of them, which
// follows from its own masks alone.
#include <ATen/ExpandUtils.h>
#include <torch/library.h>

#include <cmath>

#include "ops/runtime/arguments.h"
#include "ops/runtime/tensors.h"
#include "ops/runtime/work.h"

namespace jitquant::ops {
namespace {

// A key whose mask lies this far below another's gets no weight, unless the scores differ by about as much.
// It leaves room for a bias beside the customary mask of -10,000.
constexpr float kHidingGap = 9000;

bool expandsTo(const at::Tensor& x, at::IntArrayRef shape) {
  return isCpuTensorOf(x, x.scalar_type()) && at::is_expandable_to(x.sizes(), shape);
}

// A tensor seen with kRank dimensions. Those that it lacks or repeats have a size of 1, and any index.
template <int kRank>
struct Broadcasting {
  explicit Broadcasting(const at::Tensor& x) : tensor(x) {
    sizes.fill(1);
    for (int64_t dim = -x.dim(); dim < 0; ++dim) {
      if (x.size(dim) == 1 || (x.stride(dim) == 0 && x.size(dim) > 0)) continue;
      sizes[kRank + dim] = x.size(dim);
      strides[kRank + dim] = x.stride(dim);
    }
  }

  at::Tensor tensor;
  std::array<int64_t, kRank> sizes{}, strides{};
};

// The span of one sample, as it grows.
class SpanFinder {
 public:
  SpanFinder(int64_t sample, int64_t length) : sample_(sample), length_(length), span_{length, 0} {}

  Range span() const { return span_.size() > 0 ? span_ : Range{0, length_}; }

  void addSlice(int64_t start, int64_t end) {
    const auto place = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + length_ : i, 0, length_); };
    if (place(start) < place(end))
      span_ = {std::min(span_.begin, place(start)), std::max(span_.end, place(end))};
  }

  // Of [batch, token, 1].
  void addTrue(const Broadcasting<3>& flags) {
    const bool* row = flags.tensor.const_data_ptr<bool>() + sample_ * flags.strides[0];
    addWhere([&](int64_t token) { return row[token * flags.strides[1]]; });
  }

  // Of [batch, head, query, key].
  void addKeysOfAllQueries(const Broadcasting<4>& mask) {
    for (int64_t query = 0; query < mask.sizes[2]; ++query) addKeys(mask, query);
  }

  // Adds the keys that the span's own tokens see, until it holds them all.
  void close(const std::vector<Broadcasting<4>>& masks) {
    span_ = span();
    for (const auto& mask : masks) {
      if (mask.sizes[2] == 1) addKeys(mask, 0);
    }
    for (Range done{span_.begin, span_.begin}; done.size() < span_.size() && span_.size() < length_;) {
      const int64_t query = done.end < span_.end ? done.end++ : --done.begin;
      for (const auto& mask : masks) {
        if (mask.sizes[2] > 1) addKeys(mask, query);
      }
    }
  }

 private:
  template <class Test>
  void addWhere(const Test& holds) {
    int64_t begin = 0, end = length_;
    while (begin < span_.begin && !holds(begin)) ++begin;
    while (end > span_.end && !holds(end - 1)) --end;
    span_ = {begin, end};
  }

  void addKeys(const Broadcasting<4>& mask, int64_t query) {
    const int64_t step = mask.strides[3];
    for (int64_t head = 0; head < mask.sizes[1] && span_.size() < length_; ++head) {
      const int64_t offset = sample_ * mask.strides[0] + head * mask.strides[1] + query * mask.strides[2];
      if (mask.tensor.scalar_type() == at::kBool) {
        const bool* keep = mask.tensor.const_data_ptr<bool>() + offset;
        addWhere([&](int64_t key) { return keep[key * step]; });
        continue;
      }
      const float* added = mask.tensor.const_data_ptr<float>() + offset;
      float peak = -INFINITY;
      for (int64_t key = 0; key < length_; ++key) peak = std::max(peak, added[key * step]);
      addWhere([&](int64_t key) {
        return added[key * step] != -INFINITY && !(peak - added[key * step] >= kHidingGap);
      });
    }
  }

  int64_t sample_, length_;
  Range span_;  // empty as {length, 0}
};

bool isAttentionMask(const at::Tensor& mask, int64_t batch, std::optional<int64_t> queries, int64_t keys) {
  if ((!isCpuTensorOf(mask, at::kBool) && !isCpuTensorOf(mask, at::kFloat)) || mask.dim() < 2) return false;
  return expandsTo(mask, {batch, mask.dim() > 2 ? mask.size(-3) : 1, queries.value_or(mask.size(-2)), keys});
}

Broadcasting<3> tokensWithWeight(const at::Tensor& weights) {
  const Broadcasting<3> distinct(weights);
  const at::Tensor flags = weights.as_strided(distinct.sizes, distinct.strides).to(at::kBool);
  return Broadcasting<3>(distinct.sizes[2] == 1 ? flags : flags.any(2, /*keepdim=*/true));
}

OptionalTensor findTokens(int64_t batch, int64_t length, at::IntArrayRef slices, at::TensorList weights,
                          at::TensorList outerMasks, at::TensorList masks) {
  TORCH_CHECK_VALUE(slices.size() % 2 == 0, "jitquant::find_tokens: slices is ", slices,
                    ", but must hold an end after each start");
  if (batch < 1 || length < 2) return std::nullopt;
  std::vector<Broadcasting<3>> weighted;
  std::vector<Broadcasting<4>> outer, inner;
  for (const at::Tensor& x : weights) {
    if (x.is_nested() || !expandsTo(x, {batch, length, x.dim() > 0 ? x.size(-1) : 1})) return std::nullopt;
    weighted.push_back(tokensWithWeight(x));
  }
  for (const at::Tensor& mask : outerMasks) {
    if (!isAttentionMask(mask, batch, std::nullopt, length)) return std::nullopt;
    outer.emplace_back(mask);
  }
  for (const at::Tensor& mask : masks) {
    if (!isAttentionMask(mask, batch, length, length)) return std::nullopt;
    inner.emplace_back(mask);
  }

  OptionalTensor kept;
  for (int64_t sample = 0; sample < batch; ++sample) {
    SpanFinder finder(sample, length);
    for (size_t i = 0; i < slices.size(); i += 2) finder.addSlice(slices[i], slices[i + 1]);
    for (const auto& flags : weighted) finder.addTrue(flags);
    for (const auto& mask : outer) finder.addKeysOfAllQueries(mask);
    finder.close(inner);
    const Range span = finder.span();
    if (span.size() == length) continue;
    if (!kept) {
      kept = emptyActivation({batch, length}, at::kBool);
      std::fill_n(kept->mutable_data_ptr<bool>(), batch * length, true);
    }
    bool* row = kept->mutable_data_ptr<bool>() + sample * length;
    std::fill(row, row + span.begin, false);
    std::fill(row + span.end, row + length, false);
  }
  return kept;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("expands_to(Tensor x, int[] shape) -> bool", expandsTo);
  m.def(
      "find_tokens(int batch, int length, int[] slices, Tensor[] weights, Tensor[] outer_masks, "
      "Tensor[] masks) -> Tensor?",
      findTokens);
}

}  // namespace jitquant::ops
