#include "ops/static/values/activation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"

namespace jitquant::ops {
namespace {

using kernels::Activation;

Activation named(const char* op, std::string_view name) {
  if (const auto function = findActivation(name)) return *function;
  // The message follows the manual, which has silu ahead of gelu.
  auto names = kernels::kActivationNames;
  auto* silu = names.begin() + static_cast<int>(Activation::silu);
  std::rotate(names.begin() + static_cast<int>(Activation::gelu), silu, silu + 1);
  TORCH_CHECK_VALUE(false, "jitquant::", op, ": activation is '", name,
                    "', but must be one of: ", c10::Join(" ", names));
}

}  // namespace

OutputActivation::OutputActivation(const char* op, std::string_view name, double alpha,
                                   const std::optional<at::Tensor>& gains, int64_t columns)
    : function_(named(op, name)), alpha_(static_cast<float>(alpha)) {
  TORCH_CHECK_VALUE(std::isfinite(alpha_), "jitquant::", op, ": alpha must be finite, but got ", alpha);
  if (!gains) return;
  checkTensor(op, "gains", *gains, {at::kFloat});
  TORCH_CHECK_VALUE(function_ != Activation::none, "jitquant::", op,
                    ": gains need an activation. Without one, multiply the weight's scales and bias.");
  TORCH_CHECK_VALUE(gains->numel() == columns, "jitquant::", op, ": gains must have ", columns,
                    " elements, but has ", gains->numel());
  gains_ = gains->contiguous();
  checkFinite(op, "gains",
              JITQUANT_DISPATCH(activeIsa(), kernels::allFinite)(gains_.const_data_ptr<float>(), columns));
}

void OutputActivation::addTo(kernels::Epilogue& epilogue) const {
  if (function_ == Activation::none) return;
  epilogue.plain = false;
  epilogue.activated = {function_, alpha_, gains_.defined() ? gains_.const_data_ptr<float>() : nullptr,
                        std::exchange(epilogue.inverseScale, 1.F), std::exchange(epilogue.zeroPoint, 0.F)};
}

}  // namespace jitquant::ops
