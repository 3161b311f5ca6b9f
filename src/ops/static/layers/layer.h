// What linear and conv operators share: their arguments, and how a residual is added.
#pragma once

#include "ops/runtime/plan.h"
#include "ops/static/values/activation.h"
#include "ops/static/values/operand.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {

#define JITQUANT_LAYER_SCHEMA(packed, more)                                                                  \
  "(Tensor x, float x_scale, int x_zero_point, " packed " weight, " JITQUANT_EPILOGUE_SCHEMA                 \
  ", Tensor? residual=None, float residual_scale=1., int residual_zero_point=0, " JITQUANT_ACTIVATION_SCHEMA \
  ", Tensor? gains=None, bool takes_float=False" more ") -> Tensor"

// A model's own uint8 tensor must not pass for a quantized one.
inline void checkTakesFloat(const char* op, const at::Tensor& x, bool takesFloat) {
  if (takesFloat) checkTensor(op, "x", x, {at::kFloat});
}

// The Operands of the plan of a linear or conv layer.
struct LayerOperands {
  // What the kernels are given.
  struct Scaling {
    kernels::Epilogue epilogue;
    float inputScale;  // in the epilogue's units
  };
  // `largestOutput` bounds the magnitude of the layer's real results.
  Scaling scaling(void* output, double largestOutput) const;

  kernels::RealValues x;  // as the plan's input() says. Floats are rounded with this scale and zero point.
  OutputFormat format;
  kernels::RealValues residual = {};  // optional, and laid out like the output. Floats must be finite.
  OutputActivation activation = {};
  const float* gains = nullptr;  // optional, and only with an activation
};

// The checked arguments of JITQUANT_LAYER_SCHEMA, less the weight.
class LayerCall {
 public:
  LayerCall(const char* op, const at::Tensor& x, double xScale, int64_t xZeroPoint,
            const OutputFormat& format, const OptionalTensor& residual, double residualScale,
            int64_t residualZeroPoint, const OutputActivation& activation, const OptionalTensor& gains,
            int64_t columns);

  bool hasResidual() const { return residual_ != nullptr; }

  // Runs a LayerPlan(arguments..., dtype), whose output has these sizes.
  template <class LayerPlan, class... Arguments>
  at::Tensor run(at::IntArrayRef sizes, const Arguments&... arguments) const {
    if (!canFuse(sizes)) return addResidual(beforeResidual().run<LayerPlan>(sizes, arguments...));
    const LayerPlan plan(arguments..., format_.dtype());
    const at::Tensor addend = residualAs(plan.output()), input = inputAs(plan.input());
    return execute(plan, operands(input, addend), op_, "x");
  }

  // For a residual that cannot be fused: the call that gives a float result, and the rest of this one.
  LayerCall beforeResidual() const;
  at::Tensor addResidual(const at::Tensor& result) const;

 private:
  bool canFuse(at::IntArrayRef sizes) const;
  at::Tensor inputAs(const TensorSpec& wanted) const;
  at::Tensor residualAs(const TensorSpec& output) const;
  LayerOperands operands(const at::Tensor& input, const at::Tensor& addend) const;

  const char* op_;
  OutputFormat format_;
  OutputActivation activation_;
  at::Tensor gains_;
  const at::Tensor& x_;
  float xScale_;
  int32_t xZeroPoint_;
  const at::Tensor* residual_;
  float residualScale_;
  int32_t residualZeroPoint_;
};

}  // namespace jitquant::ops
