#include "ops/weights/packed_weight.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/scratch.h"
#include "ops/runtime/tensors.h"

namespace jitquant::ops {
namespace {

constexpr int64_t kPackingCost = 64;  // per weight

at::Tensor copyOf(const at::Tensor& tensor) { return tensor.detach().clone(at::MemoryFormat::Contiguous); }

PlainWeight copyParameters(const PlainWeight& weight) {
  return {{},
          copyOf(weight.scales),
          copyOf(weight.zeroPoints),
          weight.bias ? std::optional(copyOf(*weight.bias)) : std::nullopt};
}

at::Tensor flipSign(const at::Tensor& values, at::ScalarType dtype) {
  return values.view(at::kByte).bitwise_xor(128).view(dtype);
}

}  // namespace

// Zero points are saved in the weight's dtype, a byte each; the last integer is their own dtype.
PackedState PlainWeight::save(std::vector<int64_t> geometry) const {
  geometry.push_back(static_cast<int64_t>(zeroPoints.scalar_type()));
  std::vector<at::Tensor> tensors{values, scales, zeroPoints.to(values.scalar_type())};
  if (bias) tensors.push_back(*bias);
  return {kFormatVersion, std::move(geometry), std::move(tensors)};
}

std::pair<PlainWeight, std::vector<int64_t>> PlainWeight::load(const PackedState& state) {
  checkSavedState(state);
  auto [version, geometry, tensors] = state;
  TORCH_CHECK((tensors.size() == 3 || tensors.size() == 4) && !geometry.empty() && geometry.back() >= 0 &&
                  geometry.back() <= static_cast<int64_t>(at::kLong),
              "jitquant: a saved weight lacks some of its parts. The file is damaged.");
  checkTensor("load", "zero_points", tensors[2], {at::kByte, at::kChar});
  PlainWeight weight{tensors[0], tensors[1], tensors[2].to(static_cast<at::ScalarType>(geometry.back())), {}};
  if (tensors.size() == 4) weight.bias = tensors[3];
  geometry.pop_back();
  return {std::move(weight), std::move(geometry)};
}

void checkWeightValues(const char* op, const at::Tensor& values, int64_t dimensions) {
  checkTensor(op, "weight", values, {at::kChar, at::kByte});
  TORCH_CHECK_VALUE(values.dim() == dimensions && values.numel() > 0, "jitquant::", op, ": weight must have ",
                    dimensions, " dimensions, none of them empty, but its shape is ", values.sizes());
}

WeightColumns::WeightColumns(const char* op, const PlainWeight& weight, int64_t channels, int64_t scaleCount,
                             int64_t groups, int64_t repeats)
    : dtype_(weight.values.scalar_type()), count_(channels * repeats) {
  const ChannelQuantization quantization(op, weight.scales, weight.zeroPoints, scaleCount, dtype_);
  if (weight.bias) {
    checkTensor(op, "bias", *weight.bias, {at::kFloat});
    TORCH_CHECK_VALUE(weight.bias->dim() == 1 && weight.bias->numel() == channels, "jitquant::", op,
                      ": bias must have shape [", channels, "], but has ", weight.bias->sizes());
  }
  given_ = copyParameters(weight);

  const int64_t padded = count_ + kernels::kPanelColumns;
  scales_.resize(padded);
  bias_.resize(padded);
  zeroPoints_.resize(padded);
  sums_.resize(padded);
  const float* bias = given_.bias ? given_.bias->const_data_ptr<float>() : nullptr;
  const int64_t groupChannels = channels / groups;
  for (int64_t column = 0; column < count_; ++column) {
    scales_[column] = quantization.scales[column % scaleCount];
    zeroPoints_[column] = quantization.zeroPoints[column % scaleCount] - (dtype_ == at::kByte ? 128 : 0);
    symmetric_ = symmetric_ && zeroPoints_[column] == 0;
    if (bias)
      bias_[column] = bias[column / (groupChannels * repeats) * groupChannels + column % groupChannels];
    TORCH_CHECK_VALUE(std::isfinite(bias_[column]), "jitquant::", op, ": bias holds NaN or inf");
  }
}

at::Tensor WeightColumns::toSigned(const at::Tensor& values) const {
  return dtype_ == at::kByte ? flipSign(values.contiguous(), at::kChar) : values.contiguous();
}

PlainWeight WeightColumns::withValues(const at::Tensor& signedValues) const {
  PlainWeight weight = copyParameters(given_);
  weight.values = dtype_ == at::kByte ? flipSign(signedValues, at::kByte) : signedValues;
  return weight;
}

void WeightColumns::summarize(const at::Tensor& signedValues) {
  const int64_t length = signedValues.numel() / count_;
  const auto* values = signedValues.const_data_ptr<int8_t>();
  for (int64_t column = 0; column < count_; ++column) {
    const auto summary = kernels::summarizeColumn(values + column * length, length, zeroPoint(column));
    sums_[column] = summary.sum;
    largestSum_ = std::max(largestSum_, 255. * 255. * static_cast<double>(length) * scales_[column]);
    largestBias_ = std::max<double>(largestBias_, std::abs(bias_[column]));
    mayOverflow_ = mayOverflow_ || summary.mayOverflow;
  }
}

kernels::ColumnParameters WeightColumns::from(int64_t column) const {
  return {&scales_[column], &bias_[column], &sums_[column], symmetric_ ? nullptr : &zeroPoints_[column]};
}

PackedMatrices::PackedMatrices(const at::Tensor& signedValues, const WeightColumns& columns,
                               const kernels::DepthLayout& layout, int64_t groups)
    : layout_(layout),
      depth_(layout.depth()),
      groups_(groups),
      groupColumns_(columns.count() / groups),
      storage_(emptyWeight(groups * groupBytes(), at::kChar)) {
  const auto* plain = signedValues.const_data_ptr<int8_t>();
  auto* packed = storage_.mutable_data_ptr<int8_t>();
  const int64_t blockBytes = kernels::kBlockColumns * depth_;
  for (int64_t group = 1; group <= groups; ++group) {
    std::memset(packed + group * groupBytes() - blockBytes, 0, blockBytes);
  }
  parallelRanges(columns.count(), depth_ * kPackingCost, kernels::kBlockColumns, [&](Range range) {
    const Scratch<int8_t> line(depth_);
    for (int64_t column = range.begin; column < range.end; ++column) {
      kernels::packColumn(layout, plain + column * layout.channels * layout.taps, columns.zeroPoint(column),
                          column % groupColumns_, line.data(),
                          packed + column / groupColumns_ * groupBytes());
    }
  });
  tile_ = JITQUANT_DISPATCH(activeIsa(), kernels::chooseTile)(
      {packed, storage_.numel() / depth_, depth_, layout.segmentDepth(), columns.mayOverflow()});
  if (groups == 1 && kernels::addsBesideMultiplies() && !columns.mayOverflow()) {
    std::vector<int32_t> terms(kernels::roundUp(groupColumns_, kernels::kBlockColumns));
    if (JITQUANT_DISPATCH(activeIsa(), kernels::findPairTerms)(matrix(columns, 0), terms.data()))
      pairTerms_ = std::move(terms);
  }
}

kernels::PackedMatrix PackedMatrices::matrix(const WeightColumns& columns, int64_t group) const {
  return {columns.from(group * groupColumns_),
          static_cast<const int8_t*>(storage_.const_data_ptr()) + group * groupBytes(),
          groupColumns_,
          depth_,
          tile_,
          pairTerms_.data()};
}

at::Tensor PackedMatrices::unpack() const {
  const int64_t length = layout_.channels * layout_.taps;
  at::Tensor values = emptyWeight({groups_ * groupColumns_, length}, at::kChar);
  const auto* packed = storage_.const_data_ptr<int8_t>();
  auto* plain = values.mutable_data_ptr<int8_t>();
  const Scratch<int8_t> line(depth_);
  for (int64_t column = 0; column < groups_ * groupColumns_; ++column) {
    kernels::unpackColumn(layout_, packed + column / groupColumns_ * groupBytes(), column % groupColumns_,
                          line.data(), plain + column * length);
  }
  return values;
}

}  // namespace jitquant::ops
