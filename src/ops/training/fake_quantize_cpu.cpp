// The kernels compute in float32. A float64 tensor, or state of another type, takes the ATen form.
#include <torch/library.h>

#include <cfloat>
#include <cmath>

#include "kernels/fake_quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/tensors.h"
#include "ops/training/fake_quantize.h"

namespace jitquant::ops::training {
namespace {

// Threads start at multiples of this, so that they share no cache line of a mask.
constexpr int64_t kPartStep = 64;

bool isOff(const Switch& enabled) { return enabled && !enabled->is_nonzero(); }

bool isArrayOf(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype && tensor.is_contiguous();
}

at::Tensor denseFloats(const at::Tensor& x) {
  return dense(x.scalar_type() == at::kFloat ? x : x.to(at::kFloat)).resolve_neg();
}

// Memory for a very large result comes fresh from the system, and faults on small pages would take longer
// than the rounding does. Weights get huge pages.
at::Tensor emptyLike(const at::Tensor& dense, at::ScalarType dtype) {
  constexpr int64_t kMostReusedFloats = 1 << 22;
  if (dense.numel() <= kMostReusedFloats) return emptyStrided(dense.sizes(), dense.strides(), dtype);
  return emptyWeight({dense.numel()}, dtype).as_strided_(dense.sizes(), dense.strides());
}

at::Tensor narrowed(const at::Tensor& floats, const at::Tensor& like) {
  return like.scalar_type() == at::kFloat ? floats : floats.to(like.scalar_type());
}

// The elements of a dense tensor, cut among threads, and into runs that one kernel call can take.
class Runs {
 public:
  Runs(const at::Tensor& x, Axis axis)
      : channels(axis ? x.size(*axis) : 1),
        perElement(channels > 1 && x.stride(axis.value_or(0)) == 1),
        parts(threadsFor(x.numel() * kElementCost)),
        elements_(x.numel()),
        length_(channels == 1 ? elements_
                : perElement  ? channels
                              : x.stride(axis.value_or(0))) {}

  // Calls body(part, first element, count, first channel).
  template <class Body>
  void forEach(const Body& body) const {
    if (elements_ == 0) return;
    forkParts(parts, [&](int64_t part) {
      const Range range = partOf(elements_, kPartStep, parts, part);
      for (int64_t run = range.begin / length_; run * length_ < range.end; ++run) {
        const int64_t first = std::max(range.begin, run * length_);
        const int64_t count = std::min(range.end, (run + 1) * length_) - first;
        body(part, first, count, perElement ? first - run * length_ : run % channels);
      }
    });
  }

  int64_t channels;
  bool perElement;
  int64_t parts;

 private:
  int64_t elements_, length_;
};

// The least and the greatest finite value of each channel.
std::pair<std::vector<float>, std::vector<float>> extremesOf(const at::Tensor& x, Axis axis) {
  const Runs runs(x, axis);
  std::vector<float> lows(runs.parts * runs.channels, INFINITY), highs(lows.size(), -INFINITY);
  const auto widen = JITQUANT_DISPATCH(activeIsa(), kernels::widenRanges);
  const auto* input = x.const_data_ptr<float>();
  runs.forEach([&](int64_t part, int64_t first, int64_t count, int64_t channel) {
    const int64_t slot = part * runs.channels + channel;
    widen(input + first, count, runs.perElement, &lows[slot], &highs[slot]);
  });
  for (int64_t slot = std::ssize(lows) - 1; slot >= runs.channels; --slot) {
    lows[slot - runs.channels] = std::min(lows[slot - runs.channels], lows[slot]);
    highs[slot - runs.channels] = std::max(highs[slot - runs.channels], highs[slot]);
  }
  return {std::move(lows), std::move(highs)};
}

void observeRangeOnCpu(const at::Tensor& x, const at::Tensor& minVal, const at::Tensor& maxVal,
                       const at::Tensor& scale, const at::Tensor& zeroPoint, Axis axis, int64_t quantMin,
                       int64_t quantMax, std::optional<int64_t> symmetricZeroPoint,
                       std::optional<double> averaging, double eps, bool onlyFirst, const Switch& enabled) {
  if (!isArrayOf(minVal, at::kFloat) || !isArrayOf(maxVal, at::kFloat) || !isArrayOf(scale, at::kFloat) ||
      !isArrayOf(zeroPoint, at::kInt)) {
    return observeRange(x, minVal, maxVal, scale, zeroPoint, axis, quantMin, quantMax, symmetricZeroPoint,
                        averaging, eps, onlyFirst, enabled);
  }
  checkRounding("observe_range", x, {minVal, maxVal, scale, zeroPoint}, axis, quantMin, quantMax);
  const int64_t channels = scale.numel();
  float *lows = minVal.data_ptr<float>(), *highs = maxVal.data_ptr<float>(),
        *scales = scale.data_ptr<float>();
  auto* zeroPoints = zeroPoint.data_ptr<int32_t>();
  if (isOff(enabled) || (onlyFirst && std::equal(lows, lows + channels, highs, std::less_equal()))) return;

  const auto [seenLows, seenHighs] = extremesOf(denseFloats(x), axis);
  const auto share = static_cast<float>(averaging.value_or(0)),
             steps = static_cast<float>(quantMax - quantMin);
  for (int64_t i = 0; i < channels; ++i) {
    const bool isFirst = lows[i] > highs[i];
    if (seenLows[i] > seenHighs[i] || (onlyFirst && !isFirst)) continue;
    const bool moves = averaging && !isFirst;
    lows[i] = moves ? lows[i] + share * (seenLows[i] - lows[i]) : std::min(lows[i], seenLows[i]);
    highs[i] = moves ? highs[i] + share * (seenHighs[i] - highs[i]) : std::max(highs[i], seenHighs[i]);
    const float below = std::min(lows[i], 0.F), above = std::max(highs[i], 0.F);
    const float width = symmetricZeroPoint ? 2 * std::max(above, -below) : above - below;
    scales[i] = std::max(width / steps, static_cast<float>(eps));
    const int64_t affine = std::clamp<int64_t>(quantMin - std::lrint(below / scales[i]), quantMin, quantMax);
    zeroPoints[i] = static_cast<int32_t>(symmetricZeroPoint.value_or(affine));
  }
}

std::tuple<at::Tensor, at::Tensor> fakeQuantizeOnCpu(const at::Tensor& x, const at::Tensor& scale,
                                                     const at::Tensor& zeroPoint, Axis axis, int64_t quantMin,
                                                     int64_t quantMax, bool quantizeBackward,
                                                     const Switch& enabled) {
  const char* op = "fake_quantize";
  if (x.scalar_type() == at::kDouble || !isArrayOf(scale, at::kFloat) || !isArrayOf(zeroPoint, at::kInt))
    return fakeQuantize(x, scale, zeroPoint, axis, quantMin, quantMax, quantizeBackward, enabled);
  checkRounding(op, x, {scale, zeroPoint}, axis, quantMin, quantMax);
  const at::Tensor input = denseFloats(x);
  at::Tensor inside = emptyLike(input, at::kBool);
  if (isOff(enabled)) return {x.clone(), inside.fill_(true)};

  const Runs runs(input, axis);
  const auto* scales = scale.const_data_ptr<float>();
  const auto* zeroPoints = zeroPoint.const_data_ptr<int32_t>();
  for (int64_t i = 0; i < runs.channels; ++i) {
    checkedScale(op, "scale", scales[i]);
    TORCH_CHECK_VALUE(zeroPoints[i] >= quantMin && zeroPoints[i] <= quantMax, "jitquant::", op,
                      ": zero_point must be in [", quantMin, ", ", quantMax, "], but got ", zeroPoints[i]);
  }
  const at::Tensor rounded = emptyLike(input, at::kFloat);
  const auto* source = input.const_data_ptr<float>();
  auto* target = rounded.mutable_data_ptr<float>();
  auto* flags = static_cast<uint8_t*>(inside.mutable_data_ptr());
  const auto kernel = JITQUANT_DISPATCH(activeIsa(), kernels::fakeQuantize);
  runs.forEach([&](int64_t /*part*/, int64_t first, int64_t count, int64_t channel) {
    const kernels::Levels levels{scales + channel, zeroPoints + channel, runs.perElement,
                                 static_cast<int32_t>(quantMin), static_cast<int32_t>(quantMax)};
    kernel(source + first, levels, target + first, flags + first, count);
  });
  return {narrowed(rounded, x), inside};
}

at::Tensor fakeQuantizeBackwardOnCpu(const at::Tensor& gradient, const at::Tensor& inside, bool quantize,
                                     const Switch& enabled) {
  if (gradient.scalar_type() == at::kDouble) return fakeQuantizeBackward(gradient, inside, quantize, enabled);
  checkGradient(gradient, inside);
  const at::Tensor mask = dense(inside);
  const at::Tensor result = emptyLike(mask, at::kFloat);
  const bool isReady = gradient.scalar_type() == at::kFloat && gradient.strides() == mask.strides();
  const auto* source = (isReady ? gradient : result.copy_(gradient)).const_data_ptr<float>();
  const auto* flags = static_cast<const uint8_t*>(mask.const_data_ptr());
  auto* target = result.mutable_data_ptr<float>();

  const Runs runs(mask, std::nullopt);
  std::vector<float> greatest(runs.parts);
  const auto applyMask = JITQUANT_DISPATCH(activeIsa(), kernels::maskGradient);
  runs.forEach([&](int64_t part, int64_t first, int64_t count, int64_t /*channel*/) {
    greatest[part] = applyMask(source + first, flags + first, target + first, count);
  });
  if (quantize && !isOff(enabled)) {
    const float step = std::max(std::ranges::max(greatest) / kGradientLevels, FLT_MIN);
    const auto round = JITQUANT_DISPATCH(activeIsa(), kernels::roundToMultiples);
    runs.forEach([&](int64_t /*part*/, int64_t first, int64_t count, int64_t /*channel*/) {
      round(target + first, step, count);
    });
  }
  return narrowed(result, gradient);
}

}  // namespace

TORCH_LIBRARY_IMPL(jitquant, CPU, m) {
  m.impl("observe_range", &observeRangeOnCpu);
  m.impl("fake_quantize", &fakeQuantizeOnCpu);
  m.impl("fake_quantize_backward", &fakeQuantizeBackwardOnCpu);
}

}  // namespace jitquant::ops::training
