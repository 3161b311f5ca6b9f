// Sizes are read only as symbols here, so that these forms also serve fake and meta tensors.
#include "ops/training/fake_quantize.h"

#include <c10/core/WrapDimMinimal.h>
#include <torch/library.h>

#include <cfloat>
#include <cmath>

#include "kernels/fake_quantize.h"

namespace jitquant::ops::training {
namespace {

at::Tensor widened(const at::Tensor& x) { return x.to(c10::promoteTypes(x.scalar_type(), at::kFloat)); }

at::Tensor isOn(const at::Tensor& flag) { return flag.reshape({}).ne(0); }

// One value per channel, shaped to broadcast over `x`.
at::Tensor along(const at::Tensor& values, const at::Tensor& x, Axis axis) {
  at::DimVector shape(x.dim(), 1);
  if (axis) shape[c10::maybe_wrap_dim(*axis, x.dim())] = -1;
  return values.to(at::kFloat).reshape(shape);
}

}  // namespace

void checkRounding(const char* op, const at::Tensor& x, at::TensorList perChannel, Axis axis,
                   int64_t quantMin, int64_t quantMax) {
  TORCH_CHECK_TYPE(x.is_floating_point() && x.layout() == at::kStrided && !x.is_nested(), "jitquant::", op,
                   ": x must be a dense floating-point tensor, but it is a ", x.toString());
  TORCH_CHECK_VALUE(
      -kernels::kLevelLimit < quantMin && quantMin < quantMax && quantMax < kernels::kLevelLimit,
      "jitquant::", op, ": quant_min must be below quant_max, and both within 2^20 of zero, but got ",
      quantMin, " and ", quantMax);
  TORCH_CHECK_INDEX(!axis || (*axis >= -x.dim() && *axis < x.dim()), "jitquant::", op, ": axis ",
                    axis.value_or(0), " is out of range for a tensor of ", x.dim(), " dimensions");
  const c10::SymInt channels = axis ? x.sym_size(*axis) : 1;
  for (const at::Tensor& values : perChannel) {
    TORCH_CHECK_VALUE(values.sym_numel() == channels, "jitquant::", op,
                      ": scales, zero points and ranges must have one element per channel (", channels,
                      "), but one has ", values.sym_numel());
  }
}

void checkGradient(const at::Tensor& gradient, const at::Tensor& inside) {
  TORCH_CHECK_VALUE(
      gradient.is_floating_point() && inside.scalar_type() == at::kBool &&
          gradient.sym_sizes() == inside.sym_sizes(),
      "jitquant::fake_quantize_backward: grad must be floating-point, and inside must be a bool "
      "tensor of the same shape");
}

void observeRange(const at::Tensor& x, const at::Tensor& minVal, const at::Tensor& maxVal,
                  const at::Tensor& scale, const at::Tensor& zeroPoint, Axis axis, int64_t quantMin,
                  int64_t quantMax, std::optional<int64_t> symmetricZeroPoint,
                  std::optional<double> averaging, double eps, bool onlyFirst, const Switch& enabled) {
  checkRounding("observe_range", x, {minVal, maxVal, scale, zeroPoint}, axis, quantMin, quantMax);
  if (x.sym_numel() == 0) return;
  const at::Tensor values = x.detach().to(at::kFloat);
  const at::Tensor rows = (axis ? values.movedim(*axis, 0) : values.unsqueeze(0)).unsqueeze(-1).flatten(1);
  const at::Tensor seenLow = rows.nan_to_num(INFINITY, INFINITY, INFINITY).amin(1);
  const at::Tensor seenHigh = rows.nan_to_num(-INFINITY, -INFINITY, -INFINITY).amax(1);
  const at::Tensor oldLow = minVal.flatten().to(at::kFloat), oldHigh = maxVal.flatten().to(at::kFloat);
  const at::Tensor isFirst = oldLow.gt(oldHigh);

  const auto moved = [&](const at::Tensor& old, const at::Tensor& seen, double share) {
    return seen.where(isFirst, old.add(seen.sub(old).mul(share)));
  };
  const at::Tensor low = averaging ? moved(oldLow, seenLow, *averaging) : oldLow.minimum(seenLow);
  const at::Tensor high = averaging ? moved(oldHigh, seenHigh, *averaging) : oldHigh.maximum(seenHigh);
  const at::Tensor below = low.clamp_max(0), above = high.clamp_min(0);
  const at::Tensor width = symmetricZeroPoint ? above.maximum(below.neg()).mul(2) : above.sub(below);
  const at::Tensor step = width.div(quantMax - quantMin).clamp_min(eps);
  const at::Tensor zero = symmetricZeroPoint
                              ? step.new_full({1}, *symmetricZeroPoint)
                              : below.div(step).round().neg().add(quantMin).clamp(quantMin, quantMax);

  at::Tensor changes = seenLow.le(seenHigh);
  if (onlyFirst) changes = changes.logical_and(isFirst);
  if (enabled) changes = changes.logical_and(isOn(*enabled));
  const auto update = [&](const at::Tensor& state, const at::Tensor& value) {
    state.copy_(value.where(changes, state.flatten()).view_as(state));
  };
  update(minVal, low);
  update(maxVal, high);
  update(scale, step);
  update(zeroPoint, zero);
}

std::tuple<at::Tensor, at::Tensor> fakeQuantize(const at::Tensor& x, const at::Tensor& scale,
                                                const at::Tensor& zeroPoint, Axis axis, int64_t quantMin,
                                                int64_t quantMax, bool /*quantizeBackward*/,
                                                const Switch& enabled) {
  checkRounding("fake_quantize", x, {scale, zeroPoint}, axis, quantMin, quantMax);
  const at::Tensor step = along(scale, x, axis), zero = along(zeroPoint, x, axis);
  const at::Tensor level = widened(x).mul(step.reciprocal()).round().add(zero);
  const at::Tensor clipped = level.clamp(quantMin, quantMax);
  const at::Tensor rounded = clipped.to(at::kFloat).sub(zero).mul(step).to(x.scalar_type());
  const at::Tensor inside = level.eq(clipped);
  if (!enabled) return {rounded, inside};
  const at::Tensor on = isOn(*enabled);
  return {rounded.where(on, x), inside.logical_or(on.logical_not())};
}

at::Tensor fakeQuantizeBackward(const at::Tensor& gradient, const at::Tensor& inside, bool quantize,
                                const Switch& enabled) {
  checkGradient(gradient, inside);
  at::Tensor masked = inside.mul(gradient);
  if (!quantize || masked.sym_numel() == 0) return masked;
  const at::Tensor wide = widened(masked);
  const at::Tensor step = wide.abs().nan_to_num(0, 0, 0).amax().div(kGradientLevels).clamp_min(FLT_MIN);
  const at::Tensor rounded = wide.mul(step.reciprocal()).round().mul(step).to(masked.scalar_type());
  return enabled ? rounded.where(isOn(*enabled), masked) : rounded;
}

#define JITQUANT_RANGE_SCHEMA                                                                         \
  "Tensor x, Tensor(a!) min_val, Tensor(b!) max_val, Tensor(c!) scale, Tensor(d!) zero_point, "       \
  "int? axis, int quant_min, int quant_max, int? symmetric_zero_point, float? averaging, float eps, " \
  "bool only_first, Tensor? observer_enabled"

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("observe_range(" JITQUANT_RANGE_SCHEMA ") -> ()");
  m.def(
      "fake_quantize(Tensor x, Tensor scale, Tensor zero_point, int? axis, int quant_min, int quant_max, "
      "bool quantize_backward=False, Tensor? enabled=None) -> (Tensor, Tensor)");
  m.def("fake_quantize_backward(Tensor grad, Tensor inside, bool quantize, Tensor? enabled=None) -> Tensor");
  m.def("observe_and_fake_quantize(" JITQUANT_RANGE_SCHEMA
        ", bool quantize_backward, Tensor? fake_quant_enabled) -> Tensor");
}

TORCH_LIBRARY_IMPL(jitquant, CompositeExplicitAutograd, m) {
  m.impl("observe_range", &observeRange);
  m.impl("fake_quantize", &fakeQuantize);
  m.impl("fake_quantize_backward", &fakeQuantizeBackward);
}

}  // namespace jitquant::ops::training
