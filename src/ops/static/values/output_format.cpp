#include "ops/static/values/output_format.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {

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

kernels::Epilogue OutputFormat::epilogue(void* output) const {
  kernels::Epilogue epilogue;
  if (min_) epilogue.low = static_cast<float>(*min_);
  if (max_) epilogue.high = static_cast<float>(*max_);
  if (!scale_) {
    epilogue.floats = static_cast<float*>(output);
    return epilogue;
  }
  epilogue.bytes = static_cast<uint8_t*>(output);
  epilogue.inverseScale = 1 / *scale_;
  epilogue.zeroPoint = static_cast<float>(zeroPoint_);
  for (float* bound : {&epilogue.low, &epilogue.high}) {
    *bound = std::clamp(std::nearbyint(*bound * epilogue.inverseScale) + epilogue.zeroPoint, 0.F, 255.F);
  }
  return epilogue;
}

void OutputFormat::addResidual(kernels::Epilogue& epilogue, const kernels::RealValues& residual) const {
  if (residual.floats) {
    epilogue.residualFloats = residual.floats;
    epilogue.residualScale = epilogue.inverseScale;
  } else if (residual.bytes) {
    epilogue.residualBytes = residual.bytes;
    epilogue.residualScale = relative(residual.scale);
    epilogue.zeroPoint -= epilogue.residualScale * static_cast<float>(residual.zeroPoint);
  }
}

bool OutputFormat::write(float* values, int64_t count, void* output, int64_t start) const {
  if (min_ || max_) {
    const auto low = static_cast<float>(min_.value_or(-INFINITY)),
               high = static_cast<float>(max_.value_or(INFINITY));
    for (int64_t i = 0; i < count; ++i) values[i] = std::clamp(values[i], low, high);
  }
  if (!scale_) {
    std::copy_n(values, count, static_cast<float*>(output) + start);
    return true;
  }
  return JITQUANT_DISPATCH(activeIsa(), kernels::quantize)(values, {&*scale_, &zeroPoint_},
                                                           static_cast<uint8_t*>(output) + start, count);
}

at::Tensor OutputFormat::finish(const char* op, const at::Tensor& result) const {
  const at::Tensor clamped = min_ || max_ ? result.clamp(min_, max_) : result;
  return scale_ ? quantizeTensor(op, "the result", clamped.to(at::kFloat), *scale_, zeroPoint_) : clamped;
}

}  // namespace jitquant::ops
