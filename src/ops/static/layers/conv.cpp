// The operators of every convolution.
#include <torch/library.h>

#include "ops/static/layers/fitted_conv.h"
#include "ops/static/values/follower.h"

namespace jitquant::ops {
namespace {

template <int kDims, bool kTransposed>
at::Tensor conv(const at::Tensor& x, double xScale, int64_t xZeroPoint,
                const c10::intrusive_ptr<PackedConv>& weight, std::optional<double> scale, int64_t zeroPoint,
                std::optional<double> min, std::optional<double> max,
                const std::optional<at::Tensor>& residual, double residualScale, int64_t residualZeroPoint,
                std::string_view activation, double alpha, const OptionalTensor& gains, bool takesFloat,
                std::optional<double> quietBelow, double shift, const OptionalTensor& correction,
                const OptionalTensor& usualMeans, double usualMagnitude, double usualContrast,
                const OptionalTensor& boundGains, const OptionalTensor& remainder,
                const OptionalTensor& remainderScales) {
  const char* op = convName(kDims, kTransposed);
  weight->geometry().checkKind(kDims, kTransposed);
  checkTakesFloat(op, x, takesFloat);
  at::Tensor output;
  if (quietBelow) {
    const FittedConv fitted({op,
                             *weight,
                             {op, "x_scale", "x_zero_point", xScale, xZeroPoint},
                             {op, "scale", "zero_point", scale.value_or(0), zeroPoint},
                             {op, "residual_scale", "residual_zero_point", residualScale, residualZeroPoint},
                             min,
                             max,
                             {op, activation, alpha},
                             gains,
                             takesFloat,
                             *quietBelow,
                             shift,
                             correction,
                             usualMeans,
                             usualMagnitude,
                             usualContrast,
                             boundGains,
                             remainder,
                             remainderScales});
    output = fitted.run(x, residual.value_or(at::Tensor()));
  } else {
    const LayerCall call(op, x, xScale, xZeroPoint, {op, scale, zeroPoint, min, max}, residual, residualScale,
                         residualZeroPoint, {op, activation, alpha}, gains,
                         weight->geometry().directChannels());
    output = convolve(call, *weight, x);
  }
  // A residual that could not be fused may have decided the layout.
  if (residual) output = channelsLast(output, output.dim() - kDims - 1);
  return output;
}

template <int kDims, bool kTransposed>
void defineConv(torch::Library& m) {
  const char* schema = JITQUANT_LAYER_SCHEMA(
      JITQUANT_PACKED_CONV,
      ", " JITQUANT_FITTING_SCHEMA
      ", float shift=0., Tensor? correction=None, Tensor? usual_means=None, float usual_magnitude=0., float "
      "usual_contrast=0., Tensor? bound_gains=None, Tensor? remainder=None, Tensor? remainder_scales=None");
  m.def(c10::str(convName(kDims, kTransposed), schema).c_str(), &conv<kDims, kTransposed>);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedConv();
  defineConv<1, false>(m);
  defineConv<2, false>(m);
  defineConv<3, false>(m);
  defineConv<1, true>(m);
  defineConv<2, true>(m);
  defineConv<3, true>(m);
}

}  // namespace jitquant::ops
