#include "ops/static/pixels/upsample.h"

#include <ATen/ops/upsample_bilinear2d.h>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {

BilinearAxis::BilinearAxis(int64_t input, int64_t output, bool alignCorners, std::optional<double> factor)
    : input(input), output(output), alignCorners(alignCorners) {
  const auto ratio = [](int64_t a, int64_t b) {
    return b > 0 ? static_cast<float>(a) / static_cast<float>(b) : 0.F;
  };
  step = factor ? static_cast<float>(1 / *factor) : ratio(input, output);
  if (alignCorners) step = ratio(input - 1, output - 1);
  if (input == output) step = 1;
}

kernels::Blend BilinearAxis::at(int64_t position) const {
  const auto index = static_cast<float>(position);
  const float place = alignCorners ? step * index : std::max(step * (index + 0.5F) - 0.5F, 0.F);
  const int64_t from = std::min(static_cast<int64_t>(place), input - 1);
  return {from, std::min(from + 1, input - 1), std::min(place - static_cast<float>(from), 1.F)};
}

UpsamplePlan::UpsamplePlan(int64_t batch, int64_t channels, const BilinearAxis& height,
                           const BilinearAxis& width, at::ScalarType dtype)
    : Plan(TensorSpec::channelsLast({batch, channels, height.output, width.output}, 1, dtype)),
      height_(height),
      width_(width) {
  work_ = Work::ofRows(batch * height.output, 2 * width.output * channels * kElementCost);
}

void UpsamplePlan::run(const Operands& operands, void* output, Part part) const {
  const auto& [q, format] = operands;
  const kernels::Epilogue epilogue = format.epilogue(output);
  const float inputScale = format.relative(q.scale);
  const int64_t channels = output_.sizes[1], imageBytes = height_.input * width_.input * channels;
  const Scratch<kernels::Blend> horizontal(width_.output);
  for (int64_t x = 0; x < width_.output; ++x) horizontal.data()[x] = width_.at(x);
  const Scratch<float> scratch(width_.input * channels);
  for (int64_t line = part.rows.begin; line < part.rows.end; ++line) {
    const kernels::BilinearRow row{q.bytes + line / height_.output * imageBytes,
                                   width_.input,
                                   channels,
                                   height_.at(line % height_.output),
                                   horizontal.data(),
                                   width_.output,
                                   inputScale,
                                   q.zeroPoint,
                                   scratch.data()};
    JITQUANT_DISPATCH(activeIsa(), kernels::interpolateRow)(row, epilogue, line * width_.output * channels);
  }
}

namespace {

at::Tensor upsampleBilinear(const at::Tensor& q, double xScale, int64_t xZeroPoint,
                            at::OptionalIntArrayRef outputSize, bool alignCorners,
                            std::optional<at::ArrayRef<double>> factors, std::optional<double> scale,
                            int64_t zeroPoint, std::optional<double> min, std::optional<double> max) {
  const char* op = "upsample_bilinear2d";
  checkTensor(op, "q", q, {at::kByte, at::kFloat});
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
  const BilinearAxis height(q.size(2), extent(0), alignCorners, factor(0)),
      width(q.size(3), extent(1), alignCorners, factor(1));
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const float inputScale = checkedScale(op, "x_scale", xScale);
  const int32_t inputZeroPoint = checkedZeroPoint(op, "x_zero_point", xZeroPoint);
  const at::Tensor input = channelsLast(q, 1);
  if (q.scalar_type() == at::kFloat)
    return format.finish(op, at::upsample_bilinear2d(input.detach(), outputSize, alignCorners, factors));
  return execute(UpsamplePlan(q.size(0), q.size(1), height, width, format.dtype()),
                 {realValues(input, inputScale, inputZeroPoint), format});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  defineFollower(m,
                 "upsample_bilinear2d(Tensor q, float x_scale, int x_zero_point, int[]? output_size, bool "
                 "align_corners, "
                 "float[]? scale_factors, " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
                 &upsampleBilinear);
}

}  // namespace jitquant::ops
