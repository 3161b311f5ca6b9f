#include "ops/dynamic/layer_norm.h"

#include <torch/library.h>

#include "kernels/layer_norm.h"
#include "ops/runtime/active_isa.h"

namespace jitquant::ops {

void LayerNormPlan::run(const Operands& operands, void* output, Part part) const {
  // A few rows at a time, so that all passes over them find them in the nearest cache.
  constexpr int64_t kFloatsAtOnce = 6 << 10;
  const int64_t step =
      std::clamp<int64_t>(kFloatsAtOnce / std::max<int64_t>(features_, 1), 1, kernels::kMostNormRows);
  const auto normalize = JITQUANT_DISPATCH(activeIsa(), kernels::layerNormRows);
  const kernels::LayerNorm norm{features_, operands.weight, operands.bias, operands.epsilon};
  auto* target = static_cast<float*>(output);
  for (int64_t first = part.rows.begin; first < part.rows.end; first += step) {
    const int64_t last = std::min(part.rows.end, first + step);
    kernels::NormRow rows[kernels::kMostNormRows];
    for (int64_t r = first; r < last; ++r)
      rows[r - first] = {operands.x[r], operands.residual[r % operands.residualRows]};
    normalize(rows, static_cast<int>(last - first), norm, target + first * features_);
    if (!operands.quantized.params) continue;
    quantizeRows({target + first * features_, features_}, last - first, features_, operands.transform,
                 operands.quantized.from(first));
  }
}

namespace {

// Whether it broadcasts along leading dimensions alone, as embeddings of positions do.
bool repeatsTo(at::IntArrayRef part, at::IntArrayRef whole) {
  if (part.empty() || part.size() > whole.size()) return false;
  while (part.size() > 1 && part.front() == 1) part = part.slice(1);
  return whole.slice(whole.size() - part.size()) == part;
}

class LayerNormArguments {
 public:
  LayerNormArguments(const at::Tensor& x, const OptionalTensor& residual, const OptionalTensor& weight,
                     const OptionalTensor& bias)
      : residual_(addsInKernel(x, residual)),
        input_(kOp, "x", residual && !residual_ ? x.add(*residual) : x),
        weight_(kOp, "weight", weight, input_.features),
        bias_(kOp, "bias", bias, input_.features) {}

  at::IntArrayRef sizes() const { return input_.tensor.sizes(); }
  LayerNormPlan::Operands operands(double epsilon) const {
    return {input_,
            residual_ ? RowPointer(*residual_) : RowPointer(),
            weight_.data(),
            bias_.data(),
            static_cast<float>(epsilon),
            residual_ ? residual_->count : INT64_MAX};
  }

 private:
  static constexpr const char* kOp = "layer_norm";

  static std::optional<FloatRows> addsInKernel(const at::Tensor& x, const OptionalTensor& residual) {
    if (!residual || !isCpuTensorOf(*residual, at::kFloat) || !repeatsTo(residual->sizes(), x.sizes()))
      return std::nullopt;
    return FloatRows(kOp, "residual", *residual);
  }

  std::optional<FloatRows> residual_;
  FloatRows input_;
  FeatureVector weight_, bias_;
};

at::Tensor layerNorm(const at::Tensor& x, const OptionalTensor& residual, const OptionalTensor& weight,
                     const OptionalTensor& bias, double epsilon) {
  const LayerNormArguments arguments(x, residual, weight, bias);
  return execute(LayerNormPlan(arguments.sizes()), arguments.operands(epsilon));
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> layerNormQuantize(const at::Tensor& x,
                                                                 const OptionalTensor& residual,
                                                                 const OptionalTensor& weight,
                                                                 const OptionalTensor& bias, double epsilon,
                                                                 bool rotate, const OptionalTensor& shift,
                                                                 const OptionalTensor& gain, int64_t bits) {
  const LayerNormArguments arguments(x, residual, weight, bias);
  const RowTransformArguments rounding("layer_norm_quantize", arguments.sizes().back(), rotate, shift, gain,
                                       bits);
  const QuantizedTensor quantized(arguments.sizes());
  LayerNormPlan::Operands operands = arguments.operands(epsilon);
  operands.quantized = quantized.rows;
  operands.transform = rounding.transform();
  return {execute(LayerNormPlan(arguments.sizes()), operands), quantized.levels, quantized.params};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("layer_norm(Tensor x, Tensor? residual, Tensor? weight, Tensor? bias, float eps) -> Tensor",
        layerNorm);
  m.def(
      "layer_norm_quantize(Tensor x, Tensor? residual, Tensor? weight, Tensor? bias, float "
      "eps, " JITQUANT_ROW_TRANSFORM_SCHEMA ", int bits=8) -> (Tensor, Tensor, Tensor)",
      layerNormQuantize);
}

}  // namespace jitquant::ops
