#include "ops/runtime/arguments.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/static/values/quantize.h"

namespace jitquant::ops {

void checkTensor(const char* op, const char* name, const at::Tensor& tensor,
                 std::initializer_list<at::ScalarType> dtypes) {
  TORCH_CHECK_VALUE(
      tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested(),
      "jitquant::", op, ": ", name, " must be a dense tensor on the CPU");
  if (std::ranges::find(dtypes, tensor.scalar_type()) != dtypes.end()) return;
  std::string expected;
  for (const at::ScalarType dtype : dtypes) {
    expected += (expected.empty() ? "" : " or ") + std::string(c10::getDtypeNames(dtype).first);
  }
  TORCH_CHECK_TYPE(false, "jitquant::", op, ": ", name, " must be ", expected, ", but it is ",
                   c10::getDtypeNames(tensor.scalar_type()).first);
}

float checkedScale(const char* op, const char* name, double scale) {
  using Limits = std::numeric_limits<float>;
  TORCH_CHECK_VALUE(scale >= Limits::min() && scale <= Limits::max(), "jitquant::", op, ": ", name,
                    " must be positive and in the normal range of float32, but got ", scale);
  return static_cast<float>(scale);
}

int32_t checkedZeroPoint(const char* op, const char* name, int64_t zeroPoint, at::ScalarType dtype) {
  const int64_t lowest = dtype == at::kChar ? -128 : 0;
  TORCH_CHECK_VALUE(zeroPoint >= lowest && zeroPoint <= lowest + 255, "jitquant::", op, ": ", name,
                    " must be in [", lowest, ", ", lowest + 255, "], but got ", zeroPoint);
  return static_cast<int32_t>(zeroPoint);
}

std::optional<kernels::Activation> findActivation(std::string_view name) {
  const auto* found = std::ranges::find(kernels::kActivationNames, name);
  if (found == kernels::kActivationNames.end()) return std::nullopt;
  return static_cast<kernels::Activation>(found - kernels::kActivationNames.begin());
}

void checkFinite(const char* op, const char* name, bool finite) {
  TORCH_CHECK_VALUE(finite, "jitquant::", op, ": ", name,
                    " holds NaN or inf, which 8-bit integers cannot represent. Check the model's input.");
}

ChannelQuantization::ChannelQuantization(const char* op, const at::Tensor& scales,
                                         const at::Tensor& zeroPoints, int64_t channels, at::ScalarType dtype)
    : scales(channels), zeroPoints(channels) {
  checkTensor(op, "scales", scales, {at::kFloat, at::kDouble});
  checkTensor(op, "zero_points", zeroPoints, {at::kLong, at::kInt, at::kShort, at::kChar, at::kByte});
  const auto expand = [&](const char* name, const at::Tensor& values, at::ScalarType wide) {
    TORCH_CHECK_VALUE(values.numel() == 1 || values.numel() == channels, "jitquant::", op, ": ", name,
                      " must have 1 element or one per channel (", channels, "), but has ", values.numel());
    return values.detach().to(wide).reshape(-1).expand(channels).contiguous();
  };
  const at::Tensor wideScales = expand("scales", scales, at::kDouble);
  const at::Tensor wideZeroPoints = expand("zero_points", zeroPoints, at::kLong);
  const auto* scale = wideScales.const_data_ptr<double>();
  const auto* zeroPoint = wideZeroPoints.const_data_ptr<int64_t>();
  for (int64_t i = 0; i < channels; ++i) {
    this->scales[i] = checkedScale(op, "scales", scale[i]);
    this->zeroPoints[i] = checkedZeroPoint(op, "zero_points", zeroPoint[i], dtype);
  }
}

OutputFormat::OutputFormat(const char* op, std::optional<double> scale, int64_t zeroPoint,
                           std::optional<double> min, std::optional<double> max)
    : min_(min), max_(max) {
  TORCH_CHECK_VALUE(min.value_or(-INFINITY) <= max.value_or(INFINITY), "jitquant::", op,
                    ": min must not exceed max, and neither may be NaN");
  if (!scale) return;
  scale_ = checkedScale(op, "scale", *scale);
  zeroPoint_ = checkedZeroPoint(op, "zero_point", zeroPoint);
}

float OutputFormat::relative(double scale) const {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(scale / scale_.value_or(1), -kLargest, kLargest));
}

kernels::Epilogue OutputFormat::epilogue(const at::Tensor& output) const {
  kernels::Epilogue epilogue;
  if (min_) epilogue.low = static_cast<float>(*min_);
  if (max_) epilogue.high = static_cast<float>(*max_);
  if (!scale_) {
    epilogue.floats = static_cast<float*>(output.mutable_data_ptr());
    return epilogue;
  }
  epilogue.bytes = static_cast<uint8_t*>(output.mutable_data_ptr());
  epilogue.inverseScale = 1 / *scale_;
  epilogue.zeroPoint = static_cast<float>(zeroPoint_);
  for (float* bound : {&epilogue.low, &epilogue.high}) {
    *bound = std::clamp(std::nearbyint(*bound * epilogue.inverseScale) + epilogue.zeroPoint, 0.F, 255.F);
  }
  return epilogue;
}

void OutputFormat::addResidual(kernels::Epilogue& epilogue, const at::Tensor& residual, float scale,
                               int32_t zeroPoint) const {
  if (residual.scalar_type() == at::kFloat) {
    epilogue.residualFloats = residual.const_data_ptr<float>();
    epilogue.residualScale = epilogue.inverseScale;
    return;
  }
  epilogue.residualBytes = residual.const_data_ptr<uint8_t>();
  epilogue.residualScale = relative(scale);
  epilogue.zeroPoint -= epilogue.residualScale * static_cast<float>(zeroPoint);
}

at::Tensor OutputFormat::finish(const char* op, const at::Tensor& result) const {
  const at::Tensor clamped = min_ || max_ ? result.clamp(min_, max_) : result;
  return scale_ ? quantizeTensor(op, "the result", clamped.to(at::kFloat), *scale_, zeroPoint_) : clamped;
}

}  // namespace jitquant::ops
