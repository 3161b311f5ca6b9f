#include "ops/static/values/activation.h"

#include <algorithm>
#include <cmath>
#include <utility>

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

OutputActivation::OutputActivation(const char* op, std::string_view name, double alpha)
    : function_(named(op, name)), alpha_(static_cast<float>(alpha)) {
  TORCH_CHECK_VALUE(std::isfinite(alpha_), "jitquant::", op, ": alpha must be finite, but got ", alpha);
}

void OutputActivation::addTo(kernels::Epilogue& epilogue, const float* gains) const {
  if (isNone()) return;
  epilogue.plain = false;
  epilogue.activated = {function_, alpha_, gains, std::exchange(epilogue.inverseScale, 1.F),
                        std::exchange(epilogue.zeroPoint, 0.F)};
}

}  // namespace jitquant::ops
