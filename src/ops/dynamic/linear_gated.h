// A dynamic pointwise convolution that applies a squeeze-and-excite gate while it quantizes its input.
#pragma once

#include "ops/dynamic/linear_dynamic.h"

namespace jitquant::ops {

class GatedLinearPlan : public FloatLayerPlan {
 public:
  // The transform's gate, if it has one, is [images][features].
  using Operands = DynamicLinearPlan::Operands;

  GatedLinearPlan(const PackedLinear& weight, at::IntArrayRef inputSizes, int64_t imageRows)
      : FloatLayerPlan(inputSizes, weight.outFeatures(), weight.inFeatures()),
        weight_(&weight),
        imageRows_(imageRows) {}

  void run(const Operands& operands, void* output, Part part) const;

 private:
  const PackedLinear* weight_;
  int64_t imageRows_;
};

}  // namespace jitquant::ops
