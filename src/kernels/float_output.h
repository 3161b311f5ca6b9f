#pragma once

#include <cstdint>

#include "kernels/activation.h"

namespace jitquant::kernels {

// Where a layer writes activation(x W^T + bias) + residual. Both matrices have the same row stride.
struct FloatOutput {
  float* data;
  int64_t stride;
  Activation activation = Activation::none;
  const float* residual = nullptr;  // optional
};

// A rectangle of a layer's output. It starts at a multiple of the weight's panel width.
struct OutputBlock {
  int64_t rowBegin, rowEnd;
  int64_t columnBegin, columnEnd;
};

}  // namespace jitquant::kernels
