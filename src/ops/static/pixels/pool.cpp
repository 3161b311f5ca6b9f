#include "ops/static/pixels/pool.h"

#include <ATen/ops/adaptive_avg_pool1d.h>
#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/adaptive_avg_pool3d.h>
#include <ATen/ops/avg_pool1d.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/avg_pool3d.h>
#include <ATen/ops/max_pool1d.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/max_pool3d.h>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {
namespace {

Extents outputOf(const PoolWindows& windows) {
  return std::visit([](const auto& some) { return some.output; }, windows);
}

}  // namespace

PoolPlan::PoolPlan(const ImageShape& shape, const PoolWindows& windows, at::ScalarType dtype)
    : Plan(TensorSpec::channelsLast(shape.with(shape.channels, outputOf(windows)), shape.channelDim, dtype)),
      windows_(windows),
      channels_(shape.channels) {
  const int64_t elements = output_.numel();
  if (elements == 0) return;
  int64_t pixelCost = channels_ * kCopyCost;
  std::visit(
      [&](const auto& some) {
        for (int axis = 0; axis < 3; ++axis) pixelCost *= some.at(axis, some.output[axis] / 2).count;
      },
      windows);
  work_ = Work::ofRows(elements / channels_, pixelCost);
}

template <class Kernel>
void PoolPlan::apply(const uint8_t* input, Range pixels, const Kernel& kernel) const {
  const Extents extents = outputOf(windows_);
  const Scratch<kernels::PoolWindow> listed(extents[0] + extents[1] + extents[2]);
  kernels::PoolArgs args{
      .input = input, .channels = channels_, .axes = {}, .pixelBegin = pixels.begin, .pixelEnd = pixels.end};
  std::visit(
      [&](const auto& windows) {
        kernels::PoolWindow* next = listed.data();
        for (int axis = 0; axis < 3; ++axis) {
          args.axes[axis] = {windows.input[axis], extents[axis], windows.dilation[axis], next};
          for (int64_t position = 0; position < extents[axis]; ++position)
            *next++ = windows.at(axis, position);
        }
      },
      windows_);
  kernel(args);
}

void MaxPoolPlan::run(const Operands& operands, void* output, Part part) const {
  apply(operands.q, part.rows, [&](const kernels::PoolArgs& args) {
    JITQUANT_DISPATCH(activeIsa(), kernels::maxPool)(args, static_cast<uint8_t*>(output));
  });
}

void AveragePoolPlan::run(const Operands& operands, void* output, Part part) const {
  apply(operands.q.bytes, part.rows, [&](const kernels::PoolArgs& args) {
    const auto& [q, format] = operands;
    JITQUANT_DISPATCH(activeIsa(), kernels::averagePool)(args, format.relative(q.scale), q.zeroPoint,
                                                         format.epilogue(output));
  });
}

namespace {

ImageShape checkedInput(const char* op, const at::Tensor& q, int64_t dims) {
  checkTensor(op, "q", q, {at::kByte, at::kFloat});
  const ImageShape shape(op, "q", q.sizes(), dims);
  TORCH_CHECK(volume(shape.extents) > 0, "jitquant::", op, ": q has an empty spatial dimension: ", q.sizes());
  return shape;
}

at::Tensor average(const char* op, const at::Tensor& q, double xScale, int64_t xZeroPoint,
                   const ImageShape& shape, const PoolWindows& windows, const OutputFormat& format) {
  const float scale = checkedScale(op, "x_scale", xScale);
  const int32_t zeroPoint = checkedZeroPoint(op, "x_zero_point", xZeroPoint);
  const at::Tensor input = channelsLast(q, shape.channelDim);
  return execute(AveragePoolPlan(shape, windows, format.dtype()),
                 {realValues(input, scale, zeroPoint), format});
}

constexpr const char* kMaxPool[] = {"max_pool1d", "max_pool2d", "max_pool3d"};
constexpr const char* kAvgPool[] = {"avg_pool1d", "avg_pool2d", "avg_pool3d"};
constexpr const char* kAdaptivePool[] = {"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"};

template <int kDims>
at::Tensor maxPool(const at::Tensor& q, at::IntArrayRef kernelSize, at::IntArrayRef stride,
                   at::IntArrayRef padding, at::IntArrayRef dilation, bool ceilMode) {
  const char* op = kMaxPool[kDims - 1];
  const ImageShape shape = checkedInput(op, q, kDims);
  const RegularWindows windows(op, shape, kernelSize, stride, padding, dilation, ceilMode);
  const at::Tensor input = channelsLast(q, shape.channelDim);
  if (q.scalar_type() == at::kFloat) {
    constexpr std::array kOfFloats{at::max_pool1d, at::max_pool2d, at::max_pool3d};
    return kOfFloats[kDims - 1](input.detach(), kernelSize, stride, padding, dilation, ceilMode);
  }
  return execute(MaxPoolPlan(shape, windows), {input.const_data_ptr<uint8_t>()});
}

template <int kDims>
at::Tensor avgPool(const at::Tensor& q, double xScale, int64_t xZeroPoint, at::IntArrayRef kernelSize,
                   at::IntArrayRef stride, at::IntArrayRef padding, bool ceilMode, bool countIncludePad,
                   std::optional<int64_t> divisor, std::optional<double> scale, int64_t zeroPoint,
                   std::optional<double> min, std::optional<double> max) {
  const char* op = kAvgPool[kDims - 1];
  const ImageShape shape = checkedInput(op, q, kDims);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  RegularWindows windows(op, shape, kernelSize, stride, padding, 1, ceilMode);
  TORCH_CHECK(divisor != 0, "jitquant::", op, ": divisor_override must not be zero");
  for (int axis = 0; kDims == 3 && axis < 3; ++axis) {  // a rule that aten has only in three dimensions
    TORCH_CHECK(shape.extents[axis] >= windows.kernel[axis], "jitquant::", op, ": q of shape ", q.sizes(),
                " is smaller than kernel_size ", kernelSize);
  }
  if (q.scalar_type() == at::kFloat) {
    const at::Tensor x = channelsLast(q, shape.channelDim).detach();
    if (kDims == 1)
      return format.finish(op, at::avg_pool1d(x, kernelSize, stride, padding, ceilMode, countIncludePad));
    const auto pool = kDims == 2 ? at::avg_pool2d : at::avg_pool3d;
    return format.finish(op, pool(x, kernelSize, stride, padding, ceilMode, countIncludePad, divisor));
  }
  windows.countsPadding = countIncludePad;
  windows.divisor = divisor;
  return average(op, q, xScale, xZeroPoint, shape, windows, format);
}

at::Tensor avgPool1d(const at::Tensor& q, double xScale, int64_t xZeroPoint, at::IntArrayRef kernelSize,
                     at::IntArrayRef stride, at::IntArrayRef padding, bool ceilMode, bool countIncludePad,
                     std::optional<double> scale, int64_t zeroPoint, std::optional<double> min,
                     std::optional<double> max) {
  return avgPool<1>(q, xScale, xZeroPoint, kernelSize, stride, padding, ceilMode, countIncludePad,
                    std::nullopt, scale, zeroPoint, min, max);
}

template <int kDims>
at::Tensor adaptiveAvgPool(const at::Tensor& q, double xScale, int64_t xZeroPoint, at::IntArrayRef outputSize,
                           std::optional<double> scale, int64_t zeroPoint, std::optional<double> min,
                           std::optional<double> max) {
  const char* op = kAdaptivePool[kDims - 1];
  const ImageShape shape = checkedInput(op, q, kDims);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const Extents output = trailingExtents(perAxis(op, "output_size", outputSize, kDims, 0), kDims);
  if (q.scalar_type() == at::kFloat) {
    constexpr std::array<at::Tensor (*)(const at::Tensor&, at::IntArrayRef), 3> kOfFloats{
        at::adaptive_avg_pool1d, at::adaptive_avg_pool2d, at::adaptive_avg_pool3d};
    return format.finish(op, kOfFloats[kDims - 1](channelsLast(q, shape.channelDim).detach(),
                                                  at::IntArrayRef(output).slice(3 - kDims)));
  }
  return average(op, q, xScale, xZeroPoint, shape, AdaptiveWindows{shape.extents, output}, format);
}

template <int kDims>
void definePools(torch::Library& m) {
  const std::string list = c10::str("int[", kDims, "] ");
  const std::string window = c10::str(list, "kernel_size, ", list, "stride=[], ", list, "padding=0, ");
  const char* input = "(Tensor q, float x_scale, int x_zero_point, ";
  const char* epilogue = JITQUANT_EPILOGUE_SCHEMA ") -> Tensor";
  const std::string average =
      c10::str(kAvgPool[kDims - 1], input, window, "bool ceil_mode=False, bool count_include_pad=True, ");
  m.def(c10::str(kMaxPool[kDims - 1], "(Tensor q, ", window, list,
                 "dilation=1, bool ceil_mode=False) -> Tensor")
            .c_str(),
        &maxPool<kDims>);
  if constexpr (kDims == 1) {
    defineFollower(m, c10::str(average, epilogue), &avgPool1d);
  } else {
    defineFollower(m, c10::str(average, "int? divisor_override=None, ", epilogue), &avgPool<kDims>);
  }
  defineFollower(m, c10::str(kAdaptivePool[kDims - 1], input, list, "output_size, ", epilogue),
                 &adaptiveAvgPool<kDims>);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  definePools<1>(m);
  definePools<2>(m);
  definePools<3>(m);
}

}  // namespace jitquant::ops
