#include "ops/runtime/arguments.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace jitquant::ops {

bool isCpuTensorOf(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype && tensor.is_cpu() && tensor.layout() == at::kStrided &&
         !tensor.is_nested();
}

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

FeatureVector::FeatureVector(const char* op, const char* name, const OptionalTensor& source,
                             int64_t features) {
  if (!source || !source->defined()) return;
  checkTensor(op, name, *source, {at::kFloat});
  TORCH_CHECK_VALUE(source->dim() == 1 && source->size(0) == features, "jitquant::", op, ": ", name,
                    " must have shape [", features, "], one value per feature, but has ", source->sizes());
  // Unlike contiguous(), this names aten::contiguous among the library's imports, which a mobile export
  // lists.
  tensor_ = *source->expect_contiguous();
}

}  // namespace jitquant::ops
