// Inputs that may be quantized or not, and the per-channel arithmetic that their operators share.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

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

// `count` values from element `start` on, with the factor and any offset of each.
struct ChannelRun {
  kernels::RealValues input;
  const float* factors;
  const float* offsets;
  int64_t start, count;
};

// Calls `body` in parallel until x is covered. Factors and offsets are [images][channels], and offsets are
// optional.
void forEachChannelRun(const Pixels& x, const float* factors, const float* offsets,
                       c10::function_ref<void(const ChannelRun&)> body);

// Passes x * factor + offset through the epilogue.
void transformChannels(const char* op, const Pixels& x, const float* factors, const float* offsets,
                       const kernels::Epilogue& epilogue);

}  // namespace jitquant::ops
