#include "ops/dynamic/float_layer.h"

namespace jitquant::ops {

void checkFeatures(const char* op, const char* name, int64_t features, int64_t expected) {
  TORCH_CHECK_VALUE(features == expected, "jitquant::", op, ": ", name, " has ", features,
                    " features in its last dimension, but the weight takes ", expected);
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

FloatEpilogueArguments::FloatEpilogueArguments(const char* op, const TensorSpec& output,
                                               std::string_view activation, const OptionalTensor& residual)
    : epilogue_{parseActivation(op, activation)}, residual_(residual.value_or(at::Tensor())) {
  if (residual_.defined() && isCpuTensorOf(residual_, at::kFloat) && residual_.sizes().equals(output.sizes)) {
    residual_ = residual_.contiguous();
    epilogue_.residual = residual_.const_data_ptr<float>();
  }
}

at::Tensor FloatEpilogueArguments::finish(at::Tensor output) const {
  if (residual_.defined() && !epilogue_.residual) return output.add(residual_);
  return output;
}

}  // namespace jitquant::ops
