#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

struct LayerNorm {
  int64_t features;
  const float* weight;  // optional
  const float* bias;    // optional
  float epsilon;
};

// Normalizes input + residual. The residual is optional.
template <Isa>
void layerNormRow(const float* input, const float* residual, const LayerNorm& norm, float* output);

}  // namespace jitquant::kernels
