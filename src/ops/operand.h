// Inputs that may be quantized or not, and the per-channel arithmetic that their operators share.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/affine.h"

namespace jitquant::ops {

#define JITQUANT_OPERAND_SCHEMA(name) "Tensor " name ", float " name "_scale, int " name "_zero_point"

// The scale and zero point count only if the tensor is uint8.
struct Operand {
  Operand(const char* op, const char* name, const at::Tensor& tensor, double scale, int64_t zeroPoint);

  bool isQuantized() const { return tensor.scalar_type() == at::kByte; }
  // Whether kernels can read it. torch's own operators compute with any other.
  bool suitsKernels() const;
  at::Tensor real() const;
  // `dense` is this tensor, or a copy in another layout.
  kernels::RealValues valuesIn(const at::Tensor& dense) const;

  at::Tensor tensor;
  float scale;
  int32_t zeroPoint;
};

// Values laid out as [images][pixels][channels].
struct Pixels {
  kernels::RealValues values;
  int64_t images;
  int64_t pixels;
  int64_t channels;
};

// Passes x * factor + offset through the epilogue. Both are [images][channels], and offsets are optional.
void transformChannels(const char* op, const Pixels& x, const float* factors, const float* offsets,
                       const kernels::Epilogue& epilogue);

}  // namespace jitquant::ops
