#include "ops/static/pixels/cat.h"

#include <ATen/ops/cat.h>

#include <cstring>

#include "kernels/add.h"
#include "kernels/quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/operand.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {
namespace {

bool isCopied(const kernels::RealValues& input, float scale, int32_t zeroPoint) {
  return input.bytes && input.scale == scale && input.zeroPoint == zeroPoint;
}

bool requantize(const kernels::RealValues& input, int64_t count, float scale, int32_t zeroPoint,
                const kernels::ClippingSums& clipping, uint8_t* output) {
  const kernels::Isa isa = activeIsa();
  if (input.floats) {
    if (clipping.sums)
      JITQUANT_DISPATCH(isa, kernels::sumClipping)(input.floats, count, 1 / scale,
                                                   static_cast<float>(zeroPoint), clipping, 0);
    return JITQUANT_DISPATCH(isa, kernels::quantize)(input.floats, {&scale, &zeroPoint}, output, count);
  }
  const kernels::Epilogue epilogue{.bytes = output,
                                   .zeroPoint = static_cast<float>(zeroPoint),
                                   .low = 0,
                                   .high = 255,
                                   .clipping = clipping};
  // Beyond this ratio every level but zero is clipped severely.
  const float ratio = std::min(input.scale / scale, 1024.F);
  JITQUANT_DISPATCH(isa, kernels::add)(input.bytes, ratio, input.zeroPoint, epilogue, 0, count);
  return true;
}

}  // namespace

CatPlan::CatPlan(const TensorSpec& output, int64_t dim, c10::ArrayRef<Input> inputs)
    : Plan(output), joinsSamples_(dim == 0) {
  const int64_t elements = output_.numel();
  if (elements == 0) return;
  int64_t rowCost = 0;
  for (const Input& input : inputs) {
    runs_.push_back(input.length * output_.strides[dim]);
    rowBytes_ += runs_.back();
    rowCost += runs_.back() * (input.isCopied ? kCopyCost : kElementCost);
  }
  work_ = Work::ofRows(elements / rowBytes_, rowCost);
}

bool CatPlan::run(const Operands& operands, void* output, Part part) const {
  constexpr int64_t kConvertedBytes = 16 << 10;
  const int64_t rowBytes = rowBytes_;
  auto* target = static_cast<uint8_t*>(output);
  for (size_t i = 0; i < runs_.size(); target += runs_[i++]) {
    const kernels::RealValues& input = operands.inputs[i];
    const int64_t run = runs_[i];
    if (run == 0) continue;
    const bool copies = isCopied(input, operands.scale, operands.zeroPoint);
    const int64_t step = std::max<int64_t>(kConvertedBytes / run, 1);
    const Scratch<uint8_t> converted(copies ? 0 : step * run);
    // It is watched in the order of its own elements.
    kernels::ClippingSums clipping;
    if (operands.watch != nullptr) {
      clipping = operands.watch->target();
      clipping.watchesLow = clipping.watchesHigh = true;
      if (!joinsSamples_ && clipping.samples > 1) clipping.stride = clipping.stride / rowBytes * run;
    }
    for (int64_t first = part.rows.begin; first < part.rows.end; first += step) {
      const int64_t count = std::min(step, part.rows.end - first);
      clipping.start = joinsSamples_ ? target - static_cast<uint8_t*>(output) : first * run;
      if (!copies && !requantize(input.from(first * run), count * run, operands.scale, operands.zeroPoint,
                                 clipping, converted.data()))
        return false;
      const uint8_t* source = copies ? input.bytes + first * run : converted.data();
      for (int64_t row = 0; row < count; ++row)
        std::memcpy(target + (first + row) * rowBytes, source + row * run, run);
    }
  }
  return true;
}

namespace {

// The sizes of the result, if the kernels can read the parts and they fit together.
std::optional<at::DimVector> joinedSizes(const std::vector<Operand>& parts, int64_t dim) {
  if (parts.empty() || dim < 0 || dim >= parts.front().tensor.dim()) return std::nullopt;
  at::DimVector sizes(parts.front().tensor.sizes());
  int64_t total = 0;
  for (const Operand& part : parts) {
    if (!part.suitsKernels() || part.tensor.dim() != std::ssize(sizes)) return std::nullopt;
    total += sizes[dim] = part.tensor.size(dim);
    if (!part.tensor.sizes().equals(sizes)) return std::nullopt;
  }
  sizes[dim] = total;
  return sizes;
}

at::Tensor cat(at::TensorList tensors, at::ArrayRef<double> scales, at::IntArrayRef zeroPoints,
               int64_t givenDim, Bound scale, int64_t zeroPoint) {
  const char* op = "cat";
  TORCH_CHECK_VALUE(scales.size() == tensors.size() && zeroPoints.size() == tensors.size(),
                    "jitquant::cat: scales and zero_points must have one element per tensor");
  const OutputFormat format(op, scale, zeroPoint);
  std::vector<Operand> parts;
  parts.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    parts.emplace_back(op, "a part", tensors[i], scales[i], zeroPoints[i]);
  const int64_t dim = givenDim < 0 && !parts.empty() ? givenDim + tensors.front().dim() : givenDim;
  const auto sizes = joinedSizes(parts, dim);
  if (!sizes || !scale) {
    std::vector<at::Tensor> reals(parts.size());
    std::ranges::transform(parts, reals.begin(), &Operand::real);
    return format.finish(op, at::cat(reals, givenDim));
  }

  const bool isChannelsLast = std::ranges::any_of(
      tensors, [](const at::Tensor& x) { return x.dim() > 2 && x.stride(1) == 1 && !x.is_contiguous(); });
  const auto stridesFor = [&](at::IntArrayRef own) {
    return isChannelsLast ? channelsLastStrides(own, 1) : c10::contiguous_strides(own);
  };
  const auto outputScale = static_cast<float>(*scale);
  const auto outputZeroPoint = static_cast<int32_t>(zeroPoint);
  c10::SmallVector<kernels::RealValues, 8> values;
  c10::SmallVector<CatPlan::Input, 8> inputs;
  for (Operand& part : parts) {
    part.tensor = laidOutAs(part.tensor, stridesFor(part.tensor.sizes()));
    values.push_back(part.valuesIn(part.tensor));
    inputs.push_back({part.tensor.size(dim), isCopied(values.back(), outputScale, outputZeroPoint)});
  }
  return execute(CatPlan({*sizes, stridesFor(*sizes), at::kByte}, dim, inputs),
                 {values, outputScale, outputZeroPoint, ClipWatch::current()}, op, "a part");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  defineFollower(
      m,
      "cat(Tensor[] tensors, float[] scales, int[] zero_points, int dim, float? scale, int zero_point) -> "
      "Tensor",
      &cat);
}

}  // namespace jitquant::ops
