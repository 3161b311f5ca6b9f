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
  watch_ = ClipWatch::current();
}

kernels::ClippingSums OutputFormat::clipping() const {
  if (watch_ == nullptr) return {};
  kernels::ClippingSums clipping = watch_->target();
  const auto level = [&](double bound) { return relative(bound) + static_cast<float>(zeroPoint_); };
  // Where columns have gains, only a bound of zero holds for them all.
  if (min_ && (!clipping.firsts || *min_ == 0)) clipping.low = level(*min_);
  if (max_ && (!clipping.firsts || *max_ == 0)) clipping.high = level(*max_);
  // A range that was calibrated up to a clamp ends within a few levels of it.
  constexpr float kSlack = 2;
  clipping.watchesLow = clipping.low < -kSlack;
  clipping.watchesHigh = clipping.high > 255 + kSlack;
  return clipping;
}

void OutputFormat::watchFloats(const float* values, int64_t count, int64_t start) const {
  if (watch_ == nullptr) return;
  JITQUANT_DISPATCH(activeIsa(), kernels::sumClipping)(values, count, relative(1),
                                                       static_cast<float>(zeroPoint_), clipping(), start);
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
  epilogue.clipping = clipping();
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
  watchFloats(values, count, start);
  return JITQUANT_DISPATCH(activeIsa(), kernels::quantize)(values, {&*scale_, &zeroPoint_},
                                                           static_cast<uint8_t*>(output) + start, count);
}

at::Tensor OutputFormat::finish(const char* op, const at::Tensor& result) const {
  at::Tensor clamped = min_ || max_ ? result.clamp(min_, max_) : result;
  if (!scale_) return clamped;
  const at::Tensor floats = dense(clamped.to(at::kFloat));
  at::Tensor bytes = quantizeTensor(op, "the result", floats, *scale_, zeroPoint_);
  if (watch_ != nullptr) watch_->cover(floats.sizes(), floats.strides());
  watchFloats(floats.const_data_ptr<float>(), floats.numel(), 0);
  return bytes;
}

}  // namespace jitquant::ops
