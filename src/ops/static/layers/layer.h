// What linear and conv operators share: their arguments, and how a residual is added.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <optional>

#include "kernels/quantize.h"
#include "ops/runtime/arguments.h"
#include "ops/static/values/activation.h"

namespace jitquant::ops {

#define JITQUANT_LAYER_SCHEMA(packed)                                                                        \
  "(Tensor x, float x_scale, int x_zero_point, " packed " weight, " JITQUANT_EPILOGUE_SCHEMA                 \
  ", Tensor? residual=None, float residual_scale=1., int residual_zero_point=0, " JITQUANT_ACTIVATION_SCHEMA \
  ", Tensor? gains=None) -> Tensor"

// The checked arguments of JITQUANT_LAYER_SCHEMA, less the weight.
struct LayerCall {
  LayerCall(const char* op, const at::Tensor& x, double xScale, int64_t xZeroPoint,
            const OutputFormat& format, const std::optional<at::Tensor>& residual, double residualScale,
            int64_t residualZeroPoint, OutputActivation activation);

  kernels::Quantization quantization() const { return {&xScale, &xZeroPoint}; }

  // Fills a dense output through the epilogue. `inputScale` is xScale in the epilogue's units.
  using Compute = c10::function_ref<void(const kernels::Epilogue& epilogue, float inputScale)>;
  at::Tensor run(at::IntArrayRef sizes, at::IntArrayRef strides, double largestOutput, Compute compute) const;
  // For a layer that cannot fuse the residual: adds it to the float result, clamps and quantizes.
  at::Tensor finish(const at::Tensor& result) const;

  const char* op;
  const at::Tensor& x;
  float xScale;
  int32_t xZeroPoint;
  OutputFormat format;
  const at::Tensor* residual;  // may be null
  float residualScale;
  int32_t residualZeroPoint;
  OutputActivation activation;
};

}  // namespace jitquant::ops
