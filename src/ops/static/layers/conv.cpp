// The operators of every convolution.
#include <torch/library.h>

#include "ops/static/layers/conv_plan.h"
#include "ops/static/layers/interleave.h"

namespace jitquant::ops {
namespace {

at::Tensor convolve(const LayerCall& call, const PackedConv& weight, const at::Tensor& x) {
  const ConvGeometry& geometry = weight.geometry();
  const ConvShape shape(geometry, x.sizes());
  // The residual is laid out like the interleaved result, which the epilogue never sees.
  if (geometry.phases() > 1 && call.hasResidual())
    return call.addResidual(convolve(call.beforeResidual(), weight, x));
  at::Tensor direct = call.run<ConvPlan>(shape.directSizes, weight, shape, TensorSpec::of(x));
  if (geometry.phases() == 1) return direct;
  return execute(InterleavePlan(geometry, shape, direct.scalar_type()), {direct.const_data_ptr()});
}

template <int kDims, bool kTransposed>
at::Tensor conv(const at::Tensor& x, double xScale, int64_t xZeroPoint,
                const c10::intrusive_ptr<PackedConv>& weight, std::optional<double> scale, int64_t zeroPoint,
                std::optional<double> min, std::optional<double> max,
                const std::optional<at::Tensor>& residual, double residualScale, int64_t residualZeroPoint,
                std::string_view activation, double alpha, const std::optional<at::Tensor>& gains) {
  const char* op = convName(kDims, kTransposed);
  weight->geometry().checkKind(kDims, kTransposed);
  const LayerCall call(op, x, xScale, xZeroPoint, {op, scale, zeroPoint, min, max}, residual, residualScale,
                       residualZeroPoint, {op, activation, alpha}, gains,
                       weight->geometry().directChannels());
  at::Tensor output = convolve(call, *weight, x);
  // A residual that could not be fused may have decided the layout.
  if (residual) output = channelsLast(output, output.dim() - kDims - 1);
  return output;
}

template <int kDims, bool kTransposed>
void defineConv(torch::Library& m) {
  m.def(c10::str(convName(kDims, kTransposed), JITQUANT_LAYER_SCHEMA(JITQUANT_PACKED_CONV)).c_str(),
        &conv<kDims, kTransposed>);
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
