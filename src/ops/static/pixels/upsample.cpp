#include "kernels/upsample.h"

#include <torch/library.h>

#include <cmath>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {
namespace {

// With the rounding of aten, which places pixels in float32.
void listBlends(int64_t input, int64_t output, bool alignCorners, std::optional<double> factor,
                kernels::Blend* blends) {
  const auto ratio = [](int64_t a, int64_t b) {
    return b > 0 ? static_cast<float>(a) / static_cast<float>(b) : 0.F;
  };
  float step = factor ? static_cast<float>(1 / *factor) : ratio(input, output);
  if (alignCorners) step = ratio(input - 1, output - 1);
  if (input == output) step = 1;
  for (int64_t i = 0; i < output; ++i) {
    const auto position = static_cast<float>(i);
    const float place = alignCorners ? step * position : std::max(step * (position + 0.5F) - 0.5F, 0.F);
    const int64_t from = std::min(static_cast<int64_t>(place), input - 1);
    blends[i] = {from, std::min(from + 1, input - 1), std::min(place - static_cast<float>(from), 1.F)};
  }
}

at::Tensor upsampleBilinear(const at::Tensor& q, double xScale, int64_t xZeroPoint,
                            at::OptionalIntArrayRef outputSize, bool alignCorners,
                            std::optional<at::ArrayRef<double>> factors, std::optional<double> scale,
                            int64_t zeroPoint, std::optional<double> min, std::optional<double> max) {
  const char* op = "upsample_bilinear2d";
  checkTensor(op, "q", q, {at::kByte});
  TORCH_CHECK_VALUE(q.dim() == 4 && q.size(2) > 0 && q.size(3) > 0, "jitquant::", op,
                    ": q must be a batch of images that are not empty, but its shape is ", q.sizes());
  TORCH_CHECK_VALUE(outputSize ? !factors && outputSize->size() == 2 : factors && factors->size() == 2,
                    "jitquant::", op, ": give either output_size or scale_factors, with two elements");
  const auto factor = [&](size_t axis) { return factors ? std::optional((*factors)[axis]) : std::nullopt; };
  const auto extent = [&](int axis) {
    const double size = outputSize ? static_cast<double>((*outputSize)[axis])
                                   : static_cast<double>(q.size(2 + axis)) * factor(axis).value_or(0);
    TORCH_CHECK_VALUE(size >= 1 && size < 0x1p31, "jitquant::", op,
                      ": an output size must be at least 1 and fit 32 bits, but it is ", size);
    return static_cast<int64_t>(size);
  };
  const int64_t channels = q.size(1), height = extent(0), width = extent(1);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const at::Tensor input = channelsLast(q, 1);
  at::Tensor output = emptyChannelsLast({q.size(0), channels, height, width}, 1, format.dtype());
  const kernels::Epilogue epilogue = format.epilogue(output);
  const Scratch<kernels::Blend> vertical(height), horizontal(width);
  listBlends(q.size(2), height, alignCorners, factor(0), vertical.data());
  listBlends(q.size(3), width, alignCorners, factor(1), horizontal.data());
  const float inputScale = format.relative(checkedScale(op, "x_scale", xScale));
  const int32_t inputZeroPoint = checkedZeroPoint(op, "x_zero_point", xZeroPoint);
  const auto* images = input.const_data_ptr<uint8_t>();
  const int64_t inputWidth = q.size(3), imageBytes = q.size(2) * inputWidth * channels;
  parallelRanges(q.size(0) * height, 2 * width * channels * kElementCost, 1, [&](Range rows) {
    const Scratch<float> scratch(inputWidth * channels);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      JITQUANT_DISPATCH(activeIsa(), kernels::interpolateRow)
      ({images + row / height * imageBytes, inputWidth, channels, vertical.data()[row % height],
        horizontal.data(), width, inputScale, inputZeroPoint, scratch.data()},
       epilogue, row * width * channels);
    }
  });
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "upsample_bilinear2d(Tensor q, float x_scale, int x_zero_point, int[]? output_size, bool "
      "align_corners, "
      "float[]? scale_factors, " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
      &upsampleBilinear);
}

}  // namespace jitquant::ops
