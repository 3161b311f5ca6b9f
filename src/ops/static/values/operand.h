// Inputs that may be quantized or not.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/affine.h"

namespace jitquant::ops {

#define JITQUANT_OPERAND_SCHEMA(name) "Tensor " name ", float " name "_scale, int " name "_zero_point"

// The memory of a uint8 or float32 tensor.
inline kernels::RealValues realValues(const at::Tensor& x, float scale, int32_t zeroPoint) {
  const void* data = x.const_data_ptr();
  if (x.scalar_type() == at::kByte) return {nullptr, static_cast<const uint8_t*>(data), scale, zeroPoint};
  return {static_cast<const float*>(data), nullptr, scale, zeroPoint};
}

// The scale and zero point count only if the tensor is uint8.
struct Operand {
  Operand(const char* op, const char* name, const at::Tensor& tensor, double scale, int64_t zeroPoint);

  bool isQuantized() const { return tensor.scalar_type() == at::kByte; }
  // Whether kernels can read it. torch's own operators compute with any other.
  bool suitsKernels() const;
  at::Tensor real() const;
  // `dense` is this tensor, or a copy in another layout.
  kernels::RealValues valuesIn(const at::Tensor& dense) const { return realValues(dense, scale, zeroPoint); }

  at::Tensor tensor;
  float scale;
  int32_t zeroPoint;
};

}  // namespace jitquant::ops
