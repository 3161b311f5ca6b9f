#pragma once

#include <string_view>

#include "kernels/epilogue.h"

namespace jitquant::ops {

#define JITQUANT_ACTIVATION_SCHEMA "str activation='none', float alpha=0."

// The arguments of JITQUANT_ACTIVATION_SCHEMA, checked.
class OutputActivation {
 public:
  OutputActivation() = default;
  OutputActivation(const char* op, std::string_view name, double alpha);

  bool isNone() const { return function_ == kernels::Activation::none; }
  // The last change to make to an epilogue. `gains` is optional, and has a factor per column.
  void addTo(kernels::Epilogue& epilogue, const float* gains = nullptr) const;

 private:
  kernels::Activation function_ = kernels::Activation::none;
  float alpha_ = 0;
};

}  // namespace jitquant::ops
