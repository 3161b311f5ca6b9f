#include "ops/runtime/float_rows.h"

#include <c10/util/accumulate.h>

namespace jitquant::ops {
namespace {

// The distance between rows, if features are adjacent and the leading dimensions collapse into one.
std::optional<int64_t> uniformRowStride(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.size(-1);
  if (tensor.stride(-1) != 1) return std::nullopt;
  int64_t stride = 0, rows = 1;
  for (int64_t d = tensor.dim() - 2; d >= 0; --d) {
    if (tensor.size(d) == 1) continue;
    if (rows == 1) stride = tensor.stride(d);
    if (tensor.stride(d) != stride * rows) return std::nullopt;
    rows *= tensor.size(d);
  }
  return stride;
}

}  // namespace

at::Tensor emptyRows(c10::IntArrayRef sizes, int64_t features) {
  at::DimVector shape;
  for (const int64_t size : sizes) shape.push_back(size);
  shape.back() = features;
  return emptyActivation(shape, at::kFloat);
}

bool isCpuTensorOf(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype && tensor.is_cpu() && tensor.layout() == at::kStrided &&
         !tensor.is_nested();
}

void checkFeatures(const char* op, const char* name, int64_t features, int64_t expected) {
  TORCH_CHECK_VALUE(features == expected, "jitquant::", op, ": ", name, " has ", features,
                    " features in its last dimension, but the weight takes ", expected);
}

FloatRows::FloatRows(const char* op, const char* name, const at::Tensor& source) {
  checkTensor(op, name, source, {at::kFloat});
  TORCH_CHECK_VALUE(source.dim() > 0, "jitquant::", op, ": ", name,
                    " is a scalar, but needs a dimension of features");
  const std::optional<int64_t> uniform = uniformRowStride(source);
  tensor = uniform ? source : emptyActivation(source.sizes(), at::kFloat).copy_(source.detach());
  data = tensor.const_data_ptr<float>();
  count = c10::multiply_integers(source.sizes().slice(0, source.dim() - 1));
  features = source.size(-1);
  stride = uniform.value_or(features);
}

FeatureVector::FeatureVector(const char* op, const char* name, const OptionalTensor& source,
                             int64_t features) {
  if (!source || !source->defined()) return;
  checkTensor(op, name, *source, {at::kFloat});
  TORCH_CHECK_VALUE(source->dim() == 1 && source->size(0) == features, "jitquant::", op, ": ", name,
                    " must have shape [", features, "], one value per feature, but has ", source->sizes());
  tensor_ = source->contiguous();
}

kernels::Activation parseActivation(const char* op, std::string_view name) {
  const auto function = findActivation(name);
  if (function && kernels::suitsFloatOutput(*function)) return *function;
  std::vector<const char*> names;
  for (size_t i = 0; i < kernels::kActivationNames.size(); ++i) {
    const auto known = static_cast<kernels::Activation>(i);
    if (kernels::suitsFloatOutput(known)) names.push_back(kernels::nameOf(known));
  }
  const char* last = names.back();
  names.pop_back();
  TORCH_CHECK_VALUE(false, "jitquant::", op, ": activation is '", name, "', but must be ",
                    c10::Join(", ", names), " or ", last);
}

LayerOutput::LayerOutput(const char* op, c10::IntArrayRef inputSizes, int64_t features,
                         std::string_view activation, const OptionalTensor& residual)
    : tensor_(emptyRows(inputSizes, features)),
      residual_(residual.value_or(at::Tensor())),
      target_{tensor_.mutable_data_ptr<float>(), features, parseActivation(op, activation)} {
  if (residual_.defined() && isCpuTensorOf(residual_, at::kFloat) && residual_.sizes() == tensor_.sizes()) {
    residual_ = residual_.contiguous();
    target_.residual = residual_.const_data_ptr<float>();
  }
}

kernels::FloatOutput LayerOutput::from(int64_t row) const {
  kernels::FloatOutput output = target_;
  output.data += row * output.stride;
  if (output.residual) output.residual += row * output.stride;
  return output;
}

at::Tensor LayerOutput::finish() const {
  return residual_.defined() && !target_.residual ? tensor_.add(residual_) : tensor_;
}

}  // namespace jitquant::ops
