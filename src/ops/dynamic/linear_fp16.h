#pragma once

#include "ops/dynamic/float_layer.h"
#include "ops/weights/packed_linear_fp16.h"

namespace jitquant::ops {

class Fp16LinearPlan : public FloatLayerPlan {
 public:
  struct Operands {
    RowPointer x;
    FloatEpilogue epilogue;
  };

  // A float multiply-add costs four of int8.
  Fp16LinearPlan(const PackedLinearFp16& weight, at::IntArrayRef inputSizes)
      : FloatLayerPlan(inputSizes, weight.outFeatures(), 4 * weight.inFeatures()), weight_(&weight) {}

  void run(const Operands& operands, void* output, Part part) const;

 private:
  const PackedLinearFp16* weight_;
};

}  // namespace jitquant::ops
