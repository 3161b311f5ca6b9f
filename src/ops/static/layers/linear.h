#pragma once

#include "ops/static/layers/layer.h"
#include "ops/weights/packed_linear.h"

namespace jitquant::ops {

// A row of the work is a row of the input, and a column is an output feature.
class LinearPlan : public Plan {
 public:
  using Operands = LayerOperands;

  // The weight must outlive the plan.
  LinearPlan(const PackedLinear& weight, at::IntArrayRef inputSizes, at::ScalarType inputType,
             at::ScalarType dtype);

  const TensorSpec& input() const { return input_; }
  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;

 private:
  const PackedLinear* weight_;
  TensorSpec input_;
};

}  // namespace jitquant::ops
