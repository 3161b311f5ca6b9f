#include <ATen/ops/cat.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include <cstring>

#include "kernels/add.h"
#include "kernels/quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/scratch.h"
#include "ops/runtime/tensors.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {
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

void requantize(const kernels::RealValues& input, int64_t count, float scale, int32_t zeroPoint,
                uint8_t* output) {
  if (input.floats) {
    return checkFinite(
        "cat", "a part",
        JITQUANT_DISPATCH(activeIsa(), kernels::quantize)(input.floats, {&scale, &zeroPoint}, output, count));
  }
  const kernels::Epilogue epilogue{
      .bytes = output, .zeroPoint = static_cast<float>(zeroPoint), .low = 0, .high = 255};
  // Beyond this ratio every level but zero saturates.
  const float ratio = std::min(input.scale / scale, 256.F);
  JITQUANT_DISPATCH(activeIsa(), kernels::add)(input.bytes, ratio, input.zeroPoint, epilogue, 0, count);
}

at::Tensor cat(at::TensorList tensors, at::ArrayRef<double> scales, at::IntArrayRef zeroPoints,
               int64_t givenDim, double scale, int64_t zeroPoint) {
  const char* op = "cat";
  TORCH_CHECK_VALUE(scales.size() == tensors.size() && zeroPoints.size() == tensors.size(),
                    "jitquant::cat: scales and zero_points must have one element per tensor");
  const OutputFormat format(op, scale, zeroPoint, std::nullopt, std::nullopt);
  std::vector<Operand> parts;
  parts.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    parts.emplace_back(op, "a part", tensors[i], scales[i], zeroPoints[i]);
  const int64_t dim = givenDim < 0 && !parts.empty() ? givenDim + tensors.front().dim() : givenDim;
  const auto sizes = joinedSizes(parts, dim);
  if (!sizes) {
    std::vector<at::Tensor> reals(parts.size());
    std::ranges::transform(parts, reals.begin(), &Operand::real);
    return format.finish(op, at::cat(reals, givenDim));
  }

  const bool isChannelsLast = std::ranges::any_of(
      tensors, [](const at::Tensor& x) { return x.dim() > 2 && x.stride(1) == 1 && !x.is_contiguous(); });
  const auto stridesFor = [&](at::IntArrayRef own) {
    return isChannelsLast ? channelsLastStrides(own, 1) : at::DimVector(c10::contiguous_strides(own));
  };
  at::Tensor output = emptyStrided(*sizes, stridesFor(*sizes), at::kByte);
  if (output.numel() == 0) return output;
  // Each part is a run of bytes in every row of the output.
  const int64_t rowBytes = output.stride(dim) * output.size(dim), rows = output.numel() / rowBytes;
  auto* target = output.mutable_data_ptr<uint8_t>();
  for (const Operand& part : parts) {
    const int64_t run = part.tensor.numel() / rows;
    if (run == 0) continue;
    const at::Tensor input = laidOutAs(part.tensor, stridesFor(part.tensor.sizes()));
    const kernels::RealValues values = part.valuesIn(input);
    const bool isCopy =
        values.bytes && part.scale == static_cast<float>(scale) && part.zeroPoint == zeroPoint;
    const int64_t step = std::max<int64_t>((16 << 10) / run, 1);
    parallelRanges(rows, run * (isCopy ? kCopyCost : kElementCost), step, [&](Range range) {
      const Scratch<uint8_t> converted(isCopy ? 0 : step * run);
      for (int64_t first = range.begin; first < range.end; first += step) {
        const int64_t count = std::min(step, range.end - first);
        if (!isCopy)
          requantize(values.from(first * run), count * run, static_cast<float>(scale),
                     static_cast<int32_t>(zeroPoint), converted.data());
        const uint8_t* source = isCopy ? values.bytes + first * run : converted.data();
        for (int64_t row = 0; row < count; ++row)
          std::memcpy(target + (first + row) * rowBytes, source + row * run, run);
      }
    });
    target += run;
  }
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "cat(Tensor[] tensors, float[] scales, int[] zero_points, int dim, float scale, int zero_point) -> "
      "Tensor",
      &cat);
}

}  // namespace jitquant::ops
