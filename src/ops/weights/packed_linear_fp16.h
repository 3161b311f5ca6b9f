#pragma once

#include <torch/custom_class.h>

#include "kernels/linear_fp16.h"
#include "ops/runtime/arguments.h"

namespace jitquant::ops {

// A linear layer's weight as fp16, in panels for this CPU, and its float32 bias.
class PackedLinearFp16 : public torch::CustomClassHolder {
 public:
  PackedLinearFp16(const at::Tensor& weight, const OptionalTensor& bias);

  int64_t inFeatures() const { return inFeatures_; }
  int64_t outFeatures() const { return outFeatures_; }
  int64_t tileRows() const { return tile_.rows; }

  std::tuple<at::Tensor, OptionalTensor> unpack() const;
  void readRow(int64_t row, float* output) const;
  void multiply(const float* input, int64_t stride, const kernels::FloatOutput& output,
                const kernels::OutputBlock& block) const;

 private:
  int64_t inFeatures_, outFeatures_;
  kernels::Fp16Tile tile_;
  at::Tensor panels_, bias_;
  bool hasBias_;
};

#define JITQUANT_PACKED_LINEAR_FP16 "__torch__.torch.classes.jitquant.PackedLinearFp16"

// Each fragment whose schemas name the class calls this first.
void registerPackedLinearFp16();

}  // namespace jitquant::ops
