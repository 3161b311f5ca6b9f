// Layer norm, with the sum before it and the quantizer of the dynamic layer after it.
#pragma once

#include "ops/dynamic/quantize_rows.h"

namespace jitquant::ops {

class LayerNormPlan : public RowPlan {
 public:
  struct Operands {
    RowPointer x;
    RowPointer residual;  // optional
    const float* weight;  // likewise
    const float* bias;    // likewise
    float epsilon;
    int64_t residualRows = INT64_MAX;  // after which they repeat
    QuantizedRows quantized = {};      // an optional second output, made by `transform`
    kernels::RowTransform transform = {};
  };

  explicit LayerNormPlan(at::IntArrayRef sizes) : RowPlan(sizes, at::kFloat) {}

  void run(const Operands& operands, void* output, Part part) const;
};

}  // namespace jitquant::ops
