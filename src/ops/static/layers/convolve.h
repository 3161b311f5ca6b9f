#pragma once

#include "ops/static/layers/conv_plan.h"
#include "ops/static/layers/interleave.h"

namespace jitquant::ops {

// Any convolution with fixed scales. `x` is that of the call.
inline at::Tensor convolve(const LayerCall& call, const PackedConv& weight, const at::Tensor& x) {
  const ConvGeometry& geometry = weight.geometry();
  const ConvShape shape(geometry, x.sizes());
  // The residual is laid out like the interleaved result, which the epilogue never sees.
  if (geometry.phases() > 1 && call.hasResidual())
    return call.addResidual(convolve(call.beforeResidual(), weight, x));
  at::Tensor direct = call.run<ConvPlan>(shape.directSizes, weight, shape, TensorSpec::of(x));
  if (geometry.phases() == 1) return direct;
  return execute(InterleavePlan(geometry, shape, direct.scalar_type()), {direct.const_data_ptr()});
}

}  // namespace jitquant::ops
