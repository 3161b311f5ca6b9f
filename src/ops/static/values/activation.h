#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "kernels/epilogue.h"

namespace jitquant::ops {

#define JITQUANT_ACTIVATION_SCHEMA "str activation='none', float alpha=0."

// The arguments of JITQUANT_ACTIVATION_SCHEMA, and a layer's gains.
class OutputActivation {
 public:
  OutputActivation() = default;
  OutputActivation(const char* op, std::string_view name, double alpha,
                   const std::optional<at::Tensor>& gains = {}, int64_t columns = 0);

  // The last change to make to an epilogue. It must not outlive this object.
  void addTo(kernels::Epilogue& epilogue) const;

 private:
  kernels::Activation function_ = kernels::Activation::none;
  float alpha_ = 0;
  at::Tensor gains_;
};

}  // namespace jitquant::ops
