// Linear layers with int8 weights, whose inputs are quantized row by row at run time.
#pragma once

#include "ops/dynamic/float_layer.h"
#include "ops/dynamic/quantize_rows.h"
#include "ops/weights/packed_linear.h"

namespace jitquant::ops {

// On the calling thread. Whole steps of the depth must be readable in each row.
void multiplyRows(const QuantizedRows& input, const PackedLinear& weight, const kernels::FloatOutput& output,
                  const kernels::OutputBlock& block);

class RowLinearPlan : public FloatLayerPlan {
 public:
  struct Operands {
    QuantizedRows q;  // contiguous
    FloatEpilogue epilogue;
  };

  RowLinearPlan(const PackedLinear& weight, at::IntArrayRef inputSizes)
      : FloatLayerPlan(inputSizes, weight.outFeatures(), weight.inFeatures()), weight_(&weight) {}

  void run(const Operands& operands, void* output, Part part) const;

 private:
  const PackedLinear* weight_;
};

// Parts that share rows each quantize them, which is quicker than waiting for one another.
class DynamicLinearPlan : public FloatLayerPlan {
 public:
  struct Operands {
    RowPointer x;
    kernels::RowTransform transform;
    FloatEpilogue epilogue;
  };

  DynamicLinearPlan(const PackedLinear& weight, at::IntArrayRef inputSizes)
      : FloatLayerPlan(inputSizes, weight.outFeatures(), weight.inFeatures()), weight_(&weight) {}

  void run(const Operands& operands, void* output, Part part) const;

 private:
  const PackedLinear* weight_;
};

// Two layers, with the hidden rows kept in cache. The work divides by rows only.
class FeedForwardPlan : public FloatLayerPlan {
 public:
  struct Operands {
    QuantizedRows q;                  // contiguous
    kernels::Activation activation;   // of the hidden rows
    kernels::RowTransform transform;  // likewise
    FloatEpilogue epilogue;
  };

  FeedForwardPlan(const PackedLinear& up, const PackedLinear& down, at::IntArrayRef inputSizes);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  const PackedLinear *up_, *down_;
};

}  // namespace jitquant::ops
