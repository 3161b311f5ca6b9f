#include "ops/dynamic/embedding.h"

#include <torch/library.h>

#include <numeric>

#include "kernels/quantize_rows.h"
#include "ops/runtime/active_isa.h"
#include "ops/weights/packed_linear.h"
#include "ops/weights/packed_linear_fp16.h"

namespace jitquant::ops {
namespace {

using Table = c10::intrusive_ptr<PackedEmbedding>;
using kernels::RowMerge;

// A tensor of int32 or int64, flattened.
class Integers {
 public:
  Integers(const at::Tensor& source, const char* name) {
    checkTensor("embedding", name, source, {at::kLong, at::kInt});
    tensor_ = source.to(at::kLong).contiguous();
    values = {tensor_.const_data_ptr<int64_t>(), static_cast<size_t>(tensor_.numel())};
  }

  int64_t size() const { return tensor_.numel(); }

  c10::IntArrayRef values;

 private:
  at::Tensor tensor_;
};

void checkIndices(c10::IntArrayRef indices, int64_t rows) {
  for (const int64_t index : indices)
    TORCH_CHECK_INDEX(index >= 0 && index < rows, "jitquant::embedding: index ", index,
                      " is out of range for an embedding of ", rows, " rows");
}

// `readRow(index, output)` writes one row of the table.
at::Tensor lookUp(const at::Tensor& source, int64_t rows, int64_t features,
                  c10::function_ref<void(int64_t, float*)> readRow) {
  const Integers indices(source, "indices");
  checkIndices(indices.values, rows);
  return execute(LookupPlan(source.sizes(), features), {indices.values.data(), readRow});
}

at::Tensor embedding(const Table& table, const at::Tensor& indices) {
  const auto merge = JITQUANT_DISPATCH(activeIsa(), kernels::mergeEmbeddingRow);
  return lookUp(indices, table->rows(), table->features(),
                [&](int64_t index, float* output) { merge(table->row(index), RowMerge::assign, output); });
}

at::Tensor embeddingUnpack(const Table& table) {
  const at::Tensor indices = emptyActivation({table->rows()}, at::kLong);
  std::iota(indices.data_ptr<int64_t>(), indices.data_ptr<int64_t>() + table->rows(), int64_t{0});
  return embedding(table, indices);
}

at::Tensor embeddingTied(const c10::intrusive_ptr<PackedLinear>& weight, const at::Tensor& indices,
                         bool rotate) {
  const auto rotateRow = JITQUANT_DISPATCH(activeIsa(), kernels::rotateRow);
  return lookUp(indices, weight->outFeatures(), weight->inFeatures(), [&](int64_t index, float* output) {
    weight->readRow(index, output);
    if (rotate) rotateRow(output, weight->inFeatures(), output);
  });
}

at::Tensor embeddingFp16(const c10::intrusive_ptr<PackedLinearFp16>& weight, const at::Tensor& indices) {
  return lookUp(indices, weight->outFeatures(), weight->inFeatures(),
                [&](int64_t index, float* output) { weight->readRow(index, output); });
}

// Bag i holds the indices from bounds[i] up to bounds[i + 1].
std::vector<int64_t> bagBounds(const at::Tensor& offsets, int64_t indices, bool includeLast) {
  std::vector<int64_t> bounds = Integers(offsets, "offsets").values.vec();
  if (!includeLast) bounds.push_back(indices);
  const bool startsAtZero = offsets.numel() == 0 ? !includeLast : bounds.front() == 0;
  TORCH_CHECK_VALUE(
      offsets.dim() == 1 && startsAtZero && std::ranges::is_sorted(bounds) && bounds.back() <= indices,
      "jitquant::embedding_bag: offsets must be one-dimensional, start at 0, never fall, and not exceed the ",
      indices, " indices");
  return bounds;
}

at::Tensor embeddingBag(const Table& table, const at::Tensor& source, const at::Tensor& offsets, int64_t mode,
                        const OptionalTensor& sampleWeights, bool includeLast,
                        std::optional<int64_t> padding) {
  const int64_t rows = table->rows();
  TORCH_CHECK_VALUE(mode >= 0 && mode <= static_cast<int64_t>(BagPlan::Mode::max),
                    "jitquant::embedding_bag: mode is ", mode, ", but must be 0 (sum), 1 (mean) or 2 (max)");
  const auto reduction = static_cast<BagPlan::Mode>(mode);
  TORCH_CHECK_VALUE(!sampleWeights || reduction == BagPlan::Mode::sum,
                    "jitquant::embedding_bag: per_sample_weights need mode 0 (sum)");
  TORCH_CHECK_VALUE(!padding || (*padding >= -rows && *padding < rows),
                    "jitquant::embedding_bag: padding_idx is ", *padding, ", but the embedding has ", rows,
                    " rows");
  TORCH_CHECK_VALUE(source.dim() == 1 || source.dim() == 2,
                    "jitquant::embedding_bag: indices must have one or two dimensions");
  const Integers indices(source, "indices");
  const FeatureVector weights("embedding_bag", "per_sample_weights",
                              sampleWeights ? sampleWeights->flatten() : sampleWeights, indices.size());
  std::vector<int64_t> bounds = bagBounds(offsets, indices.size(), includeLast);
  // Only aten's fast kernel stops at a last offset that is short of the end.
  const bool hasStridedWeights = sampleWeights && sampleWeights->flatten().stride(0) != 1;
  if (bounds.size() > 1 && (reduction == BagPlan::Mode::max || padding || hasStridedWeights))
    bounds.back() = indices.size();
  checkIndices(indices.values.slice(0, bounds.back()), rows);
  const int64_t bags = std::ssize(bounds) - 1, skipped = padding ? (*padding + rows) % rows : -1;
  return execute(BagPlan(*table, bags, indices.size(), reduction, skipped),
                 {indices.values.data(), bounds.data(), weights.data()});
}

TensorSpec lookupOutput(at::IntArrayRef indexSizes, int64_t features) {
  at::DimVector sizes;
  for (const int64_t size : indexSizes) sizes.push_back(size);
  sizes.push_back(features);
  return TensorSpec::contiguous(sizes, at::kFloat);
}

}  // namespace

LookupPlan::LookupPlan(at::IntArrayRef indexSizes, int64_t features)
    : Plan(lookupOutput(indexSizes, features)) {
  work_ = rowWork(rowCount(output_.sizes), features);
}

void LookupPlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t features = output_.sizes.back();
  for (int64_t i = part.rows.begin; i < part.rows.end; ++i)
    operands.readRow(operands.indices[i], static_cast<float*>(output) + i * features);
}

BagPlan::BagPlan(const PackedEmbedding& table, int64_t bags, int64_t indices, Mode mode, int64_t skipped)
    : Plan(TensorSpec::contiguous({bags, table.features()}, at::kFloat)),
      table_(&table),
      indices_(indices),
      mode_(mode),
      skipped_(skipped) {
  work_ = rowWork(bags, table.features() * (1 + indices / (bags + 1)));
}

void BagPlan::run(const Operands& operands, void* output, Part part) const {
  for (int64_t bag = part.rows.begin; bag < part.rows.end; ++bag)
    reduce(operands, bag, static_cast<float*>(output) + bag * table_->features());
}

void BagPlan::reduce(const Operands& operands, int64_t bag, float* target) const {
  const auto [indices, bounds, factors] = operands;
  const int64_t features = table_->features(), end = bounds[output_.sizes[0]];
  const auto merge = JITQUANT_DISPATCH(activeIsa(), kernels::mergeEmbeddingRow);
  const RowMerge laterRows = mode_ == Mode::max ? RowMerge::max : RowMerge::add;
  constexpr int64_t kLookAhead = 8;
  int64_t merged = 0;
  for (int64_t i = bounds[bag]; i < bounds[bag + 1]; ++i) {
    if (i + kLookAhead < end) table_->prefetch(indices[i + kLookAhead]);
    if (indices[i] == skipped_) continue;
    kernels::EmbeddingRow row = table_->row(indices[i]);
    if (factors) row.scale *= factors[i], row.offset *= factors[i];
    merge(row, merged++ == 0 ? RowMerge::assign : laterRows, target);
  }
  if (merged == 0) std::fill_n(target, features, 0.F);
  // As in aten, the last bag's mean counts the indices after it too.
  const int64_t size = bag + 1 == output_.sizes[0] ? merged + indices_ - end : merged;
  if (mode_ != Mode::mean || size < 2) return;
  const float share = 1.F / static_cast<float>(size);
  for (int64_t i = 0; i < features; ++i) target[i] *= share;
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedEmbedding();
  registerPackedLinear();
  registerPackedLinearFp16();
  m.def("embedding_unpack(" JITQUANT_PACKED_EMBEDDING " packed) -> Tensor", embeddingUnpack);
  m.def("embedding(" JITQUANT_PACKED_EMBEDDING " weight, Tensor indices) -> Tensor", embedding);
  m.def("embedding_bag(" JITQUANT_PACKED_EMBEDDING
        " weight, Tensor indices, Tensor offsets, "
        "int mode=0, Tensor? per_sample_weights=None, bool include_last_offset=False, int? padding_idx=None) "
        "-> Tensor",
        embeddingBag);
  m.def("embedding_tied(" JITQUANT_PACKED_LINEAR " weight, Tensor indices, bool rotate) -> Tensor",
        embeddingTied);
  m.def("embedding_fp16(" JITQUANT_PACKED_LINEAR_FP16 " weight, Tensor indices) -> Tensor", embeddingFp16);
}

}  // namespace jitquant::ops
