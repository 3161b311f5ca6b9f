// Layer norm, with the sum before it and the quantizer of the dynamic layer after it.
#include "kernels/layer_norm.h"

#include <torch/library.h>

#include "ops/dynamic/quantize_rows.h"
#include "ops/runtime/active_isa.h"

namespace jitquant::ops {
namespace {

// The checked arguments of a layer norm, and its output.
class Normalization {
 public:
  Normalization(const at::Tensor& x, const OptionalTensor& residual, const OptionalTensor& weight,
                const OptionalTensor& bias, double epsilon)
      : residual_(addsInKernel(x, residual)),
        input_(kOp, "x", residual && !residual_ ? x.add(*residual) : x),
        weight_(kOp, "weight", weight, input_.features),
        bias_(kOp, "bias", bias, input_.features),
        norm_{input_.features, weight_.data(), bias_.data(), static_cast<float>(epsilon)},
        output_(emptyActivation(input_.tensor.sizes(), at::kFloat)) {}

  const at::Tensor& output() const { return output_; }

  // Calls consume(first row, row count, normalized rows) for a few rows at a time, while they are in cache.
  template <class Consume>
  void run(Consume consume) const {
    constexpr int64_t kRowsAtOnce = 8;
    const auto normalize = JITQUANT_DISPATCH(activeIsa(), kernels::layerNormRow);
    float* target = output_.mutable_data_ptr<float>();
    parallelRows(input_.count, norm_.features, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += kRowsAtOnce) {
        const int64_t last = std::min(end, first + kRowsAtOnce);
        for (int64_t r = first; r < last; ++r)
          normalize(input_[r], residual_ ? (*residual_)[r] : nullptr, norm_, target + r * norm_.features);
        consume(first, last - first, target + first * norm_.features);
      }
    });
  }

 private:
  static constexpr const char* kOp = "layer_norm";

  static std::optional<FloatRows> addsInKernel(const at::Tensor& x, const OptionalTensor& residual) {
    if (!residual || !isCpuTensorOf(*residual, at::kFloat) || residual->sizes() != x.sizes())
      return std::nullopt;
    return FloatRows(kOp, "residual", *residual);
  }

  std::optional<FloatRows> residual_;
  FloatRows input_;
  FeatureVector weight_, bias_;
  kernels::LayerNorm norm_;
  at::Tensor output_;
};

at::Tensor layerNorm(const at::Tensor& x, const OptionalTensor& residual, const OptionalTensor& weight,
                     const OptionalTensor& bias, double epsilon) {
  const Normalization norm(x, residual, weight, bias, epsilon);
  norm.run([](int64_t, int64_t, const float*) {});
  return norm.output();
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> layerNormQuantize(const at::Tensor& x,
                                                                 const OptionalTensor& residual,
                                                                 const OptionalTensor& weight,
                                                                 const OptionalTensor& bias, double epsilon,
                                                                 bool rotate, const OptionalTensor& shift,
                                                                 const OptionalTensor& gain) {
  const Normalization norm(x, residual, weight, bias, epsilon);
  const QuantizedTensor quantized(norm.output().sizes());
  const RowQuantizer quantizer("layer_norm_quantize", quantized.features, rotate, shift, gain);
  norm.run([&](int64_t first, int64_t count, const float* rows) {
    quantizer.quantize(rows, quantized.features, count, quantized.rows.from(first));
  });
  return {norm.output(), quantized.levels, quantized.params};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("layer_norm(Tensor x, Tensor? residual, Tensor? weight, Tensor? bias, float eps) -> Tensor",
        layerNorm);
  m.def(
      "layer_norm_quantize(Tensor x, Tensor? residual, Tensor? weight, Tensor? bias, float "
      "eps, " JITQUANT_ROW_TRANSFORM_SCHEMA ") -> (Tensor, Tensor, Tensor)",
      layerNormQuantize);
}

}  // namespace jitquant::ops
