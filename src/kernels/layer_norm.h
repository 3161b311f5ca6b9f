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

struct NormRow {
  const float* input;
  const float* residual;  // optional
};

inline constexpr int kMostNormRows = 8;

// Normalizes input + residual for each of up to kMostNormRows rows, into adjacent rows of the output.
template <Isa>
void layerNormRows(const NormRow* rows, int count, const LayerNorm& norm, float* output);

}  // namespace jitquant::kernels
